//! The same bindings give the same results in a worker as in the caller.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fs,
    num::NonZeroUsize,
    process,
    sync::Arc,
    thread,
};

use wootz_onnx::testing::f32s;
use wootz_runtime::{Access, Library};

use crate::*;

#[test]
fn pools_pointers_and_omitted_outputs_mix() {
    let driver = load(&ADD);
    let (x, pool, mut joined) = ([0.0f32, 2.0, 0.0, 4.0], pool_of(&bytes(&[10.0; 10])), [-1f32; 9]);
    let mut execution = driver.execution();
    execution.bind_input("x", Argument::slice(&x).shape(&[2, 2])).unwrap();
    execution.bind_input("y", Argument::region(&pool, 4, 16).shape(&[2, 2])).unwrap();
    execution.bind_output("sum", Argument::region(&pool, 20, 16)).unwrap();
    execution.bind_output("joined", Argument::slice_mut(&mut joined)).unwrap();
    execution.run().unwrap();
    assert_eq!(floats(&pool), [10.0, 10.0, 10.0, 10.0, 10.0, 10.0, 12.0, 10.0, 14.0, 10.0]);

    execution.bind_output("joined", Argument::no_value()).unwrap();
    pool.write(4, &bytes(&[20.0])).unwrap();
    execution.run().unwrap();
    assert_eq!(floats(&pool)[5], 20.0);
    drop(execution);
    assert_eq!(joined, [0.0, 2.0, 0.0, 4.0, 10.0, 10.0, 10.0, 10.0, -1.0]);
}

#[test]
fn staged_arguments_keep_their_strides_and_their_gaps() {
    let (driver, library) = (load(&ADD), Arc::new(Library::load(&*ADD).unwrap()));
    let x: Vec<f32> = (0..64).map(|value| value as f32).collect();
    let span = |strides: &[isize; 2]| strides[0].unsigned_abs() * 2 + strides[1].unsigned_abs() * 3 + 1;
    let distinct = [[4, 1], [1, 3], [9, 1], [-9, 2], [10, -1], [-2, -7]];
    for input_strides in distinct.iter().chain(&[[0, 1], [5, 0], [0, 0], [1, 1]]) {
        for output_strides in &distinct {
            let [remote, local] = [driver.execution(), Execution::new(library.clone())].map(|execution| {
                let mut sum = vec![-1.0f32; span(output_strides)];
                let mut execution = execution.recycle();
                let strided = Argument::slice(&x[..span(input_strides)]).shape(&[3, 4]).strides(input_strides);
                execution.bind_input("x", strided).unwrap();
                execution.bind_input("y", Argument::slice(&x[40..52]).shape(&[3, 4])).unwrap();
                execution.bind_output(0, Argument::slice_mut(&mut sum).shape(&[3, 4]).strides(output_strides)).unwrap();
                execution.bind_output(1, Argument::no_value()).unwrap();
                execution.run().unwrap();
                drop(execution);
                sum
            });
            assert_eq!(remote, local, "{input_strides:?} to {output_strides:?}");
            assert_eq!(remote.iter().filter(|&&value| value >= 40.0).count(), 12);
        }
    }
}

#[test]
fn the_staging_pool_grows_and_empty_tensors_need_none() {
    let driver = load(&ADD);
    for columns in [0, 3, 300_000, 5] {
        let x: Vec<f32> = (0..columns).map(|value| value as f32).collect();
        let mut sum = vec![0.0f32; columns];
        let mut execution = driver.execution();
        execution.bind_input("x", Argument::slice(&x).shape(&[1, columns])).unwrap();
        execution.bind_input("y", Argument::slice(&x).shape(&[1, columns])).unwrap();
        execution.bind_output("sum", Argument::slice_mut(&mut sum)).unwrap();
        execution.bind_output("joined", Argument::no_value()).unwrap();
        execution.run().unwrap();
        assert_eq!(execution.output_shape("sum").unwrap(), [1, columns]);
        drop(execution);
        assert!(sum.iter().zip(&x).all(|(sum, x)| *sum == 2.0 * x));
        assert_eq!(mappings(the_worker(&driver), "memfd:wootz "), usize::from(columns > 0));
    }
}

