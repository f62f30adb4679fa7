//! `__tvm_ffi_main`: both call forms, every refusal, strides and overlap.

use crate::models::{FACTORS, Model, Rows, strided, tensor};
use std::{ptr, slice, sync::atomic::Ordering};
use wootz_abi::{ArrayObject, DLDataType, DLDevice, DLTensor, DType, ObjectHeader, TensorObject, Value};

/// The shape, strides and elements of a tensor object.
fn contents<T: Copy>(value: Value) -> (Vec<i64>, Vec<i64>, Vec<T>) {
    assert_eq!(value.type_index, Value::TENSOR);
    // SAFETY: the value is a live tensor object whose elements are `T`.
    unsafe {
        let object = value.pointer::<TensorObject>();
        assert_eq!(object.cast::<[u8; 16]>().sub(1).read(), [0; 16]);
        let DLTensor { data, ndim, shape, strides, dtype, .. } = (*object).tensor;
        assert!(data.addr().is_multiple_of(64) && usize::from(dtype.bits) == 8 * size_of::<T>());
        let [shape, strides] = [shape, strides].map(|start| slice::from_raw_parts(start, ndim as usize).to_vec());
        let elements = slice::from_raw_parts(data.cast(), shape.iter().product::<i64>() as usize).to_vec();
        (shape, strides, elements)
    }
}

fn two_items(value: Value) -> [Value; 2] {
    assert_eq!(value.type_index, Value::ARRAY);
    // SAFETY: the value is a live array object.
    unsafe {
        let array = &*value.pointer::<ArrayObject>();
        slice::from_raw_parts(array.items, array.size as usize).try_into().unwrap()
    }
}

fn delete(value: Value) {
    let object = value.pointer::<ObjectHeader>();
    // SAFETY: the test holds the only reference.
    unsafe { (*object).deleter.unwrap()(object, ObjectHeader::DESTROY | ObjectHeader::FREE) }
}

#[test]
fn outputs_that_follow_are_written_in_place() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    assert_eq!(library.call(&rows.tensors()).unwrap().type_index, Value::NONE);
    assert_eq!((rows.y, rows.twice), (Rows::Y, Rows::TWICE));
    assert_eq!(library.last_error(), "");
}

#[test]
fn results_are_objects_that_outlive_the_handle_and_go_back_in() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let tensors = rows.tensors();
    let array = library.call(&tensors[..2]).unwrap();
    let [y, twice] = two_items(array);
    assert_eq!(contents(twice), (vec![4], vec![1], Rows::TWICE.into()));
    let again = library.call_values(&[y, Value::from_pointer(Value::DLTENSOR_POINTER, &tensors[1])]).unwrap();
    drop(library);
    assert_eq!(contents::<f32>(two_items(again)[0]).2, [100.0, 200.0, 300.0, 16.0, 20.0, 24.0]);
    delete(again);

    // SAFETY: `y` is live, and the added reference keeps it so.
    let counts = unsafe { &(*y.pointer::<ObjectHeader>()).counts };
    counts.fetch_add(ObjectHeader::STRONG, Ordering::Relaxed);
    delete(array);
    assert_eq!(counts.load(Ordering::Relaxed), ObjectHeader::STRONG | ObjectHeader::WEAK);
    assert_eq!(contents(y), (vec![2, 3], vec![3, 1], Rows::Y.into()));
    delete(y);
}

#[test]
fn one_output_is_returned_as_a_tensor() {
    let mut plan = [0i64; 6];
    let result = Model::probe().load().call(&[tensor(DType::I64, &raw mut plan, &[6])]).unwrap();
    assert_eq!(contents::<usize>(result).2[3], plan.as_ptr().addr());
    delete(result);
}

#[test]
fn empty_tensors_need_no_data() {
    let library = Model::scale(FACTORS).load();
    let [x, ids] =
        [tensor(DType::F32, ptr::null_mut::<u8>(), &[0, 3]), tensor(DType::I64, ptr::null_mut::<u8>(), &[0])];
    library.call(&[x, ids, x, ids]).unwrap();
    let array = library.call(&[x, ids]).unwrap();
    assert_eq!(contents::<f32>(two_items(array)[0]), (vec![0, 3], vec![3, 1], vec![]));
    delete(array);
}

