//! What a binding means, and each way in which one is refused.

use std::ptr;

use wootz::{Argument, Memory, Status};

use crate::models::{A, B, SUM, contents, pair, pool, ready, refused};

/// Memory that a refused or empty binding names, and that no run may therefore touch.
fn nowhere(address: usize, length: u64) -> Argument<'static, 'static> {
    // SAFETY: the tests expect that no byte of it is ever bound.
    unsafe { Argument::pointer(ptr::without_provenance_mut(address), length) }
}

#[test]
fn slices_pointers_and_regions_are_bound_by_name_or_index() {
    let (shared, mut sum, mut dot) = (pool(&[&[0.0], &B[..], &[0.0; 13]].concat()), [0f32; 6], [0f32; 3]);
    let mut execution = pair();
    assert!(execution.inputs().map(|info| &info.name).eq(["a", "b"]));
    assert!(execution.outputs().map(|info| &info.name).eq(["sum", "joined", "dot"]));
    execution.bind_input("a", Argument::slice(&A).shape(&[2, 3])).unwrap();
    execution.bind_input(1, Argument::region(&shared, 4, 24).shape(&[2, 3])).unwrap();
    execution.bind_output(0, Argument::slice_mut(&mut sum)).unwrap();
    execution.bind_output("joined", Argument::region(&shared, 28, 48)).unwrap();
    // SAFETY: `dot` is left alone until the run is over.
    execution.bind_output("dot", unsafe { Argument::pointer(dot.as_mut_ptr().cast(), 12) }).unwrap();
    execution.run().unwrap();
    assert_eq!((sum, dot), (SUM, [170.0, 290.0, 450.0]));
    assert_eq!(contents(&shared), [&[0.0], &B[..], &A, &B, &[0.0]].concat());
}

#[test]
fn an_unknown_argument_is_refused() {
    let (mut execution, status) = (pair(), Status::UNKNOWN_ARGUMENT);
    let text = r#"there is no input "sum": the inputs are ["a", "b"]"#;
    refused(execution.bind_input("sum", Argument::no_value()), status, text);
    refused(execution.bind_output(3, Argument::no_value()), status, "there is no output 3: the model has 3");
}

#[test]
fn a_pointer_is_null_exactly_when_its_length_is_zero() {
    let (mut execution, status) = (ready(), Status::NULL_MISMATCH);
    let text = r#"input "a": the pointer is 0x0 and the length 24: both or neither must be 0"#;
    refused(execution.bind_input("a", nowhere(0, 24).shape(&[2, 3])), status, text);
    let text = r#"output "sum": the pointer is 0x40 and the length 0: both or neither must be 0"#;
    refused(execution.bind_output("sum", nowhere(64, 0)), status, text);

    execution.bind_output("dot", nowhere(0, 0)).unwrap();
    let text = r#"input "a": it needs a value: it is not optional and has no default"#;
    refused(execution.bind_input("a", nowhere(0, 0).shape(&[2, 3])), Status::VALUE_REQUIRED, text);
    refused(execution.bind_input("a", Argument::no_value()), Status::VALUE_REQUIRED, text);
    execution.run().unwrap();
}

#[test]
fn a_length_is_the_operands_size_unless_padding_is_allowed() {
    let (dot, status) = (pool(&[-1.0; 4]), Status::WRONG_LENGTH);
    let mut execution = ready();
    let long = r#"output "dot": f32[1, 3] takes 12 bytes, but the length is 16"#;
    refused(execution.bind_output("dot", Argument::region(&dot, 0, 0)), status, long);
    let text = r#"input "a": f32[2, 3] takes 24 bytes, but the length is 4294967320"#;
    refused(execution.bind_input("a", nowhere(64, (1 << 32) + 24).shape(&[2, 3])), status, text);

    execution.allow_padding(true);
    let short = r#"input "a": f32[2, 3] takes 24 bytes, but the length is 20"#;
    refused(execution.bind_input("a", Argument::slice(&A[1..]).shape(&[2, 3])), status, short);
    let text = r#"output "sum": 18446744073709551615 bytes at 0x40 reach outside the address space"#;
    refused(execution.bind_output("sum", nowhere(64, u64::MAX)), status, text);
    execution.bind_output("dot", Argument::region(&dot, 0, 0)).unwrap();
    execution.run().unwrap();
    assert_eq!(contents(&dot), [170.0, 290.0, 450.0, -1.0]);
}

