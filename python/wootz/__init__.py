"""Compiles an ONNX model into one self-contained native library, and runs it.

model = wootz.compile("model.onnx")
outputs = model.run({"input": x})
"""

from . import te
from ._compile import compile, emit, load
from ._errors import Error
from ._native import (
    Device,
    Function,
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

__all__ = [
    "Device",
    "Error",
    "Function",
    "InferenceSession",
    "Model",
    "Module",
    "NodeArg",
    "Object",
    "Tensor",
    "TensorInfo",
    "Weights",
    "__version__",
    "compile",
    "emit",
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
