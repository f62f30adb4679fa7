//! `wootz_run`: bindings, and the memory that a context lends.

use crate::models::{FACTORS, Model, Plan, Rows, strided, tensor};
use std::{
    ffi::{CStr, c_void},
    ptr,
};
use wootz_abi::{Arguments, Binding, Context, DLTensor, DType, Output, Status};

#[repr(align(64))]
struct Workspace([u8; 8192]);

#[test]
fn a_buffer_learns_its_shape_and_is_never_overrun() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [x, ids, y, twice] = rows.tensors();
    let mut shape = [0i64];
    let buffer = Output::new(Binding::BUFFER, DLTensor { shape: shape.as_mut_ptr(), ..twice });
    let omitted = Output::new(Binding::OMIT, DLTensor { shape: ptr::null_mut(), ..y });
    let mut outputs = [omitted, Output { capacity: 31, ..buffer }];
    assert_eq!(
        library.run(&Context::default(), &mut Arguments::new(&[x, ids], &mut outputs)),
        Status::INSUFFICIENT_OUTPUT
    );
    assert_eq!(library.last_error(), r#"output "twice": insufficient size: shape [4] takes 32 bytes, but got 31"#);
    assert_eq!((shape, outputs[1].bytes, rows.twice), ([4], 32, [-1; 4]));
    outputs[1].capacity = 32;
    assert_eq!(library.run(&Context::default(), &mut Arguments::new(&[x, ids], &mut outputs)), Status::OK);
    assert_eq!((rows.y, rows.twice), ([-1.0; 6], Rows::TWICE));
}

#[test]
fn a_roomy_buffer_over_an_input_keeps_its_tail() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [_, ids, _, twice] = rows.tensors();
    let mut shared = [0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    let x = strided(tensor(DType::F32, &raw mut shared, &[2, 3]), &[3, 1], 4);
    let buffer = Output::new(Binding::BUFFER, DLTensor { shape: ptr::null_mut(), byte_offset: 0, ..x });
    let mut outputs = [Output { capacity: 32, ..buffer }, Output::new(Binding::EXACT, twice)];
    assert_eq!(library.run(&Context::default(), &mut Arguments::new(&[x, ids], &mut outputs)), Status::OK);
    assert_eq!(shared[..], [&Rows::Y[..], &[6.0, 7.0]].concat());
}

#[test]
fn allocated_outputs_come_from_libc_or_the_context() {
    unsafe extern "C" {
        fn free(memory: *mut c_void);
    }
    unsafe extern "C" fn lend(memory: *mut c_void, index: u64, bytes: u64) -> *mut c_void {
        if (index, bytes) == (0, 24) { memory } else { ptr::null_mut() }
    }
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [x, ids, y, twice] = rows.tensors();
    let run = |context: &Context| {
        let allocated = Output::new(Binding::ALLOCATE, DLTensor { shape: ptr::null_mut(), ..x });
        let mut outputs = [allocated, Output::new(Binding::EXACT, twice)];
        (library.run(context, &mut Arguments::new(&[x, ids], &mut outputs)), outputs[0].tensor.data)
    };
    let (status, data) = run(&Context::default());
    assert_eq!(status, Status::OK);
    // SAFETY: the library allocated six floats with libc, and they are now ours.
    unsafe {
        assert_eq!(data.cast::<[f32; 6]>().read(), Rows::Y);
        free(data);
    }
    let lender = Context { allocate: Some(lend), ..Context::default() };
    assert_eq!(run(&Context { user: y.data, ..lender }), (Status::OK, y.data));
    assert_eq!(rows.y, Rows::Y);
    assert_eq!(run(&lender).0, Status::OUT_OF_MEMORY);
    // SAFETY: `ids` points into `rows`.
    unsafe { ids.data.cast::<i64>().write(9) };
    assert_eq!(run(&Context::default()), (Status::INDEX_ERROR, ptr::null_mut()));
}

