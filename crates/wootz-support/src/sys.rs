//! The functions that support code imports. Their types and constants hold on 64-bit Linux, for glibc and musl.

use core::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::atomic::AtomicU32,
};

pub const PROT_READ_WRITE: c_int = 3;
pub const MAP_PRIVATE_ANONYMOUS: c_int = 0x22;
pub const MADV_HUGEPAGE: c_int = 14;
pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const RTLD_NODELETE: c_int = 0x1000;
pub const SIG_SETMASK: c_int = 2;
pub const SIGBUS: c_int = 7;
pub const FUTEX_WAIT_PRIVATE: c_int = 128;
pub const FUTEX_WAKE_PRIVATE: c_int = 129;
const O_RDONLY_CLOEXEC: c_int = 0x8_0000;
const CLOCK_MONOTONIC: c_int = 1;

pub type SignalSet = [u64; 16];
pub type ThreadMain = extern "C" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    pub safe fn abort() -> !;
    pub safe fn getpid() -> c_int;
    pub safe fn sched_yield() -> c_int;
    pub safe fn malloc(bytes: usize) -> *mut c_void;
    pub fn free(memory: *mut c_void);
    fn posix_memalign(memory: *mut *mut u8, alignment: usize, bytes: usize) -> c_int;
    pub fn mmap(at: *mut u8, bytes: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut u8;
    pub fn munmap(at: *mut u8, bytes: usize) -> c_int;
    pub fn madvise(at: *mut u8, bytes: usize, advice: c_int) -> c_int;
    pub fn getenv(name: *const c_char) -> *const c_char;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn read(file: c_int, into: *mut u8, bytes: usize) -> isize;
    fn close(file: c_int) -> c_int;
    pub fn sched_getaffinity(process: c_int, bytes: usize, mask: *mut u64) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    pub fn pthread_create(thread: *mut usize, attributes: *const c_void, main: ThreadMain, data: *mut c_void) -> c_int;
    pub fn pthread_join(thread: usize, result: *mut *mut c_void) -> c_int;
    pub fn pthread_sigmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
    pub fn pthread_key_create(key: *mut c_uint, destructor: unsafe extern "C" fn(*mut c_void)) -> c_int;
    pub fn pthread_key_delete(key: c_uint) -> c_int;
    pub fn pthread_getspecific(key: c_uint) -> *mut c_void;
    pub fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
    pub fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    /// The first of the four words is the name of the library that holds `address`.
    pub fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
}

// wootz-llvm writes these for each architecture.
unsafe extern "C" {
    /// Tells the CPU that this thread is spinning.
    pub safe fn wootz_pause();
    /// The futex system call, with no timeout.
    pub safe fn wootz_futex(word: &AtomicU32, operation: c_int, value: u32);
    /// Rounds to nearest, masks traps, flushes subnormals if `flush` is nonzero, and returns the previous mode.
    pub safe fn wootz_enter_float_mode(flush: u32) -> u64;
    /// Returns to a mode that `wootz_enter_float_mode` gave.
    pub safe fn wootz_restore_float_mode(mode: u64);
}

/// A file that is open for reading. A `FILE` has a lock, on which the child of a fork could wait for ever as it exits.
pub struct File(c_int);

impl File {
    pub fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string.
        let file = unsafe { open(path.as_ptr(), O_RDONLY_CLOEXEC) };
        (file >= 0).then(|| Self(file))
    }

    /// The next bytes, or `None` at the end or after an error.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        // SAFETY: the length is the buffer's.
        let length = unsafe { read(self.0, buffer.as_mut_ptr(), buffer.len()) };
        buffer.get(..usize::try_from(length).ok().filter(|&length| length > 0)?)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this file's own.
        unsafe { close(self.0) };
    }
}

/// Nanoseconds since some fixed moment.
pub fn now() -> i64 {
    let mut time = [0; 2];
    // SAFETY: a `timespec` is two 64-bit words.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] * 1_000_000_000 + time[1]
}

/// Memory aligned to 64 bytes, which `free` releases, or null.
pub fn allocate_aligned(bytes: usize) -> *mut u8 {
    let mut memory = core::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and `memory` is writable.
    let failed = unsafe { posix_memalign(&mut memory, wootz_abi::ALIGNMENT, bytes) } != 0;
    if failed { core::ptr::null_mut() } else { memory }
}
