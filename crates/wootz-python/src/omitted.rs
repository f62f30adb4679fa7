//! Gives values to the inputs that a caller may leave out: those with a default, and ONNX's optional ones.
//!
//! The library takes every input, and a bool after each optional one. Callers never see those bools.

use pyo3::{prelude::*, types::PyDict};
use wootz::{Descriptor, Dimension, Library, TensorInfo};

use crate::{arrays, borrowed::Borrowed, library::Weights};

/// Whether a caller has to give `input`.
pub fn is_required(input: &TensorInfo) -> bool {
    !input.optional && !input.presence && input.default.is_none()
}

/// A copy of `given` that has the omitted inputs too. None counts as omitted.
pub fn complete<'py>(library: &Library, given: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let (py, descriptor, inputs) = (given.py(), library.descriptor(), given.copy()?);
    let numpy = py.import("numpy")?;
    for (position, input) in descriptor.inputs.iter().enumerate() {
        let is_given = given.get_item(&input.name)?.is_some_and(|value| !value.is_none());
        if input.optional {
            inputs.set_item(&descriptor.inputs[position + 1].name, numpy.call_method1("bool", (is_given,))?)?;
        }
        if let Some(weight) = input.default.filter(|_| !is_given) {
            let weights = Bound::new(py, Weights(library.weights().clone()))?.into_any();
            inputs.set_item(&input.name, weights.get_item(&descriptor.weights[weight].name)?)?;
        } else if input.optional && !is_given {
            let shape: Vec<_> = input.shape.iter().map(|dimension| size(descriptor, given, dimension)).collect();
            let zero = numpy.call_method1("zeros", ((), arrays::descr(py, input.dtype)?))?;
            inputs.set_item(&input.name, numpy.call_method1("broadcast_to", (zero, shape))?)?;
        }
    }
    Ok(inputs)
}

/// The size that agrees with the given inputs. If they are wrong, the run says so.
fn size(descriptor: &Descriptor, given: &Bound<'_, PyDict>, dimension: &Dimension) -> u64 {
    let size_in = |input: &TensorInfo| {
        let axis = input.shape.iter().position(|other| other == dimension)?;
        let borrowed = Borrowed::for_reading(given.get_item(&input.name).ok()??).ok()?;
        u64::try_from(*borrowed.shape().get(axis)?).ok()
    };
    match *dimension {
        Dimension::Fixed(size) => size,
        _ => descriptor.inputs.iter().find_map(size_in).unwrap_or(0),
    }
}
