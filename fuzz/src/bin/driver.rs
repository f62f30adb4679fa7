//! Requests to a driver's worker, which binds them and runs the model, and the caller's reading of replies.
//!
//! A byte below 128 is a word of that value, so that small changes give likely requests. 255 ends a request, and the
//! rest stand for large and negative words.
#![no_main]

use std::{
    os::fd::AsFd,
    sync::{Arc, LazyLock},
};

use libfuzzer_sys::fuzz_target;
use wootz::{Access, Library, Memory, Status};
use wootz_fuzz::{cap_memory, library};

const POOL_BYTES: usize = 512;

static LIBRARY: LazyLock<Arc<Library>> = LazyLock::new(|| Arc::new(library()));

fuzz_target!(
    init: {
        LazyLock::force(&LIBRARY);
        cap_memory(1);
    },
    |bytes: &[u8]| serve(bytes)
);

fn serve(bytes: &[u8]) {
    // Pool 1 is the middle of a file, of which pool 2 is the start. Nothing else may change.
    let (file, content) = (Memory::anonymous(3 * POOL_BYTES as u64).unwrap(), [1, 0, 0, 0, 0, 0, 0, 0].repeat(192));
    file.write(0, &content).unwrap();
    let part = |offset: usize, access| {
        let descriptor = file.as_fd().try_clone_to_owned().unwrap();
        // SAFETY: the file keeps its size, and only this thread's runs use it.
        unsafe { Memory::from_fd(descriptor, offset as u64, POOL_BYTES as u64, access) }.unwrap()
    };
    let pools = [part(POOL_BYTES, Access::Writable), part(0, Access::ReadOnly)];

    let requests = bytes.split(|&byte| byte == 255).map(|request| request.iter().map(word).collect());
    for status in wootz_runtime::answer_in_process(LIBRARY.clone(), pools, requests) {
        assert_ne!(status, Status::INTERNAL_ERROR);
    }
    let mut after = content.clone();
    file.read(0, &mut after).unwrap();
    after[POOL_BYTES..2 * POOL_BYTES].copy_from_slice(&content[POOL_BYTES..2 * POOL_BYTES]);
    assert!(after == content, "memory outside the writable pool has changed");
}

fn word(&byte: &u8) -> u64 {
    match byte {
        0..128 => byte.into(),
        128..176 => 8 * u64::from(byte - 112),
        // With a stride of 0, a size between these and the smaller ones would be a valid request for hours of work.
        176..200 => 1 << (byte - 136),
        200..224 => (1 << (byte - 160)) - 1,
        _ => u64::from(byte - 223).wrapping_neg(),
    }
}
