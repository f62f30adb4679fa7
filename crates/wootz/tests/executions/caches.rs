//! Key/value caches that are updated in place.

use std::sync::{Arc, LazyLock};

use memmap2::MmapMut;
use wootz::{Argument, DType, Execution, Library, Memory, Options, Status};
use wootz_onnx::testing::{Model, int};

use crate::models::{contents, pool, refused};

const BATCH: usize = 2;
const HEADS: usize = 2;
const SIZE: usize = 16;
/// The rows in a page of memory.
const PAGE_ROWS: usize = 4096 / 4 / SIZE;
const CAPACITY: usize = 3 * PAGE_ROWS;
const ELEMENTS: usize = BATCH * HEADS * CAPACITY * SIZE;
const STRIDES: [isize; 4] = [(HEADS * CAPACITY * SIZE) as isize, (CAPACITY * SIZE) as isize, SIZE as isize, 1];

fn compile(model: Model) -> Arc<Library> {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["model.onnx", "model.so"].map(|name| folder.path().join(name));
    model.save(&source);
    wootz::compile(source, &library, &Options::new()).unwrap();
    Arc::new(Library::load(library).unwrap())
}

/// The caches come first among the inputs and the outputs. The new tokens follow them.
fn with_tokens() -> Model {
    let model = Model::new(24).input("past_k", DType::F32, "batch, 2, past, 16");
    let model = model.input("past_v", DType::F32, "batch, 2, past, 16").input("q", DType::F32, "batch, new, 96");
    model.input("k", DType::F32, "batch, new, 32").input("v", DType::F32, "batch, new, 32")
}

static ATTENTION: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let attributes = [int("q_num_heads", 6), int("kv_num_heads", 2), int("is_causal", 1)];
    let model = with_tokens().node("Attention", "q, k, v, , past_k, past_v", "y, keys, values", attributes);
    compile(model.output("keys, values, y"))
});

static GROUP_QUERY: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let model = with_tokens().input("last", DType::I32, "batch").input("total", DType::I32, "");
    let (inputs, attributes) = ("q, k, v, past_k, past_v, last, total", [int("num_heads", 6), int("kv_num_heads", 2)]);
    let model = model.node("GroupQueryAttention", inputs, "y, keys, values", attributes);
    compile(model.in_domain("com.microsoft").output("keys, values, y"))
});

fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|at| ((at * 37 + seed * 101) % 199) as f32 / 100.0 - 1.0).collect()
}

fn shape(rows: usize) -> [usize; 4] {
    [BATCH, HEADS, rows, SIZE]
}

/// The bytes from the first element of a cache of `rows` to the end of its last.
fn span(rows: usize) -> u64 {
    if rows == 0 { 0 } else { 4 * (ELEMENTS - (CAPACITY - rows) * SIZE) as u64 }
}

/// The first `rows` of each head.
fn used(cache: &[f32], rows: usize) -> Vec<f32> {
    cache.chunks(CAPACITY * SIZE).flat_map(|head| &head[..rows * SIZE]).copied().collect()
}

/// Binds the new tokens of a step whose caches are bound, runs it, and returns its result.
fn step(execution: &mut Execution, past: usize, new: usize) -> Vec<f32> {
    for (input, width) in [(2, 96), (3, 32), (4, 32)] {
        let tokens = pool(&numbers(BATCH * new * width, past + input));
        execution.bind_input(input, Argument::region(&tokens, 0, 0).shape(&[BATCH, new, width])).unwrap();
    }
    if execution.inputs().len() > 5 {
        let (lengths, total) = (Memory::anonymous(12).unwrap(), (past + new) as i32);
        lengths.write(0, [total - 1, total - 1, total].map(i32::to_ne_bytes).as_flattened()).unwrap();
        execution.bind_input("last", Argument::region(&lengths, 0, 8).shape(&[BATCH])).unwrap();
        execution.bind_input("total", Argument::region(&lengths, 8, 4)).unwrap();
    }
    let y = pool(&vec![0.0; BATCH * new * 96]);
    execution.bind_output("y", Argument::region(&y, 0, 0)).unwrap();
    execution.run().unwrap();
    contents(&y)
}

