//! The extension module `wootz._native`. The package around it, and its type stubs, are in `python/wootz`.

mod argument;
mod arrays;
mod borrowed;
mod command;
mod compile;
mod dlpack;
mod driver;
mod errors;
mod execution;
mod from_python;
mod function;
mod held;
mod library;
mod memory;
mod model;
mod object;
mod omitted;
mod outputs;
mod signature;
mod staged;
mod status;
mod tensor;
mod to_python;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        command::command,
        compile::{
            compile, compile_and_load, emit, local_path, require_runnable, resolve_target, survey,
            use_bundled_toolchain,
        },
        driver::{Driver, worker_main},
        execution::Execution,
        function::{Function, get_env_func, get_global_func, list_global_func_names, register, remove_global_func},
        library::{Module, Weights, load_module, load_weights},
        memory::Memory,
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
