//! The C layouts shared by the compiler, compiled libraries and their hosts.

#![no_std]

mod dtype;

pub use dtype::DType;