#[test]
fn shapes_are_known_before_a_run_or_after_one_that_lacked_room() {
    let driver = load(&ADD);
    let (x, mut small, mut large) = ([1.0f32, 0.0, 3.0], [-1f32; 5], [-1f32; 6]);
    let mut execution = driver.execution();
    execution.bind_input("x", Argument::slice(&x).shape(&[1, 3])).unwrap();
    execution.bind_input("y", Argument::slice(&x).shape(&[1, 3])).unwrap();
    assert_eq!(execution.output_shape("sum").unwrap(), [1, 3]);

    execution.bind_output("sum", Argument::no_value()).unwrap();
    execution.bind_output("joined", Argument::slice_mut(&mut small)).unwrap();
    assert!(failure(execution.run(), Status::INSUFFICIENT_OUTPUT).contains("joined"));
    assert_eq!(execution.output_shape("joined").unwrap(), [2, 3]);
    execution.bind_output("joined", Argument::slice_mut(&mut large)).unwrap();
    execution.run().unwrap();
    drop(execution);
    assert_eq!((small, large), ([-1.0; 5], [1.0, 0.0, 3.0, 1.0, 0.0, 3.0]));
}

#[test]
fn a_default_and_a_permitted_alias_work_in_pools_and_through_pointers() {
    let folder = tempfile::tempdir().unwrap();
    let [model, library] = ["model.onnx", "model.so"].map(|name| folder.path().join(name));
    let cache = Model::new(17).input("past", DType::F32, "n").input("new", DType::F32, "1");
    let cache = cache.weight("new", &f32s(&[1], &[7.0])).node("Concat", "past, new", "present", [int("axis", 0)]);
    cache.output("present").save(&model);
    wootz::compile(model, &library, &wootz::Options::new().overridable("new")).unwrap();

    let (pool, mut execution) = (pool_of(&bytes(&[1.0, 0.0, 0.0])), load(&library).execution());
    execution.bind_input("past", Argument::region(&pool, 0, 4).shape(&[1])).unwrap();
    execution.bind_input("new", Argument::no_value()).unwrap();
    execution.bind_output("present", Argument::region(&pool, 0, 0)).unwrap();
    execution.run().unwrap();
    assert_eq!(floats(&pool), [1.0, 7.0, 0.0]);

    execution.clear();
    // SAFETY: the pool outlives the run, and nothing else uses it.
    let [past, present] = [8, 12].map(|length| unsafe { Argument::pointer(pool.as_ptr(), length) });
    execution.bind_input("past", past.shape(&[2])).unwrap();
    execution.bind_input("new", Argument::slice(&[9f32])).unwrap();
    execution.bind_output("present", present).unwrap();
    execution.run().unwrap();
    assert_eq!(floats(&pool), [1.0, 7.0, 9.0]);
}

#[test]
fn the_worker_maps_the_pools_own_file_once_and_the_caller_never_maps_the_library() {
    let folder = tempfile::tempdir().unwrap();
    let [library, input, output] = ["private.so", "input.bin", "output.bin"].map(|name| folder.path().join(name));
    fs::copy(&*REPEAT, &library).unwrap();
    fs::write(&input, bytes(&[9.0, 1.0, 2.0])).unwrap();
    fs::write(&output, [0; 8]).unwrap();
    let driver = load(&library);
    let (mut execution, _) = repeating(&driver, 2);
    // SAFETY: nothing else uses the files.
    let (x, y) = unsafe {
        let x = Memory::from_fd(fs::File::open(&input).unwrap().into(), 4, 8, Access::ReadOnly);
        (x.unwrap(), Memory::open(&output, Access::Writable).unwrap())
    };
    execution.bind_input("x", Argument::region(&x, 0, 0).shape(&[2])).unwrap();
    execution.bind_output("y", Argument::region(&y, 0, 0)).unwrap();
    (0..3).for_each(|_| execution.run().unwrap());
    assert_eq!(fs::read(&output).unwrap(), bytes(&[3.0, 6.0]));

    let worker = the_worker(&driver);
    let maps = fs::read_to_string(format!("/proc/{worker}/maps")).unwrap();
    let access =
        |name| maps.lines().filter(move |line| line.ends_with(name)).map(|line| line.split(' ').nth(1).unwrap());
    assert!(access("input.bin").eq(["r--s"]) && access("output.bin").eq(["rw-s"]), "{maps}");
    assert!(mappings(worker, "private.so") > 0 && mappings(process::id(), "private.so") == 0);

    drop((execution, x, y));
    assert_works(&driver);
    assert_eq!(mappings(worker, ".bin"), 0);
}

