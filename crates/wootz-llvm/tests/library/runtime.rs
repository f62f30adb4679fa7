//! wootz-runtime, against real libraries.

use crate::models::{FACTORS, Model, Rows};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fs,
    num::NonZeroUsize,
};
use wootz_abi::descriptor::MAGIC;
use wootz_runtime::{DType, Error, Library, Status, TensorRef, read_descriptor};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn inputs<'a>(shape: &'a [usize; 2], x: &'a [u8], ids: &'a [u8]) -> [TensorRef<'a>; 2] {
    [TensorRef { dtype: DType::F32, shape, bytes: x }, TensorRef { dtype: DType::I64, shape: &shape[..1], bytes: ids }]
}

#[test]
fn a_run_returns_owned_outputs_even_from_misaligned_bytes() {
    let model = Model::scale(FACTORS);
    let (_folder, path) = model.link();
    let library = Library::load(&path).unwrap();
    assert_eq!([library.descriptor(), &read_descriptor(&path).unwrap()], [&model.descriptor; 2]);
    let x = [&[0][..], &floats(&Rows::new().x)].concat();
    let outputs = library.run(&inputs(&[2, 3], &x[1..], &[1i64, 0].map(i64::to_ne_bytes).concat())).unwrap();
    drop(library);
    assert_eq!(outputs[0].view(), TensorRef { dtype: DType::F32, shape: &[2, 3], bytes: &floats(&Rows::Y) });
    assert_eq!((outputs[1].shape(), outputs[1].bytes()), (&[4][..], &Rows::TWICE.map(i64::to_ne_bytes).concat()[..]));
}

#[test]
fn a_runner_follows_the_shapes_and_allocates_only_to_grow() {
    let (_folder, path) = Model::scale(FACTORS).link();
    let mut library = Library::load(path).unwrap();
    library.set_threads(NonZeroUsize::new(3));
    let (x, ids, y) = (floats(&[1.5; 3000]), vec![0; 8000], floats(&[3.0; 3000]));
    let mut runner = library.runner();
    for (rows, allocates) in [(2, true), (1000, true), (0, false), (1, false), (1000, false)] {
        let before = ALLOCATIONS.get();
        let outputs = runner.run(&inputs(&[rows, 3], &x[..12 * rows], &ids[..8 * rows])).unwrap();
        assert_eq!(ALLOCATIONS.get() > before, allocates);
        assert_eq!((outputs[0].shape(), outputs[0].bytes()), (&[rows, 3][..], &y[..12 * rows]));
    }
}

#[test]
fn bad_inputs_are_errors() {
    let (_folder, path) = Model::scale(FACTORS).link();
    let library = Library::load(path).unwrap();
    let refusal = |inputs: &[TensorRef<'_>]| match library.run(inputs) {
        Err(Error::Run { status, message }) => (status, message),
        other => panic!("{other:?}"),
    };
    assert_eq!(refusal(&[]), (Status::TYPE_ERROR, r#"expected the inputs ["x", "ids"], but got 0"#.into()));
    let short = r#"input "x": f32[1, 3] takes 12 bytes, but got 8"#;
    assert_eq!(refusal(&inputs(&[1, 3], &[0; 8], &[0; 8])), (Status::VALUE_ERROR, short.into()));
    assert_eq!(refusal(&inputs(&[usize::MAX, 0], &[], &[])).0, Status::VALUE_ERROR);
    let index = r#"input "ids": index 7 is not below 2"#;
    assert_eq!(refusal(&inputs(&[1, 3], &[0; 12], &7i64.to_ne_bytes())), (Status::INDEX_ERROR, index.into()));
}

#[test]
fn a_recompiled_path_gives_the_new_code_while_the_old_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.so");
    let libraries = [1.0, 2.0, 3.0].map(|factor| {
        Model::scale([factor; 2]).link_to(&path).unwrap();
        (factor, Library::load(&path).unwrap())
    });
    for (factor, library) in libraries {
        assert_eq!(
            library.run(&inputs(&[1, 3], &floats(&[1.0; 3]), &[0; 8])).unwrap()[0].bytes(),
            floats(&[factor; 3])
        );
    }
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let (folder, path) = Model::probe().link();
    let good = fs::read(&path).unwrap();
    let magic = good.windows(8).position(|bytes| bytes == MAGIC).unwrap();
    let changed = |offset: usize, byte| {
        let mut bytes = good.clone();
        bytes[magic + offset] = byte;
        bytes
    };
    let reason = |path: &std::path::Path| match (Library::load(path), read_descriptor(path)) {
        (Err(Error::Load { reason, .. }), Err(Error::Load { reason: same, .. })) if reason == same => reason,
        other => panic!("{other:?}"),
    };
    for (bytes, start) in [
        (Vec::new(), "it is not a library compiled by wootz"),
        (b"a text file of some length".into(), "it is not a library compiled by wootz"),
        (good[..good.len() / 2].into(), "it is cut short or damaged"),
        (changed(8, 2), "it has format version 2, but this wootz reads up to version 1"),
        (changed(0, 0), "its descriptor is damaged"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert!(reason(&path).starts_with(start), "{}", reason(&path));
    }
    assert_eq!(reason(&std::env::current_exe().unwrap()), "it is not a library compiled by wootz");
    assert_eq!(reason(folder.path()), "it is not a regular file");
    assert!(reason(&folder.path().join("absent")).contains("No such file"));
}
