"""Uses one library through libwootz and through tvm-ffi, in a new process, since the order of loading matters.

Its arguments are libwootz.so, a build of tests/c/extension.c or extension.cpp, and when to import tvm-ffi.
"""

import ctypes
import struct
import sys
from ctypes import byref, c_int64, c_void_p

INT, FLOAT, FUNCTION = 1, 3, 68
library, extension, order = sys.argv[1:]
wootz = ctypes.CDLL(library)
wootz.wootz_error_take.restype = c_void_p


def error():
    address = wootz.wootz_error_take()
    kind, _, message, _ = struct.unpack("4Q", ctypes.string_at(address + 24, 32))
    return ctypes.string_at(kind).decode(), ctypes.string_at(message).decode()


def function(name):
    module, found = c_void_p(), c_void_p()
    assert wootz.wootz_module_load(extension.encode(), byref(module)) == 0, error()
    assert wootz.wootz_module_function(module, name, byref(found)) == 0, error()
    return found


def call(callee, *values):
    """Takes each argument as a type index and a payload. Returns the same, or an error's kind and message."""
    words, result = (c_int64 * (2 * len(values)))(*sum(values, ())), (c_int64 * 2)()
    return error() if wootz.wootz_function_call(callee, words, len(values), result) else tuple(result)


@ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, c_void_p, ctypes.c_int, c_void_p)
def refuse(*_):
    return wootz.wootz_error_raise(b"KeyError", b"from the host")


def check_through_wootz():
    increment, apply, callback = function(b"increment"), function(b"apply"), c_void_p()
    assert call(increment, (INT, 41)) == (INT, 42)
    kind, message = call(increment, (FLOAT, 0))
    assert kind == "TypeError" and "increment" in message, (kind, message)
    assert call(apply, (FUNCTION, increment.value), (INT, 1)) == (INT, 2)
    assert wootz.wootz_function_new(refuse, None, None, byref(callback)) == 0
    assert call(apply, (FUNCTION, callback.value), (INT, 1)) == ("KeyError", "from the host")
    assert wootz.wootz_error_take() is None


def check_through_tvm_ffi():
    import pytest
    import tvm_ffi

    module = tvm_ffi.load_module(extension)
    assert module.increment(1) == 2
    with pytest.raises(TypeError, match="increment"):
        module.increment(1.5)
    with pytest.raises(IndexError, match="list index"):
        module.apply(lambda index: [][index], 1)
    with pytest.raises(ValueError, match="absent"):
        tvm_ffi.get_global_func("absent")


if order == "imported first":
    import tvm_ffi  # noqa: F401
elif order == "used first":
    check_through_tvm_ffi()
check_through_wootz()
check_through_tvm_ffi()
check_through_wootz()
