//! Pools from anonymous memory, descriptors and files.

use std::{fs, os::fd::AsFd, path::Path};

use wootz::{Access, Argument, Memory, RuntimeError, Status};

use crate::models::{A, B, SUM, bytes, contents, pool, ready, refused};

fn open(path: &Path, access: Access) -> Result<Memory, RuntimeError> {
    // SAFETY: the file is the test's own, and does not change during a run.
    unsafe { Memory::open(path, access) }
}

fn map(file: impl AsFd, offset: u64, length: u64) -> Result<Memory, RuntimeError> {
    // SAFETY: as in `open`.
    unsafe { Memory::from_fd(file.as_fd().try_clone_to_owned().unwrap(), offset, length, Access::Writable) }
}

#[test]
fn files_and_descriptors_hold_inputs_and_outputs() {
    let [input, output] = [&B[..], &[0.0; 8]].map(|values| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes(values)).unwrap();
        file
    });
    let (constant, mut execution) = (open(input.path(), Access::ReadOnly).unwrap(), ready());
    let text = r#"output "sum": it is written, but its pool is read-only"#;
    refused(execution.bind_output("sum", Argument::region(&constant, 0, 0)), Status::READ_ONLY, text);
    refused(constant.write(0, &[0]), Status::READ_ONLY, "the pool is read-only");

    execution.bind_input("a", Argument::region(&constant, 0, 0).shape(&[2, 3])).unwrap();
    execution.bind_input("b", Argument::slice(&A).shape(&[2, 3])).unwrap();
    // The binding alone keeps this pool mapped.
    execution.bind_output("sum", Argument::region(&map(&output, 4, 24).unwrap(), 0, 0)).unwrap();
    execution.run().unwrap();
    assert_eq!(fs::read(&output).unwrap(), bytes(&[&[0.0], &SUM[..], &[0.0]].concat()));

    output.as_file().set_len(10).unwrap();
    let text = r#"output "sum": the pool's file was truncated to 10 bytes, but the pool needs 28"#;
    refused(execution.run(), Status::POOL_ERROR, text);
}

#[test]
fn what_cannot_be_a_pool_is_refused() {
    let (folder, shared) = (tempfile::tempdir().unwrap(), pool(&A));
    let text = format!("cannot map {}: it is neither a regular file nor shared memory", folder.path().display());
    refused(open(folder.path(), Access::ReadOnly), Status::POOL_ERROR, &text);
    let missing = folder.path().join("missing");
    let text = format!("cannot map {}: No such file or directory (os error 2)", missing.display());
    refused(open(&missing, Access::Writable), Status::POOL_ERROR, &text);
    let text = "cannot map a pool of 18446744073709551615 bytes: Invalid argument (os error 22)";
    refused(Memory::anonymous(u64::MAX), Status::POOL_ERROR, text);
    for (offset, length) in [(4, 24), (25, 0), (8, u64::MAX)] {
        let text =
            format!("cannot map the file descriptor: {length} bytes at offset {offset} lie outside its 24 bytes");
        refused(map(&shared, offset, length), Status::OUTSIDE_POOL, &text);
    }
    let text = "4 bytes at offset 21 lie outside the pool of 24 bytes";
    refused(shared.read(21, &mut [0; 4]), Status::OUTSIDE_POOL, text);
    refused(shared.write(21, &[0; 4]), Status::OUTSIDE_POOL, text);
}

#[test]
fn an_anonymous_pool_starts_as_zeros_and_keeps_its_size() {
    let shared = Memory::anonymous(8).unwrap();
    fs::File::from(shared.as_fd().try_clone_to_owned().unwrap()).set_len(4).unwrap_err();
    assert_eq!(contents(&shared), [0.0; 2]);
    assert!(contents(&Memory::anonymous(0).unwrap()).is_empty());
}

#[test]
fn overlap_is_seen_through_two_mappings_of_one_file() {
    let (first, mut execution) = (pool(&[0.0; 18]), ready());
    let second = map(&first, 8, 0).unwrap();
    execution.bind_input("a", Argument::region(&first, 0, 24).shape(&[2, 3])).unwrap();
    let text = r#"output "joined": its 48 bytes overlap the 24 bytes of input "a", which start 20 bytes before them"#;
    refused(execution.bind_output("joined", Argument::region(&second, 12, 48)), Status::OVERLAP, text);
    execution.bind_output("joined", Argument::region(&second, 16, 48)).unwrap();
}
