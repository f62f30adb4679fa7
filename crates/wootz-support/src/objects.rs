//! Makes the tvm-ffi objects that a call returns.
//!
//! Each is one allocation: 16 zero bytes, which tvm-ffi reserves, then the object, then what it points to.

use crate::sys;
use core::{
    ptr,
    sync::atomic::{
        AtomicBool,
        Ordering::{AcqRel, Relaxed},
    },
};
use wootz_abi::{ALIGNMENT, ArrayObject, DLTensor, DType, ObjectHeader, TensorObject, Value};

const PREFIX_BYTES: usize = 16;

/// Allocates `bytes` for an object and what follows it, or returns `None`.
fn allocate<T>(bytes: usize) -> Option<*mut T> {
    let start = ptr::NonNull::new(sys::allocate_aligned(bytes.checked_add(PREFIX_BYTES)?))?.as_ptr();
    // SAFETY: the allocation starts with the prefix.
    unsafe {
        start.write_bytes(0, PREFIX_BYTES);
        Some(start.add(PREFIX_BYTES).cast())
    }
}

/// A tensor with `bytes` of aligned data, and room for its shape and strides, which are not yet set.
pub fn new_tensor(dtype: DType, rank: usize, bytes: usize) -> Option<*mut TensorObject> {
    let header_bytes = PREFIX_BYTES + size_of::<TensorObject>() + 2 * rank * size_of::<i64>();
    let data_offset = header_bytes.next_multiple_of(ALIGNMENT) - PREFIX_BYTES;
    let object = allocate::<TensorObject>(data_offset.checked_add(bytes)?)?;
    // SAFETY: the shape, strides and data follow the object inside its allocation.
    unsafe {
        let shape = object.add(1).cast::<i64>();
        let tensor = DLTensor::contiguous(object.byte_add(data_offset).cast(), dtype, rank as i32, shape);
        let header = ObjectHeader::new(Value::TENSOR, delete_tensor);
        object.write(TensorObject { header, tensor: DLTensor { strides: shape.add(rank), ..tensor } });
    }
    Some(object)
}

/// Sets a new tensor's shape, and the row-major strides that tvm-ffi expects to find.
///
/// # Safety
/// `object` is from [`new_tensor`], and `shape` has its rank and a size that does not overflow.
pub unsafe fn set_shape(object: *mut TensorObject, shape: &[i64]) {
    let mut stride = 1;
    for (axis, &size) in shape.iter().enumerate().rev() {
        // SAFETY: both arrays have the tensor's rank.
        unsafe {
            (*object).tensor.shape.add(axis).write(size);
            (*object).tensor.strides.add(axis).write(stride);
        }
        stride *= size.max(1);
    }
}

/// An array that takes over the references in `values`.
pub fn new_array(values: &[Value]) -> Option<*mut ArrayObject> {
    let object = allocate::<ArrayObject>(size_of::<ArrayObject>() + size_of_val(values))?;
    // SAFETY: the items follow the object inside its allocation.
    unsafe {
        let (items, size) = (object.add(1).cast::<Value>(), values.len() as i64);
        items.copy_from_nonoverlapping(values.as_ptr(), values.len());
        let header = ObjectHeader::new(Value::ARRAY, delete_array);
        object.write(ArrayObject { header, items, size, capacity: size, items_deleter: None });
    }
    Some(object)
}

/// Gives up one strong reference, if the value is an object.
///
/// # Safety
/// The caller owns that reference.
pub unsafe fn release(value: Value) {
    if value.type_index < Value::FIRST_OBJECT {
        return;
    }
    let object = value.pointer::<ObjectHeader>();
    // SAFETY: the object lives until the weak reference that its strong ones share is given up.
    unsafe {
        let deleter = (*object).deleter;
        let delete = |flags| deleter.map(|deleter| deleter(object, flags));
        if (*object).counts.fetch_sub(ObjectHeader::STRONG, AcqRel) as u32 == 1 {
            delete(ObjectHeader::DESTROY);
            if (*object).counts.fetch_sub(ObjectHeader::WEAK, AcqRel) == ObjectHeader::WEAK {
                delete(ObjectHeader::FREE);
            }
        }
    }
}

unsafe extern "C" fn delete_tensor(object: *mut ObjectHeader, flags: i32) {
    if flags & ObjectHeader::FREE != 0 {
        // SAFETY: `allocate` made the object, and its last reference is gone.
        unsafe { sys::free(object.byte_sub(PREFIX_BYTES).cast()) };
    }
}

unsafe extern "C" fn delete_array(object: *mut ObjectHeader, flags: i32) {
    // SAFETY: `new_array` made the object, which owns its items. Its memory is freed as a tensor's is.
    unsafe {
        if flags & ObjectHeader::DESTROY != 0 {
            let array = object.cast::<ArrayObject>();
            (0..(*array).size as usize).for_each(|index| release((*array).items.add(index).read()));
        }
        delete_tensor(object, flags);
    }
}

/// Keeps the library mapped from now on, since an object's deleter may be called after `dlclose`.
pub fn pin_library() {
    static PINNED: AtomicBool = AtomicBool::new(false);
    if PINNED.load(Relaxed) {
        return;
    }
    let mut info = [ptr::null(); 4];
    // SAFETY: `dladdr` fills in the name under which this library is loaded, and `RTLD_NOLOAD` loads nothing.
    unsafe {
        if sys::dladdr(PINNED.as_ptr().cast(), &mut info) != 0 {
            sys::dlopen(info[0], sys::RTLD_LAZY | sys::RTLD_NOLOAD | sys::RTLD_NODELETE);
        }
    }
    PINNED.store(true, Relaxed);
}