/// The two present caches and the result of a step with a buffer for each tensor.
fn apart(library: &Arc<Library>, caches: &[Vec<f32>], past: usize, new: usize) -> [Vec<f32>; 3] {
    let mut execution = Execution::new(library.clone());
    let [keys, values] = [0, 1].map(|side| {
        let present = pool(&vec![0.0; shape(past + new).iter().product()]);
        execution.bind_input(side, Argument::slice(&caches[side]).shape(&shape(past))).unwrap();
        execution.bind_output(side, Argument::region(&present, 0, 0)).unwrap();
        present
    });
    let y = step(&mut execution, past, new);
    [contents(&keys), contents(&values), y]
}

#[test]
fn steps_in_place_equal_those_that_copy_and_leave_the_spare_rows_alone() {
    for library in [&*ATTENTION, &*GROUP_QUERY] {
        let axes: Vec<_> = library.descriptor().outputs.iter().map(|output| output.cache_axis).collect();
        assert_eq!(axes, [Some(2), Some(2), None]);
        let (mut execution, mut past) = (Execution::new(library.clone()), 0);
        let (pools, mut expected) = ([(); 2].map(|()| pool(&[f32::NAN; ELEMENTS])), [vec![], vec![], vec![]]);
        for new in [5, 1, 1, 2, 150, 1, CAPACITY - 161, 1] {
            for (side, pool) in pools.iter().enumerate() {
                let [before, after] = [past, past + new].map(|rows| Argument::region(pool, 0, span(rows)));
                execution.bind_input(side, before.shape(&shape(past)).strides(&STRIDES)).unwrap();
                execution.bind_output(side, after.shape(&shape(past + new)).strides(&STRIDES)).unwrap();
            }
            expected = apart(library, &expected, past, new);
            assert_eq!(step(&mut execution, past, new), expected[2]);
            past += new;
            for (cache, expected) in pools.iter().map(contents).zip(&expected) {
                assert_eq!(used(&cache, past), *expected);
                assert_eq!(cache.iter().filter(|x| !x.is_nan()).count(), expected.len());
            }
        }
    }
}

/// A cache whose first `PAGE_ROWS` in each head fault if they are written.
fn protected(values: &[f32]) -> MmapMut {
    unsafe extern "C" {
        fn mprotect(start: *mut u8, length: usize, access: i32) -> i32;
    }
    const READ: i32 = 1;
    let mut pages = MmapMut::map_anon(4 * ELEMENTS).unwrap();
    pages.copy_from_slice(&crate::models::bytes(values));
    for head in pages.chunks_mut(4 * CAPACITY * SIZE) {
        // SAFETY: the page is part of this mapping, and the tests only read it from here on.
        assert_eq!(unsafe { mprotect(head.as_mut_ptr(), 4096, READ) }, 0);
    }
    pages
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&value| f32::from_ne_bytes(value)).collect()
}

/// # Safety
/// `cache` outlives the binding.
unsafe fn rows_of<'a>(cache: &mut MmapMut, shape: &'a [usize; 4]) -> Argument<'static, 'a> {
    // SAFETY: the span is within the mapping, for which the caller vouches.
    unsafe { Argument::pointer(cache.as_mut_ptr(), span(shape[2])) }.shape(shape).strides(&STRIDES)
}

#[test]
fn the_past_is_neither_written_nor_copied() {
    for (library, new) in [(&*ATTENTION, 1), (&*ATTENTION, 20), (&*GROUP_QUERY, 1), (&*GROUP_QUERY, 20)] {
        let values = [0, 1].map(|side| numbers(ELEMENTS, side));
        let mut caches = values.each_ref().map(|values| protected(values));
        let mut execution = Execution::new(library.clone());
        execution.set_threads(std::num::NonZeroUsize::new(1));
        for (side, cache) in caches.iter_mut().enumerate() {
            // SAFETY: the execution is dropped first.
            unsafe {
                execution.bind_input(side, rows_of(cache, &shape(PAGE_ROWS))).unwrap();
                execution.bind_output(side, rows_of(cache, &shape(PAGE_ROWS + new))).unwrap();
            }
        }
        let expected = apart(library, &values.map(|values| used(&values, PAGE_ROWS)), PAGE_ROWS, new);
        assert_eq!(step(&mut execution, PAGE_ROWS, new), expected[2]);
        assert_eq!(used(&floats(&caches[0]), PAGE_ROWS + new), expected[0]);
        let (workspace, keys) = (execution.workspace_size().unwrap(), 4 * expected[0].len() as u64);
        assert!(new > 1 || workspace < keys, "{workspace} bytes of workspace for {keys} of keys");
    }
}

