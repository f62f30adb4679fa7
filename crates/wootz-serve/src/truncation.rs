//! Keeps the process alive when a client shrinks shared memory that is mapped here.
//!
//! POSIX shared memory cannot be sealed, and touching a page past its end raises SIGBUS. The handler puts private
//! zeros in place of the whole watched mapping and marks it, so the run ends as usual and its request is failed.
//! A SIGBUS from anywhere else has the effect that it had before.

use std::{
    ffi::{c_int, c_void},
    mem, ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

/// The most mappings that can be watched at once.
pub const MAX_WATCHES: usize = 256;

struct Slot {
    taken: AtomicBool,
    /// Odd while the bounds are being changed, so that the handler never pairs one's start with another's end.
    generation: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    replaced: AtomicBool,
}

impl Slot {
    fn set(&self, start: usize, end: usize) {
        self.generation.fetch_add(1, SeqCst);
        self.start.store(start, SeqCst);
        self.end.store(end, SeqCst);
        self.replaced.store(false, SeqCst);
        self.generation.fetch_add(1, SeqCst);
    }
}

static SLOTS: [Slot; MAX_WATCHES] = [const {
    Slot {
        taken: AtomicBool::new(false),
        generation: AtomicUsize::new(0),
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        replaced: AtomicBool::new(false),
    }
}; _];

static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

/// Protects one mapping, until it is dropped.
pub struct Watch(&'static Slot);

impl Watch {
    /// Returns `None` if there are [`MAX_WATCHES`] already.
    ///
    /// # Safety
    /// The pages that hold these bytes are one mapping's, outlive the watch, and may turn to zeros at any time.
    pub unsafe fn new(start: *const u8, length: usize) -> Option<Self> {
        EARLIER_ACTION.get_or_init(install);
        let slot = SLOTS.iter().find(|slot| !slot.taken.swap(true, SeqCst))?;
        // SAFETY: this only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        slot.set(start.addr() / page * page, (start.addr() + length).next_multiple_of(page));
        Some(Self(slot))
    }

    /// Whether the mapping has stopped showing the client's memory.
    pub fn was_replaced(&self) -> bool {
        self.0.replaced.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.set(0, 0);
        self.0.taken.store(false, SeqCst);
    }
}

fn install() -> libc::sigaction {
    // SAFETY: all zeros is an action with an empty mask, and the handler has the type that SA_SIGINFO asks for.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, &mut earlier);
        earlier
    }
}

extern "C" fn on_bus_error(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the details of this signal. The address means nothing for other codes.
    let fault = unsafe { ((*details).si_code == libc::BUS_ADRERR).then(|| (*details).si_addr().addr()) };
    if fault.is_some_and(replace_mapping_at) {
        return;
    }
    // SAFETY: both calls are allowed in a handler, and the action is one that the kernel gave out, or the default.
    unsafe {
        libc::sigaction(signal, &EARLIER_ACTION.get().copied().unwrap_or(mem::zeroed()), ptr::null_mut());
        libc::raise(signal);
    }
}

fn replace_mapping_at(address: usize) -> bool {
    SLOTS.iter().any(|slot| {
        let generation = slot.generation.load(SeqCst);
        let pages = slot.start.load(SeqCst)..slot.end.load(SeqCst);
        if generation % 2 == 1 || generation != slot.generation.load(SeqCst) || !pages.contains(&address) {
            return false;
        }
        slot.replaced.store(true, SeqCst);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let (start, access) = (ptr::without_provenance_mut(pages.start), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: whoever made the watch allows this, and the thread that faulted is keeping the mapping alive.
        unsafe { libc::mmap(start, pages.len(), access, flags, -1, 0) != libc::MAP_FAILED }
    })
}
