//! Reads the element types of numpy arrays, and makes arrays, through numpy's C interface.

use std::{ffi::c_int, ptr};

use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods,
    npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES::*, NpyTypes},
};
use pyo3::{intern, prelude::*};
use wootz::DType;

/// Indexed by numpy's type number, up to `NPY_DOUBLE`. C's `long` has 64 bits wherever wootz runs.
const NUMBERED: [DType; 13] = {
    use DType::*;
    [Bool, I8, U8, I16, U16, I32, U32, I64, U64, I64, U64, F32, F64]
};

/// The types that the `ml_dtypes` package adds, with their names there.
const EXTENDED: [(DType, &str); 6] = [
    (DType::BF16, "bfloat16"),
    (DType::F8E4M3FN, "float8_e4m3fn"),
    (DType::F8E4M3FNUZ, "float8_e4m3fnuz"),
    (DType::F8E5M2, "float8_e5m2"),
    (DType::F8E5M2FNUZ, "float8_e5m2fnuz"),
    (DType::F8E8M0, "float8_e8m0fnu"),
];

/// The same type, if wootz has it.
#[inline]
pub fn element_type(descr: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    if descr.is_native_byteorder() == Some(false) {
        return None;
    }
    match descr.num() {
        number if number == NPY_HALF as c_int => Some(DType::F16),
        number if number >= NPY_USERDEF as c_int => {
            let name = descr.typeobj().name().ok()?;
            let row = EXTENDED.iter().find(|(dtype, known)| name == *known && descr.itemsize() == dtype.size());
            row.map(|row| row.0)
        }
        number => NUMBERED.get(number as usize).copied(),
    }
}

/// numpy's form of `dtype`. bfloat16 and the 8-bit floats come from the `ml_dtypes` package.
pub fn descr(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let number = match NUMBERED.iter().position(|&numbered| numbered == dtype) {
        Some(number) => number as c_int,
        // A weight of fewer than 8 bits is shown as the bytes that hold it.
        None if dtype.bits() < 8 => (if dtype.is_signed() { NPY_BYTE } else { NPY_UBYTE }) as c_int,
        None if dtype == DType::F16 => NPY_HALF as c_int,
        None => return PyArrayDescr::new(py, py.import(intern!(py, "ml_dtypes"))?.getattr(type_name(dtype))?),
    };
    // SAFETY: the function returns a new reference to a descriptor, or null with an exception set.
    unsafe {
        let descr = PY_ARRAY_API.PyArray_DescrFromType(py, number);
        Ok(Bound::from_owned_ptr_or_err(py, descr.cast())?.cast_into_unchecked())
    }
}

/// numpy's name for `dtype`.
pub fn type_name(dtype: DType) -> String {
    if let Some(&(_, name)) = EXTENDED.iter().find(|row| row.0 == dtype) {
        return name.into();
    }
    let bits = dtype.bits();
    match dtype {
        DType::Bool => "bool".into(),
        _ if dtype.is_float() => format!("float{bits}"),
        _ if dtype.is_signed() => format!("int{bits}"),
        _ => format!("uint{bits}"),
    }
}

/// A row-major array that owns a copy of the `bytes` at `data`.
///
/// # Safety
/// `bytes` is the size of such an array, and unless it is 0 that many can be read at `data`.
#[inline]
pub unsafe fn copied<'py>(
    descr: Bound<'py, PyArrayDescr>,
    shape: &[i64],
    data: *const u8,
    bytes: usize,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: numpy allocates `bytes` for the array, and the caller vouches for `data`.
    unsafe {
        let array = new_array(descr, shape, &[], ptr::null_mut(), 0)?;
        if bytes > 0 {
            (*array.as_ptr().cast::<npyffi::PyArrayObject>()).fields.data.copy_from_nonoverlapping(data.cast(), bytes);
        }
        Ok(array)
    }
}

/// An array over the memory at `data`, which keeps `owner` alive. It is row-major if `byte_strides` is empty.
///
/// # Safety
/// Every element is valid while `owner` lives, and may be written if `is_writable`.
pub unsafe fn viewing<'py>(
    descr: Bound<'py, PyArrayDescr>,
    (shape, byte_strides): (&[i64], &[i64]),
    (data, is_writable): (*mut u8, bool),
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    // SAFETY: the caller vouches for the memory. numpy takes the reference to `owner` even when it fails.
    unsafe {
        let array = new_array(descr, shape, byte_strides, data, if is_writable { NPY_ARRAY_WRITEABLE } else { 0 })?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// # Safety
/// `data` is null, or is as for [`viewing`]. `byte_strides` is empty or as long as `shape`.
#[inline]
unsafe fn new_array<'py>(
    descr: Bound<'py, PyArrayDescr>,
    shape: &[i64],
    byte_strides: &[i64],
    data: *mut u8,
    flags: c_int,
) -> PyResult<Bound<'py, PyAny>> {
    let py = descr.py();
    let strides = if byte_strides.is_empty() { ptr::null_mut() } else { byte_strides.as_ptr().cast_mut().cast() };
    let (rank, shape) = (shape.len() as c_int, shape.as_ptr().cast_mut().cast());
    // SAFETY: numpy copies the shape and the strides, takes the descriptor, and returns a new reference or null.
    unsafe {
        let (class, descr) = (npyffi::get_type_object(py, NpyTypes::PyArray_Type), descr.into_dtype_ptr());
        let (data, parent) = (data.cast(), ptr::null_mut());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, descr, rank, shape, strides, data, flags, parent);
        Bound::from_owned_ptr_or_err(py, array)
    }
}

/// Whether `value` is a scalar such as `numpy.float32(1)`.
pub fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both pointers are to live objects.
    unsafe {
        let class = npyffi::get_type_object(value.py(), NpyTypes::PyGenericArrType_Type);
        pyo3::ffi::PyObject_TypeCheck(value.as_ptr(), class) != 0
    }
}
