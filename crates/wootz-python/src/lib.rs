//! The extension module `wootz._native`. The package around it, and its type stubs, are in `python/wootz`.

mod arrays;
mod borrowed;
mod compile;
mod dlpack;
mod errors;
mod from_python;
mod function;
mod held;
mod library;
mod model;
mod object;
mod omitted;
mod outputs;
mod signature;
mod staged;
mod tensor;
mod to_python;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        compile::{compile, emit, resolve_target, survey},
        function::{Function, get_env_func, get_global_func, list_global_func_names, register, remove_global_func},
        library::{Module, Weights, load_module, load_weights},
        model::{Model, load},
        object::{Device, Object, load_json, make_object, save_json, set_class},
        signature::TensorInfo,
        tensor::Tensor,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.py().import("numpy")?; // An ImportError now is better than a panic at the first array.
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