#[test]
fn a_region_lies_inside_its_pool() {
    let (shared, mut execution) = (pool(&A), ready());
    for (offset, length) in [(4, 24), (28, 0), (u64::MAX - 3, 24), (8, u64::MAX)] {
        let text = format!(r#"output "sum": {length} bytes at offset {offset} lie outside the pool of 24 bytes"#);
        refused(execution.bind_output("sum", Argument::region(&shared, offset, length)), Status::OUTSIDE_POOL, &text);
    }
}

#[test]
fn offsets_and_lengths_are_64_bit() {
    let (huge, mut execution, mut sum) = (Memory::anonymous(5 << 30).unwrap(), ready(), [0; 24]);
    execution.bind_output("sum", Argument::region(&huge, 4 << 30, 1 << 30)).unwrap();
    execution.bind_output("joined", Argument::region(&huge, 0, 4 << 30)).unwrap();
    execution.run().unwrap();
    huge.read(4 << 30, &mut sum).unwrap();
    assert_eq!(sum[..], crate::models::bytes(&SUM));
}

#[test]
fn misaligned_or_mistyped_data_is_refused() {
    let (shared, mut execution) = (pool(&[0.0; 8]), ready());
    let text = r#"input "b": its address must be a multiple of 4, but is 2 past one"#;
    refused(execution.bind_input("b", Argument::region(&shared, 2, 24).shape(&[2, 3])), Status::MISALIGNED, text);
    refused(execution.bind_input("b", nowhere(66, 24).shape(&[2, 3])), Status::MISALIGNED, text);
    let text = r#"input "b": expected type f32, but got i32"#;
    refused(execution.bind_input("b", Argument::slice(&[0i32; 6]).shape(&[2, 3])), Status::TYPE_ERROR, text);
    let text = r#"output "sum": it is written, but its slice is not mutable"#;
    refused(execution.bind_output("sum", Argument::slice(&SUM)), Status::READ_ONLY, text);
}

#[test]
fn an_output_overlaps_nothing_but_a_permitted_alias() {
    let (shared, mut execution) = (pool(&[A, [0.0; 6], B].concat()), ready());
    let region = |offset, length| Argument::region(&shared, offset, length);
    execution.bind_input("a", region(0, 24).shape(&[2, 3])).unwrap();
    execution.bind_input("b", region(0, 24).shape(&[2, 3])).unwrap();
    execution.bind_input("b", region(48, 24).shape(&[2, 3])).unwrap();
    let text = r#"output "sum": its 24 bytes overlap the 24 bytes of input "a", which start 20 bytes before them"#;
    refused(execution.bind_output("sum", region(20, 24)), Status::OVERLAP, text);
    // SAFETY: the bytes are in the pool.
    let same_by_pointer = unsafe { Argument::pointer(shared.as_ptr().add(20), 24) };
    refused(execution.bind_output("sum", same_by_pointer), Status::OVERLAP, text);
    let text = r#"output "joined": its 48 bytes overlap the 24 bytes of input "b", which start 44 bytes after them"#;
    refused(execution.bind_output("joined", region(4, 48)), Status::OVERLAP, text);

    execution.bind_output("joined", region(0, 48)).unwrap();
    let text =
        r#"output "dot": its 12 bytes overlap the 48 bytes of output "joined", which start 36 bytes before them"#;
    refused(execution.bind_output("dot", region(36, 12)), Status::OVERLAP, text);
    let text = r#"input "b": its 24 bytes overlap the 48 bytes of output "joined", which start 24 bytes before them"#;
    refused(execution.bind_input("b", region(24, 24).shape(&[2, 3])), Status::OVERLAP, text);
    execution.bind_input("a", region(0, 24).shape(&[2, 3])).unwrap();
    execution.run().unwrap();
    assert_eq!(contents(&shared), [A, B, B].concat());
}

#[test]
fn every_argument_is_bound_before_a_run() {
    let mut execution = pair();
    execution.bind_input("a", Argument::slice(&A).shape(&[2, 3])).unwrap();
    refused(execution.run(), Status::UNBOUND, r#"input "b": it is not bound"#);
    refused(execution.output_shape(0), Status::UNBOUND, r#"input "b": it is not bound"#);
    execution.bind_input("b", Argument::slice(&B).shape(&[2, 3])).unwrap();
    refused(execution.run(), Status::UNBOUND, r#"output "sum": it is not bound"#);

    let mut execution = ready();
    execution.run().unwrap();
    refused(execution.recycle().run(), Status::UNBOUND, r#"input "a": it is not bound"#);
}

#[test]
fn dimensions_contradict_neither_the_model_nor_each_other() {
    let (room, mut execution) = (pool(&[0.0; 9]), ready());
    let mut check = |argument, why: &str| {
        refused(execution.bind_input("b", argument), Status::WRONG_SHAPE, &format!(r#"input "b": {why}"#));
    };
    let b = || Argument::slice(&B);
    check(b(), "its shape [n, 3] is dynamic, so the binding must give it");
    check(b().shape(&[6]), "expected rank 2, with shape [n, 3], but got rank 1");
    check(b().shape(&[3, 2]), "expected shape [n, 3], but got [3, 2]");
    check(Argument::slice(&B[..3]).shape(&[1, 3]), r#"its shape makes n 1, but input "a" makes it 2"#);
    check(b().shape(&[1 << 62, 3]), "shape [4611686018427387904, 3] is too large");
    check(b().shape(&[2, 3]).strides(&[1]), "expected 2 strides, but got 1");
    check(b().shape(&[2, 3]).strides(&[isize::MIN, 1]), "strides [-9223372036854775808, 1] reach too far");

    let text = r#"output "sum": its shape makes n 3, but input "a" makes it 2"#;
    refused(execution.bind_output("sum", Argument::region(&room, 0, 0).shape(&[3, 3])), Status::WRONG_SHAPE, text);
    execution.bind_output("joined", Argument::region(&room, 0, 0).shape(&[3, 3])).unwrap();
    refused(execution.run(), Status::WRONG_SHAPE, r#"output "joined": expected shape [4, 3], but got [3, 3]"#);
    assert_eq!(execution.output_shape("joined").unwrap(), [4, 3]);
}

#[test]
fn after_a_run_the_arguments_can_change_size_one_by_one() {
    let (sum, mut execution) = (pool(&[0.0; 6]), ready());
    execution.bind_output("sum", Argument::region(&sum, 0, 0)).unwrap();
    execution.run().unwrap();
    execution.bind_input("a", Argument::slice(&A[3..]).shape(&[1, 3])).unwrap();
    refused(execution.run(), Status::WRONG_SHAPE, r#"input "b": its shape makes n 2, but input "a" makes it 1"#);
    execution.bind_input("b", Argument::slice(&B[..3]).shape(&[1, 3])).unwrap();
    execution.run().unwrap();
    assert_eq!(execution.output_shape("sum").unwrap(), [1, 3]);
    assert_eq!(contents(&sum), [14.0, 25.0, 36.0, 44.0, 55.0, 66.0]);
}

#[test]
fn an_empty_tensor_is_a_value_whatever_the_pointer_or_offset() {
    let shared = pool(&[7.0; 3]);
    let region = |offset| Argument::region(&shared, offset, 0);
    for empty in [nowhere(0, 0), nowhere(3, 0), region(0), region(u64::MAX), Argument::slice::<f32>(&[])] {
        let (mut execution, mut dot) = (pair(), [1f32; 3]);
        execution.bind_input("a", empty.shape(&[0, 3])).unwrap();
        execution.bind_input("b", region(0).shape(&[0, 3])).unwrap();
        execution.bind_output("sum", region(0).shape(&[0, 3])).unwrap();
        execution.bind_output("joined", Argument::slice_mut::<f32>(&mut [])).unwrap();
        execution.bind_output("dot", Argument::slice_mut(&mut dot)).unwrap();
        execution.run().unwrap();
        assert_eq!(execution.output_shape("joined").unwrap(), [0, 3]);
        assert_eq!((dot, contents(&shared)), ([0.0; 3], vec![7.0; 3]));
    }
}

#[test]
fn strides_may_transpose_reverse_broadcast_and_skip() {
    let (sum, mut execution) = (pool(&[0.0; 7]), ready());
    execution.bind_input("a", Argument::slice(&A).shape(&[2, 3]).strides(&[1, -2])).unwrap();
    execution.bind_input("b", Argument::slice(&B[..3]).shape(&[2, 3]).strides(&[0, 1])).unwrap();
    let mut bind = |strides| execution.bind_output("sum", Argument::region(&sum, 0, 0).shape(&[2, 3]).strides(strides));
    let text = r#"output "sum": strides [2, 1] let the elements of [2, 3] overlap each other"#;
    refused(bind(&[2, 1]), Status::OVERLAP, text);
    let text = r#"output "sum": f32[2, 3] with strides [5, 1] takes 32 bytes, but the length is 28"#;
    refused(bind(&[5, 1]), Status::WRONG_LENGTH, text);
    bind(&[4, 1]).unwrap();
    let text = r#"output "sum": strides need the dimensions too"#;
    refused(execution.bind_output("sum", Argument::region(&sum, 0, 0).strides(&[4, 1])), Status::WRONG_SHAPE, text);
    execution.run().unwrap();
    assert_eq!(contents(&sum), [15.0, 23.0, 31.0, 0.0, 16.0, 24.0, 32.0]);
}

#[test]
fn a_refused_binding_leaves_the_execution_as_it_was() {
    let (sum, mut execution) = (pool(&[0.0; 6]), ready());
    execution.bind_output("sum", Argument::region(&sum, 0, 0)).unwrap();
    let before = format!("{execution:?}");
    execution.bind_input("a", Argument::region(&sum, 0, 0).shape(&[2, 3]).strides(&[1, 2])).unwrap_err();
    execution.bind_input("b", Argument::slice(&A[..3]).shape(&[1, 3])).unwrap_err();
    execution.bind_output("sum", nowhere(1, 24)).unwrap_err();
    assert_eq!(format!("{execution:?}"), before);
    execution.run().unwrap();
    assert_eq!(contents(&sum), SUM);
}

#[test]
fn shapes_are_known_before_a_run_without_touching_data() {
    let (untouchable, mut execution) = (1 << 40, pair());
    execution.bind_input("a", nowhere(64, 12 * untouchable as u64).shape(&[untouchable, 3])).unwrap();
    execution.bind_input("b", nowhere(64, 12).shape(&[untouchable, 3]).strides(&[0, 1])).unwrap();
    assert_eq!(execution.output_shape("joined").unwrap(), [2 * untouchable, 3]);
    assert_eq!(execution.output_shape("dot").unwrap(), [1, 3]);
}

#[test]
fn too_small_a_buffer_reports_the_shape_and_is_not_overrun() {
    let (room, mut execution) = (pool(&[-1.0; 12]), ready());
    execution.bind_output("sum", Argument::region(&room, 0, 20)).unwrap();
    let text = r#"output "sum": insufficient size: shape [2, 3] takes 24 bytes, but got 20"#;
    refused(execution.run(), Status::INSUFFICIENT_OUTPUT, text);
    assert_eq!(contents(&room), [-1.0; 12]);
    assert_eq!(execution.output_shape("sum").unwrap(), [2, 3]);
    assert_eq!(execution.output_shape("joined").unwrap(), [4, 3]);

    execution.bind_output("sum", Argument::region(&room, 0, 0)).unwrap();
    execution.run().unwrap();
    assert_eq!(contents(&room), [SUM, [-1.0; 6]].concat());
}

#[test]
fn no_sequence_of_bindings_makes_a_run_touch_other_memory() {
    crate::guarded::bind_and_run_at_random(pair(), true);
}