#[test]
fn a_lent_workspace_says_what_it_lacks_and_is_never_overrun() {
    let library = Model::probe().load();
    let mut workspace = Workspace([7; _]);
    let start = workspace.0.as_mut_ptr();
    let (mut plan, mut report) = ([0, 0, 0, 0, 1000, 100i64], [0usize; 4]);
    let mut context = Context { workspace: start.cast(), threads: 3, ..Context::default() };
    let inputs = [tensor(DType::I64, &raw mut plan, &[6])];
    let mut outputs = [Output::new(Binding::EXACT, tensor(DType::I64, &raw mut report, &[4]))];
    let mut arguments = Arguments::new(&inputs, &mut outputs);
    while library.run(&context, &mut arguments) != Status::OK {
        assert!(library.last_error().starts_with("insufficient workspace"));
        assert!((context.workspace_bytes + 1..8192).contains(&arguments.workspace_needed));
        context.workspace_bytes = arguments.workspace_needed;
    }
    let used = context.workspace_bytes as usize;
    assert_eq!(arguments.workspace_needed, context.workspace_bytes);
    assert!(report[1] >= start.addr() && report[1] + 1000 + 3 * 100 <= start.addr() + used);
    assert!(workspace.0[used..].iter().all(|&byte| byte == 7));
    context.workspace = start.wrapping_add(8).cast();
    assert_eq!(library.run(&context, &mut arguments), Status::VALUE_ERROR);
}

#[test]
fn the_default_workspace_is_reused_and_an_absurd_one_is_refused() {
    let (library, context) = (Model::probe().load(), Context { threads: 4, ..Context::default() });
    let workspace = |workspace_bytes, scratch_bytes| {
        let plan = Plan { workspace_bytes, scratch_bytes, ..Plan::default() };
        library.probe(&context, plan, &|_, _| unreachable!()).map(|report| report.workspace)
    };
    for (bytes, scratch) in [(i64::MAX, 0), (0, i64::MAX), (1 << 60, 1 << 62), (1 << 58, 0)] {
        assert_eq!(workspace(bytes, scratch), Err(Status::OUT_OF_MEMORY));
    }
    assert!(workspace(0, 0).unwrap().is_multiple_of(64));
    let large = workspace(5 << 20, 10).unwrap();
    assert!(large.is_multiple_of(2 << 20));
    assert_eq!([workspace(100, 10), workspace(5 << 20, 10)], [Ok(large); 2]);
}

#[test]
fn the_error_buffer_gets_what_fits() {
    let library = Model::probe().load();
    let mut buffer = [b'#'; 12];
    let context = Context { error: buffer.as_mut_ptr().cast(), error_capacity: 11, ..Context::default() };
    assert_eq!(library.run(&context, &mut Arguments::new(&[], &mut [])), Status::TYPE_ERROR);
    assert_eq!((CStr::from_bytes_until_nul(&buffer).unwrap(), buffer[11]), (c"expected 1", b'#'));
    assert_eq!(library.last_error(), "");
}

#[test]
fn older_and_newer_structs_work_unless_they_ask_for_the_unknown() {
    #[repr(C)]
    struct Newer<T>(T, u64);
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [x, ids, y, twice] = rows.tensors();
    let run = |context: *const Context| {
        let mut outputs = [y, twice].map(|tensor| Output::new(Binding::EXACT, tensor));
        // SAFETY: each context is null, or as large as it says.
        unsafe { (library.run)(context, &mut Arguments::new(&[x, ids], &mut outputs)) }
    };
    let bad = Context { threads: 5000, ..Context::default() };
    assert_eq!(run(ptr::null()), Status::OK);
    assert_eq!(run(&bad), Status::VALUE_ERROR);
    assert_eq!(run(&Context { size: 16, ..bad }), Status::OK);
    assert_eq!(run(&Context { size: 0, ..Context::default() }), Status::VALUE_ERROR);
    let newer = Context { size: size_of::<Newer<Context>>() as u64, ..Context::default() };
    assert_eq!(run(ptr::from_ref(&Newer(newer, 0)).cast()), Status::OK);
    assert_eq!(run(ptr::from_ref(&Newer(newer, 1)).cast()), Status::VALUE_ERROR);

    for (field, expected) in [(0, Status::OK), (1, Status::VALUE_ERROR)] {
        let (inputs, mut outputs) = ([x, ids], [y, twice].map(|tensor| Output::new(Binding::EXACT, tensor)));
        let size = size_of::<Newer<Arguments>>() as u64;
        let mut newer = Newer(Arguments { size, ..Arguments::new(&inputs, &mut outputs) }, field);
        // SAFETY: the arguments are as large as they say.
        assert_eq!(unsafe { (library.run)(ptr::null(), (&raw mut newer).cast()) }, expected);
    }
}
