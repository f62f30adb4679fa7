//! Tensor expressions: a tensor is defined by a formula for its element, and compiled as a model is.
//!
//! ```
//! use wootz::ffi::{Tensor, call_packed};
//! use wootz::{DType, Options, te};
//!
//! let (n, k) = (te::var("n"), te::reduce_axis("k", 3));
//! let a = te::placeholder("a", DType::F32, [n.clone(), 3.into()])?;
//! let sums = te::compute("sums", [n], |[i]| te::sum(a.at([i, &k]) * 2.0, [&k]))?;
//! let row_sums = te::build(&[a], &[sums], &Options::new())?;
//!
//! let rows = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
//! assert_eq!(call_packed!(row_sums, rows)?.get::<Tensor>()?.to_vec::<f32>()?, [12.0, 30.0]);
//! # Ok::<(), wootz::ffi::Error>(())
//! ```
//!
//! No index can reach outside its tensor: one that would is an error, when building or when running. Expressions,
//! iteration variables and tensors are objects, so they cross packed calls and save to JSON.

mod body;
mod bounds;
mod expr;
mod flatten;
mod indices;
mod literal;
pub(crate) mod lower;
mod nest;
pub(crate) mod operation;
mod tensor;

pub use expr::{Expr, IterVar, max, min, reduce_axis, select, sum, var};
pub use tensor::{Tensor, compute, compute_any_rank, constant, placeholder};

use wootz_ffi::{Error, Function, Result};

use crate::{Options, pipeline};

/// Compiles the function from `inputs`, which are placeholders, to `outputs`.
///
/// It takes the inputs and returns a new tensor, or an array of them if there are several outputs. Or else it takes the
/// inputs and then the outputs, and writes those in place.
pub fn build(inputs: &[Tensor], outputs: &[Tensor], options: &Options) -> Result<Function> {
    if options.fixes_inputs() {
        return Err(Error::value_error("only a model's inputs can be fixed by options: write the sizes themselves"));
    }
    if options.adds_outputs() {
        return Err(Error::value_error("only a model's outputs can be added by options: list the tensors themselves"));
    }
    pipeline::function(lower::graph(inputs, outputs).map_err(Error::value_error)?, options)
}
