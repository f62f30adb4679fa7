//! Owned and borrowed tensors, and DLPack.

use crate::{
    Drops,
    c_boundary::{Foreign, through_c},
    failure,
};
use wootz_ffi::*;

/// A view of `base`, starting `offset` bytes in.
fn strided(base: &Tensor, dtype: DType, offset: u64, shape: &[i64], strides: &[i64]) -> Tensor {
    let mut raw = DLTensor::contiguous(base.view().data(), dtype, shape.len() as i32, shape.as_ptr().cast_mut());
    (raw.strides, raw.byte_offset) = (strides.as_ptr().cast_mut(), offset);
    // SAFETY: every test stays inside `base`.
    unsafe { Tensor::from_raw(&raw, false, base.clone()) }.unwrap()
}

#[test]
fn any_strides_are_read_in_row_major_order() {
    let base = Tensor::from_vec((0..12).collect::<Vec<i32>>(), &[12]).unwrap();
    let check = |first: u64, shape: &[i64], strides: &[i64], contiguous: bool, expected: &[i32]| {
        let tensor = strided(&base, DType::I32, first * 4, shape, strides);
        assert_eq!((&*tensor.to_vec::<i32>().unwrap(), tensor.view().is_contiguous()), (expected, contiguous));
        let bytes: Vec<u8> = expected.iter().flat_map(|element| element.to_ne_bytes()).collect();
        assert_eq!(tensor.view().to_bytes().unwrap(), bytes);
        let last: Vec<i64> = shape.iter().map(|size| size - 1).collect();
        assert_eq!(tensor.view().get(&last).ok(), expected.last().copied());
    };
    check(0, &[3, 2], &[1, 3], false, &[0, 3, 1, 4, 2, 5]);
    check(11, &[2, 2, 2], &[-6, -3, -1], false, &[11, 10, 8, 7, 5, 4, 2, 1]);
    check(4, &[2, 2], &[0, 1], false, &[4, 5, 4, 5]);
    check(2, &[2, 1, 2], &[2, i64::MAX, 1], true, &[2, 3, 4, 5]);
    check(7, &[], &[], true, &[7]);
    check(0, &[i64::MAX, 0], &[9, 9], true, &[]);
}

#[test]
fn writes_land_in_place_even_when_unaligned() {
    let base = Tensor::zeros(DType::U8, &[8]).unwrap();
    assert_eq!(base.view().data().addr() % 64, 0);
    let odd = strided(&base, DType::U16, 1, &[2], &[2]);
    odd.view().copy_from(&[0x0101u16, 0x0202]).unwrap();
    assert_eq!(base.to_vec::<u8>().unwrap(), [0, 1, 1, 0, 0, 2, 2, 0]);
    assert_eq!(odd.to_vec::<u16>().unwrap(), [0x0101, 0x0202]);
    assert!(strided(&base, DType::Bool, 5, &[], &[]).view().get::<bool>(&[]).unwrap());

    let mut elements = [0.0f32; 6];
    let mark = through_c(&Function::new(|out: TensorView| out.set(&[1, 0], 2.5f32)));
    call_packed!(mark, BorrowedTensor::new_mut(&mut elements, &[2, 3]).unwrap()).unwrap();
    assert_eq!(elements, [0.0, 0.0, 0.0, 2.5, 0.0, 0.0]);
}

#[test]
fn misuse_is_refused() {
    let tensor = Tensor::from_vec(vec![1.0f32; 6], &[2, 3]).unwrap();
    let (view, lent) = (tensor.view(), BorrowedTensor::new(&[1u8], &[1]).unwrap());
    let on_gpu = Foreign::new(70, DLTensor { device: DLDevice { device_type: 2, device_id: 0 }, ..*view.as_raw() });
    let failures = [
        failure(view.get::<f64>(&[0, 0])),
        failure(view.get::<f32>(&[0, 3])),
        failure(view.get::<f32>(&[0])),
        failure(view.copy_from(&[0.0f32; 5])),
        failure(on_gpu.value().get::<Tensor>().unwrap().to_vec::<f32>()),
        failure(call_packed!(Function::new(|out: TensorView| out.set(&[0], 2u8)), lent)),
        failure(call_packed!(Function::new(|_: Tensor| ()), lent)),
        failure(call_packed!(Function::new(|_: Value| ()), lent)),
        failure(Tensor::from_vec(vec![0u16; 5], &[2, 3])),
        failure(Tensor::zeros(DType::U8, &[-1, 0])),
        failure(Tensor::zeros(DType::F64, &[1 << 31, 1 << 31])),
        failure(Tensor::zeros(DType::U8, &[1 << 62])),
    ];
    let expected = [
        "TypeError: expected a tensor of f64, but it is f32[2, 3]",
        "IndexError: the index [0, 3] is outside f32[2, 3]",
        "IndexError: the index [0] is outside f32[2, 3]",
        "ValueError: f32[2, 3] has 6 elements, but 5 were given",
        "ValueError: expected a tensor on the CPU, but its device type is 2",
        "ValueError: the tensor u8[1] is read-only",
        "TypeError: argument 0: expected Tensor, but it is a borrowed tensor",
        "ValueError: argument 0: expected any, but it is a borrowed tensor, which cannot be kept after the call",
        "ValueError: u16[2, 3] needs 12 bytes, but 10 were given",
        "ValueError: the shape [-1, 0] has a negative dimension",
        "ValueError: the shape [2147483648, 2147483648] has too many elements",
        "MemoryError: cannot allocate 4611686018427387904 bytes for a tensor",
    ];
    assert_eq!(failures, expected);
}

struct Owner([u8; 4], #[expect(dead_code)] Drops);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[test]
fn dlpack_shares_memory_and_keeps_it_read_only() {
    let drops = Drops::default();
    let original = Tensor::from_bytes(Owner([1, 2, 3, 4], drops.clone()), DType::U8, &[2, 2]).unwrap();
    assert_eq!(original.to_dlpack_unversioned().unwrap_err().kind(), "BufferError");
    let (address, managed) = (original.view().data(), original.to_dlpack());
    drop(original);
    // SAFETY: it was just exported.
    let imported = unsafe { Tensor::from_dlpack(managed) }.unwrap();
    assert_eq!((imported.view().data(), imported.view().is_read_only(), drops.count()), (address, true, 0));
    assert_eq!((&*imported.view().strides(), imported.to_vec::<u8>().unwrap()), (&[2, 1][..], vec![1, 2, 3, 4]));

    let mut from_the_future = imported.to_dlpack();
    drop(imported);
    // SAFETY: as above.
    let refused = unsafe {
        from_the_future.as_mut().version = [2, 0];
        Tensor::from_dlpack(from_the_future)
    };
    assert_eq!((&*failure(refused), drops.count()), ("BufferError: expected DLPack 1.x, but got 2.0", 1));
}

#[test]
fn unversioned_dlpack_shares_writes() {
    let original = Tensor::from_vec(vec![1i64], &[]).unwrap();
    // SAFETY: it was just exported.
    let imported = unsafe { Tensor::from_dlpack_unversioned(original.to_dlpack_unversioned().unwrap()) }.unwrap();
    imported.view().set(&[], 5i64).unwrap();
    assert_eq!(original.to_vec::<i64>().unwrap(), [5]);
}
