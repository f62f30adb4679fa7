"""Compiles an ONNX model into one self-contained native library, and runs it.

model = wootz.compile("model.onnx")
outputs = model.run({"input": x})
"""

from . import te
from ._compile import compile, emit, export, load
from ._driver import Driver
from ._errors import Error
from ._native import (
    Device,
    Execution,
    Function,
    Memory,
    Model,
    Module,
    Object,
    Tensor,
    TensorInfo,
    Weights,
    __version__,
    get_env_func,
    get_global_func,
    list_global_func_names,
    load_json,
    load_module,
    load_weights,
    make_object,
    remove_global_func,
    save_json,
)
from ._operators import register_external_op, register_op, remove_op
from ._registry import register_func
from ._session import InferenceSession, NodeArg
from ._status import ExecutionError, Status

__all__ = [
    "Device",
    "Driver",
    "Error",
    "Execution",
    "ExecutionError",
    "Function",
    "InferenceSession",
    "Memory",
    "Model",
    "Module",
    "NodeArg",
    "Object",
    "Status",
    "Tensor",
    "TensorInfo",
    "Weights",
    "__version__",
    "compile",
    "emit",
    "export",
    "get_env_func",
    "get_global_func",
    "list_global_func_names",
    "load",
    "load_json",
    "load_module",
    "load_weights",
    "make_object",
    "register_external_op",
    "register_func",
    "register_op",
    "remove_global_func",
    "remove_op",
    "save_json",
    "te",
]
