//! What the payload of a [`Value`](crate::Value) is, as tvm-ffi's `c_api.h` numbers it.

#![allow(missing_docs)]

pub const NONE: i32 = 0;
pub const INT: i32 = 1;
pub const BOOL: i32 = 2;
pub const FLOAT: i32 = 3;
pub const HANDLE: i32 = 4;
pub const DATA_TYPE: i32 = 5;
pub const DEVICE: i32 = 6;
pub const TENSOR_POINTER: i32 = 7;
pub const C_STRING: i32 = 8;
pub const BYTES_POINTER: i32 = 9;
/// Points to an object pointer that C++ allows the callee to take.
pub const MOVABLE_OBJECT: i32 = 10;
pub const SMALL_STR: i32 = 11;
pub const SMALL_BYTES: i32 = 12;
pub const OBJECT: i32 = 64;
pub const STR: i32 = 65;
pub const BYTES: i32 = 66;
pub const ERROR: i32 = 67;
pub const FUNCTION: i32 = 68;
pub const SHAPE: i32 = 69;
pub const TENSOR: i32 = 70;
pub const ARRAY: i32 = 71;
pub const MAP: i32 = 72;
pub const MODULE: i32 = 73;
pub const LIST: i32 = 75;
pub const DICT: i32 = 76;