#[test]
fn each_wrong_tensor_is_refused_by_name_before_anything_is_written() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let good @ [x, ids, y, twice] = rows.tensors();
    let shaped = |like: DLTensor, shape: &'static [i64]| tensor(like.dtype.to_dtype().unwrap(), like.data, shape);
    let cuda = DLDevice { device_type: 2, device_id: 0 };
    let vector = DLDataType { lanes: 4, ..x.dtype };
    let cases = [
        (0, DLTensor { dtype: DType::F64.into(), ..x }, r#"input "x": expected type f32, but got f64"#),
        (
            0,
            DLTensor { dtype: vector, ..x },
            r#"input "x": expected type f32, but got (DLPack code 2, bits 32, lanes 4)"#,
        ),
        (
            1,
            DLTensor { device: cuda, ..ids },
            r#"input "ids": expected a tensor on the CPU, but got DLPack device type 2"#,
        ),
        (0, shaped(x, &[6]), r#"input "x": expected rank 2, with shape [n, 3], but got rank 1"#),
        (0, DLTensor { ndim: -2, ..x }, r#"input "x": expected rank 2, with shape [n, 3], but got rank -2"#),
        (0, shaped(x, &[2, 2]), r#"input "x": expected shape [n, 3], but got [2, 2]"#),
        (0, shaped(x, &[-1, 3]), r#"input "x": shape [-1, 3] has a negative dimension"#),
        (0, shaped(x, &[1 << 62, 3]), r#"input "x": shape [4611686018427387904, 3] is too large"#),
        (1, shaped(ids, &[1]), r#"input "ids": expected shape [n], where input "x" makes n 2, but got [1]"#),
        (0, DLTensor { shape: ptr::null_mut(), ..x }, r#"input "x": the shape is null"#),
        (1, DLTensor { data: ptr::null_mut(), ..ids }, r#"input "ids": the data is null"#),
        (1, DLTensor { byte_offset: 4, ..ids }, r#"input "ids": the data is not aligned to its 8-byte elements"#),
        (1, strided(ids, &[i64::MAX], 0), r#"input "ids": the offset and strides reach outside the address space"#),
        (1, strided(ids, &[1], u64::MAX - 7), r#"input "ids": the offset and strides reach outside the address space"#),
        (2, DLTensor { dtype: DType::I32.into(), ..y }, r#"output "y": expected type f32, but got i32"#),
        (2, shaped(y, &[1, 3]), r#"output "y": expected shape [n, 3], where input "x" makes n 2, but got [1, 3]"#),
        (3, shaped(twice, &[3]), r#"output "twice": expected shape [4], but got [3]"#),
        (2, strided(y, &[0, 1], 0), r#"output "y": the strides let elements overlap each other"#),
        (2, DLTensor { data: twice.data, ..y }, r#"output "twice": its memory overlaps that of output "y""#),
    ];
    for (index, bad, message) in cases {
        let mut tensors = good;
        tensors[index] = bad;
        assert_eq!(library.call(&tensors).unwrap_err(), message);
    }
    assert_eq!((rows.y, rows.twice), ([-1.0; 6], [-1; 4]));
}

#[test]
fn wrong_counts_and_kinds_are_refused() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let tensors = rows.tensors();
    let expected = "expected 2 inputs, optionally followed by 2 outputs, but got 3 arguments; \
                    the inputs are [\"x\", \"ids\"] and the outputs are [\"y\", \"twice\"]";
    assert_eq!(library.call(&tensors[..3]).unwrap_err(), expected);
    let [x, ids] = [0, 1].map(|index| Value::from_pointer(Value::DLTENSOR_POINTER, &tensors[index]));
    let integer = Value { type_index: 1, small_length: 0, payload: 5 };
    assert_eq!(
        library.call_values(&[x, integer]).unwrap_err(),
        r#"input "ids": expected a tensor, but got an integer"#
    );
    assert_eq!(library.call_values(&[Value { payload: 0, ..x }, ids]).unwrap_err(), r#"input "x": the tensor is null"#);
    let values = [x, ids];
    for (arguments, count, start) in [
        (ptr::null(), 2, "the array of"),
        (values.as_ptr(), -1, "expected 2"),
        (values.as_ptr(), 2, "the result is null"),
    ] {
        // SAFETY: the library checks for null pointers and negative counts.
        assert_eq!(unsafe { (library.main)(ptr::null_mut(), arguments, count, ptr::null_mut()) }, -1);
        assert!(library.last_error().starts_with(start), "{}", library.last_error());
    }
}

#[test]
fn generated_code_reports_its_message_to_the_calling_thread_only() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    rows.ids[1] = -1_000_000;
    for count in [2, 4] {
        assert_eq!(
            library.call(&rows.tensors()[..count]).unwrap_err(),
            r#"input "ids": index -1000000 is not below 2"#
        );
    }
    std::thread::scope(|scope| scope.spawn(|| assert_eq!(library.last_error(), "")).join().unwrap());
}

#[test]
fn inputs_may_be_transposed_reversed_broadcast_or_offset() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [x, ids, y, twice] = rows.tensors();
    for (view, expected) in [
        (strided(x, &[1, 2], 0), [10.0, 30.0, 50.0, 4.0, 8.0, 12.0]),
        (strided(x, &[-3, 1], 12), [40.0, 50.0, 60.0, 2.0, 4.0, 6.0]),
        (strided(x, &[-3, -1], 20), [60.0, 50.0, 40.0, 6.0, 4.0, 2.0]),
        (strided(x, &[0, 1], 4), [20.0, 30.0, 40.0, 4.0, 6.0, 8.0]),
    ] {
        library.call(&[view, ids, y, twice]).unwrap();
        assert_eq!(rows.y, expected);
    }
}

#[test]
fn outputs_may_interleave_in_one_buffer() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [x, ids, ..] = rows.tensors();
    let mut records = [[u64::MAX; 2]; 6];
    let y = strided(tensor(DType::F32, &raw mut records, &[2, 3]), &[12, 4], 0);
    let twice = strided(tensor(DType::I64, &raw mut records, &[4]), &[2], 8);
    library.call(&[x, ids, y, twice]).unwrap();
    assert_eq!(records.map(|record| record[0]), Rows::Y.map(|value| u64::MAX << 32 | u64::from(value.to_bits())));
    assert_eq!(records.map(|record| record[1] as i64), [1, 0, 1, 0, -1, -1]);
    let clash = library.call(&[x, ids, y, DLTensor { byte_offset: 16, ..twice }]);
    assert_eq!(clash.unwrap_err(), r#"output "twice": its memory overlaps that of output "y""#);
}

#[test]
fn an_output_may_overlap_an_input() {
    let (library, mut rows) = (Model::scale(FACTORS).load(), Rows::new());
    let [_, ids, _, twice] = rows.tensors();
    let mut shared = [0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let y = tensor(DType::F32, &raw mut shared, &[2, 3]);
    library.call(&[DLTensor { byte_offset: 4, ..y }, ids, y, twice]).unwrap();
    assert_eq!((&shared[..6], shared[6]), (&Rows::Y[..], 6.0));
}
