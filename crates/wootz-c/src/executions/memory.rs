//! `WootzMemory`, which is a [`Memory`].

use super::{Extensible, Place, Result, create, free, os_string, refuse, report, required};
use std::{
    ffi::c_char,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr::NonNull,
    slice,
};
use wootz_runtime::{Access, Memory, Status};

type NewMemory<'a> = Place<'a, Option<Box<Memory>>>;

/// `WootzMemoryInfo`.
#[repr(C)]
struct Info {
    data: *mut u8,
    length: u64,
    file_offset: u64,
    fd: i32,
    access: i32,
}

fn access_of(number: i32) -> Result<Access> {
    match number {
        0 => Ok(Access::ReadOnly),
        1 => Ok(Access::Writable),
        _ => Err(refuse(Status::VALUE_ERROR, format_args!("the access is {number}, but must be 0 or 1"))),
    }
}

/// A start from which a slice of `length` bytes may be made, if the caller has that many.
fn buffer(pool: &Memory, bytes: *mut u8, length: u64) -> Result<*mut u8> {
    match length {
        0 => Ok(NonNull::dangling().as_ptr()),
        _ if bytes.is_null() => {
            Err(refuse(Status::NULL_MISMATCH, format_args!("the pointer is null, but the length is {length}")))
        }
        _ if length > pool.len() => {
            Err(refuse(Status::OUTSIDE_POOL, format_args!("{length} bytes exceed the pool of {} bytes", pool.len())))
        }
        _ => Ok(bytes),
    }
}

#[unsafe(no_mangle)]
extern "C" fn wootz_memory_anonymous(length: u64, pool: NewMemory<'_>) -> Status {
    create(pool, || Memory::anonymous(length))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_memory_from_fd(
    fd: i32,
    offset: u64,
    length: u64,
    access: i32,
    pool: NewMemory<'_>,
) -> Status {
    create(pool, || {
        let unusable = |why: String| refuse(Status::POOL_ERROR, format_args!("cannot map file descriptor {fd}: {why}"));
        if fd < 0 {
            return Err(unusable("it is negative".into()));
        }
        // SAFETY: the header's promises, about the descriptor and about the file.
        unsafe {
            let own = BorrowedFd::borrow_raw(fd).try_clone_to_owned().map_err(|why| unusable(why.to_string()))?;
            Memory::from_fd(own, offset, length, access_of(access)?)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_memory_open(path: *const c_char, access: i32, pool: NewMemory<'_>) -> Status {
    // SAFETY: the header's promise.
    create(pool, || unsafe { Memory::open(os_string(path, "the path")?, access_of(access)?) })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_memory_free(pool: Option<Box<Memory>>) {
    free(pool);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_memory_info(pool: Option<&Memory>, info: *mut Extensible<Info>) -> Status {
    let describe = |pool: &Memory| Info {
        data: pool.as_ptr(),
        length: pool.len(),
        file_offset: pool.file_offset(),
        fd: pool.as_fd().as_raw_fd(),
        access: (pool.access() == Access::Writable).into(),
    };
    // SAFETY: the header's promise.
    unsafe { Extensible::fill(info, "the WootzMemoryInfo", || required(pool, "the pool").map(describe)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_memory_read(pool: Option<&Memory>, offset: u64, bytes: *mut u8, length: u64) -> Status {
    report(|| {
        let pool = required(pool, "the pool")?;
        // SAFETY: the header's promise.
        pool.read(offset, unsafe { slice::from_raw_parts_mut(buffer(pool, bytes, length)?, length as usize) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_memory_write(pool: Option<&Memory>, offset: u64, bytes: *const u8, length: u64) -> Status {
    report(|| {
        let pool = required(pool, "the pool")?;
        // SAFETY: the header's promise.
        pool.write(offset, unsafe { slice::from_raw_parts(buffer(pool, bytes.cast_mut(), length)?, length as usize) })
    })
}