#[test]
fn a_scatter_into_a_cache_writes_only_its_own_rows() {
    let model = Model::new(24).input("past", DType::F32, "2, 2, room, 16").input("new", DType::F32, "2, 2, 1, 16");
    let model = model.input("at", DType::I64, "2").node("TensorScatter", "past, new, at", "present", []);
    let (mut expected, new, rows) = (numbers(ELEMENTS, 0), numbers(BATCH * HEADS * SIZE, 1), [70, 100]);
    let mut cache = protected(&expected);
    let mut execution = Execution::new(compile(model.output("present")));
    // SAFETY: the execution is dropped first.
    unsafe {
        execution.bind_input("past", rows_of(&mut cache, &shape(101))).unwrap();
        execution.bind_output("present", rows_of(&mut cache, &shape(101))).unwrap();
    }
    execution.bind_input("new", Argument::slice(&new)).unwrap();
    execution.bind_input("at", Argument::slice::<i64>(&rows)).unwrap();
    execution.run().unwrap();
    for (head, row) in new.chunks(SIZE).enumerate() {
        expected[(head * CAPACITY + rows[head / HEADS] as usize) * SIZE..][..SIZE].copy_from_slice(row);
    }
    assert_eq!(floats(&cache), expected);
}

#[test]
fn a_pair_that_overlaps_in_any_other_way_is_copied() {
    let model = Model::new(17).input("past", DType::F32, "2, past").input("new", DType::F32, "2, new");
    let model = model.node("Concat", "past, new", "present", [int("axis", 1)]).node("Neg", "past", "other", []);
    let (new, mut execution) = ([-1f32, -2.0], Execution::new(compile(model.output("present, other"))));
    execution.allow_padding(true);
    execution.bind_input("new", Argument::slice(&new).shape(&[2, 1])).unwrap();
    let layouts: [(usize, [usize; 2]); 6] =
        [(0, [5, 1]), (1, [5, 1]), (0, [6, 1]), (0, [3, 1]), (0, [1, 2]), (3, [7, 2])];
    for ((from, steps), (to, strides)) in layouts.iter().flat_map(|&past| layouts.map(|present| (past, present))) {
        let mut expected = numbers(16, 0);
        let (shared, other) = (pool(&expected), pool(&[0.0; 4]));
        let region = |start: usize| Argument::region(&shared, 4 * start as u64, 4 * (16 - start) as u64);
        execution.bind_input("past", region(from).shape(&[2, 2]).strides(&steps.map(|step| step as isize))).unwrap();
        execution.bind_output(0, region(to).shape(&[2, 3]).strides(&strides.map(|step| step as isize))).unwrap();
        execution.bind_output(1, Argument::region(&other, 0, 0)).unwrap();
        execution.run().unwrap();

        let past = [0, 1].map(|row| [0, 1].map(|column| expected[from + row * steps[0] + column * steps[1]]));
        for (row, column) in (0..6).map(|at| (at / 3, at % 3)) {
            expected[to + row * strides[0] + column * strides[1]] = *past[row].get(column).unwrap_or(&new[row]);
        }
        assert_eq!((contents(&shared), contents(&other)), (expected, past.as_flattened().iter().map(|x| -x).collect()));
    }
}

#[test]
fn a_cache_shares_memory_with_its_own_past_alone() {
    let (cache, mut execution) = (pool(&[0.0; ELEMENTS]), Execution::new(ATTENTION.clone()));
    let rows = |count| Argument::region(&cache, 0, span(count)).strides(&STRIDES);
    execution.bind_input("past_k", rows(1).shape(&shape(1))).unwrap();
    let text =
        r#"output "values": its 36992 bytes overlap the 36928 bytes of input "past_k", which start 0 bytes after them"#;
    refused(execution.bind_output("values", rows(2).shape(&shape(2))), Status::OVERLAP, text);

    execution.bind_output("keys", rows(2).shape(&shape(2))).unwrap();
    let text =
        r#"input "past_v": its 36928 bytes overlap the 36992 bytes of output "keys", which start 0 bytes after them"#;
    refused(execution.bind_input("past_v", rows(1).shape(&shape(1))), Status::OVERLAP, text);
}

#[test]
fn a_past_that_something_else_reads_is_not_overwritten_in_place() {
    let model = Model::new(24).input("past", DType::F32, "1, 4, 2").input("new", DType::F32, "1, 1, 2");
    let model = model.node("TensorScatter", "past, new", "present", []).node("Sub", "present, past", "change", []);
    let library = compile(model.output("present, change"));
    assert!(library.descriptor().outputs.iter().all(|output| output.aliases.is_empty() && output.cache_axis.is_none()));
}