#[test]
fn the_worker_lets_go_of_the_pools_that_were_used_longest_ago() {
    let driver = load(&REPEAT);
    let (mut execution, y) = repeating(&driver, 1);
    let pools: Vec<_> = (0..270).map(|value| pool_of(&bytes(&[value as f32, 0.0]))).collect();
    for index in (0..270).chain(0..3) {
        execution.bind_input("x", Argument::region(&pools[index], 0, 0).shape(&[2])).unwrap();
        execution.run().unwrap();
        assert_eq!(floats(&y), [2.0 * index as f32, 0.0]);
    }
    assert_eq!(mappings(the_worker(&driver), "memfd:wootz "), 256);
}

#[test]
fn many_threads_share_a_driver() {
    for workers in [1, 3] {
        let driver = Driver::load(&*REPEAT, &options().workers(NonZeroUsize::new(workers).unwrap())).unwrap();
        thread::scope(|scope| {
            for steps in 0..6 {
                let driver = &driver;
                scope.spawn(move || {
                    for round in 0..30 {
                        let (steps, x, mut y) = ([steps], [round as f32], [0.0f32]);
                        let mut execution = repeating(driver, 0).0;
                        execution.bind_input("steps", Argument::slice::<i64>(&steps)).unwrap();
                        execution.bind_input("x", Argument::slice(&x).shape(&[1])).unwrap();
                        execution.bind_output("y", Argument::slice_mut(&mut y)).unwrap();
                        execution.run().unwrap();
                        drop(execution);
                        assert_eq!(y, [(round * (steps[0] + 1)) as f32]);
                    }
                });
            }
        });
        assert!((1..=workers).contains(&driver.worker_ids().len()));
    }
}

#[test]
fn what_lives_in_the_callers_process_is_refused() {
    let mut execution = load(&REPEAT).execution();
    assert!(failure(execution.set_parallel_for(|_, _| {}), Status::VALUE_ERROR).contains("worker process"));
    failure(execution.set_workspace(Argument::region(&Memory::anonymous(64).unwrap(), 0, 0)), Status::VALUE_ERROR);
}

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_repeated_run_allocates_nothing_in_the_caller() {
    let (mut execution, _) = repeating(&load(&REPEAT), 1);
    execution.bind_input("x", Argument::slice(&[1.0f32, 2.0]).shape(&[2])).unwrap();
    execution.set_deadline(Some(Instant::now() + PATIENCE));
    execution.run().unwrap();
    let before = ALLOCATIONS.get();
    (0..20).for_each(|_| execution.run().unwrap());
    assert!(before > 0 && ALLOCATIONS.get() == before);
}

#[test]
fn no_sequence_of_bindings_makes_staging_touch_other_memory() {
    let model = Model::new(11)
        .input("a", DType::F32, "n, 3")
        .input("b", DType::F32, "n, 3")
        .node("Add", "a, b", "sum", [])
        .node("Concat", "a, b", "joined", [int("axis", 0)])
        .node("Mul", "a, b", "products", [])
        .node("ReduceSum", "products", "dot", [wootz_onnx::testing::ints("axes", &[0])])
        .output("sum, joined, dot");
    guarded::bind_and_run_at_random(load(&compile("pair", &model)).execution(), false);
}
