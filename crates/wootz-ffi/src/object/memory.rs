//! Allocates, counts and frees objects.
//!
//! One of ours is a [`Prefix`], the ABI's header and the body, with no gaps. Padding for the body's alignment comes
//! first, so each part is at the same distance from the header in every object.

use super::{Object, TypeInfo};
use crate::ObjectHeader;
use alloc::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use core::{
    ptr::{self, NonNull},
    sync::atomic::{Ordering, fence},
};

type Deleter = unsafe extern "C" fn(*mut ObjectHeader, i32);

const DESTROY_AND_FREE: i32 = ObjectHeader::DESTROY | ObjectHeader::FREE;

#[repr(C)]
struct Prefix {
    info: &'static TypeInfo,
    release: unsafe fn(*mut ObjectHeader, i32),
    /// tvm-ffi may read the word before any object, and expects zero.
    reserved: [u64; 2],
}

/// Read from a static, since a function alone is not promised one address.
static DELETER: Deleter = delete;

/// The allocation of an object with a body of `T`, and where the header is in it.
fn layout<T>() -> (Layout, usize) {
    let front = Layout::new::<(Prefix, ObjectHeader)>();
    let (whole, body) = front.extend(Layout::new::<T>()).expect("a body is smaller than the address space");
    (whole, body - size_of::<ObjectHeader>())
}

impl Object {
    /// A new object. Whoever later finds `type_index` or `info` on it relies on the type of `body`.
    pub(crate) fn allocate<T: Send + Sync + 'static>(type_index: i32, info: &'static TypeInfo, body: T) -> Self {
        let (whole, offset) = layout::<T>();
        // SAFETY: the layout is not empty, and has aligned room for all three parts.
        unsafe {
            let start = NonNull::new(alloc(whole)).unwrap_or_else(|| handle_alloc_error(whole));
            let header = start.add(offset).cast::<ObjectHeader>();
            header.cast::<Prefix>().sub(1).write(Prefix { info, release: release::<T>, reserved: [0; 2] });
            header.write(ObjectHeader::new(type_index, DELETER));
            header.add(1).cast().write(body);
            Self(header)
        }
    }

    /// The object's type, unless another runtime made the object.
    #[inline]
    pub fn type_info(&self) -> Option<&'static TypeInfo> {
        let ours = self.header().deleter.is_some_and(|deleter| ptr::fn_addr_eq(deleter, DELETER));
        // SAFETY: only `allocate` uses this deleter, and it writes a prefix.
        ours.then(|| unsafe { self.0.cast::<Prefix>().sub(1).as_ref().info })
    }

    /// Ends the object, once its strong count has gone from `counts` to zero.
    fn finish(&mut self, counts: u64) {
        fence(Ordering::Acquire);
        let Some(deleter) = self.header().deleter else { return };
        // SAFETY: the ABI's protocol. The strong references share a weak one, which keeps the header until it goes.
        unsafe {
            if counts == ObjectHeader::STRONG | ObjectHeader::WEAK {
                return deleter(self.0.as_ptr(), DESTROY_AND_FREE);
            }
            deleter(self.0.as_ptr(), ObjectHeader::DESTROY);
            if self.header().counts.fetch_sub(ObjectHeader::WEAK, Ordering::AcqRel) == ObjectHeader::WEAK {
                deleter(self.0.as_ptr(), ObjectHeader::FREE);
            }
        }
    }
}

impl Clone for Object {
    #[inline]
    fn clone(&self) -> Self {
        let counts = self.header().counts.fetch_add(ObjectHeader::STRONG, Ordering::Relaxed);
        if counts as u32 > i32::MAX as u32 {
            // Wrapping around would free an object that is in use.
            self.header().counts.fetch_sub(ObjectHeader::STRONG, Ordering::Relaxed);
            panic!("an object has more than 2^31 references");
        }
        Self(self.0)
    }
}

impl Drop for Object {
    #[inline]
    fn drop(&mut self) {
        let counts = self.header().counts.fetch_sub(ObjectHeader::STRONG, Ordering::Release);
        if counts as u32 == 1 {
            self.finish(counts);
        }
    }
}

/// # Safety
/// `header` must be from `allocate::<T>`, and `flags` due under the ABI's protocol.
unsafe fn release<T>(header: *mut ObjectHeader, flags: i32) {
    let (whole, offset) = layout::<T>();
    // SAFETY: the caller's promise.
    unsafe {
        if flags & ObjectHeader::DESTROY != 0 {
            header.add(1).cast::<T>().drop_in_place();
        }
        if flags & ObjectHeader::FREE != 0 {
            dealloc(header.cast::<u8>().sub(offset), whole);
        }
    }
}

/// # Safety
/// `header` must be from `allocate`, and `flags` due under the ABI's protocol.
unsafe fn release_any(header: *mut ObjectHeader, flags: i32) {
    // SAFETY: the prefix holds the `release` for this object's body.
    unsafe { ((*header.cast::<Prefix>().sub(1)).release)(header, flags) }
}

/// # Safety
/// As for [`release_any`].
unsafe extern "C" fn delete(header: *mut ObjectHeader, flags: i32) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "std")]
        if flags == DESTROY_AND_FREE {
            return release_with_bounded_stack(header);
        }
        release_any(header, flags);
    }
}

/// Past a depth, objects wait for the outermost call to release them, so that a long chain cannot overflow the stack.
///
/// # Safety
/// `header` must be from `allocate`, with no references left.
#[cfg(feature = "std")]
unsafe fn release_with_bounded_stack(header: *mut ObjectHeader) {
    use core::cell::Cell;
    const MAX_NESTING: u32 = 32;
    thread_local! {
        static NESTING: Cell<u32> = const { Cell::new(0) };
        /// A list linked through the counts, which nothing reads any more.
        static WAITING: Cell<*mut ObjectHeader> = const { Cell::new(ptr::null_mut()) };
    }
    let nesting = NESTING.get();
    // SAFETY: the caller's promise, which holds for every object in the list too.
    unsafe {
        if nesting == MAX_NESTING {
            return (*header).counts.store(WAITING.replace(header).expose_provenance() as u64, Ordering::Relaxed);
        }
        NESTING.set(nesting + 1);
        release_any(header, DESTROY_AND_FREE);
        while nesting == 0 && !WAITING.get().is_null() {
            let next = (*WAITING.get()).counts.load(Ordering::Relaxed) as usize;
            release_any(WAITING.replace(ptr::with_exposed_provenance_mut(next)), DESTROY_AND_FREE);
        }
    }
    NESTING.set(nesting);
}
