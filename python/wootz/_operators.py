"""Custom ONNX operators. Each is one or two registered functions, under names that the importer looks for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, overload

from . import _native, te
from ._registry import register_func

Rule = Callable[..., te.Tensor | Sequence[te.Tensor]]
R = TypeVar("R", bound=Rule)

_STANDARD_DOMAIN = "ai.onnx"
_PARTS = ("compute", "shape", "run")


@overload
def register_op(domain: str, op_type: str, compute: R, *, replace: bool = False) -> R: ...
@overload
def register_op(domain: str, op_type: str, compute: None = None, *, replace: bool = False) -> Callable[[R], R]: ...
def register_op(domain: str, op_type: str, compute: R | None = None, *, replace: bool = False) -> R | Callable[[R], R]:
    """Defines an operator by tensor expressions, which are compiled into the library. Without `compute`, a decorator.

    `compute` takes the node's inputs as `te.Tensor`s, with None for an omitted one, and its attributes as keywords.
    It returns a `te.Tensor` for each output.
    """

    def register(compute: R) -> R:
        _require_callable("compute", compute)
        _define(domain, op_type, replace, compute=lambda inputs, attributes: compute(*inputs, **attributes))
        return compute

    return register if compute is None else register(compute)


def register_external_op(
    domain: str, op_type: str, *, shape: Rule, run: Callable[..., object], outputs: int = 1, replace: bool = False
) -> None:
    """Defines an operator that the library calls by name at run time.

    `shape` takes what the `compute` of `register_op` does. It returns any further operands for `run`, such as an
    attribute made into a tensor, and then a new `te.placeholder` for each of the `outputs`.

    `run` takes numpy arrays: the inputs and the further operands, which are read-only, and then the outputs to fill.
    """
    _require_callable("shape", shape)
    _require_callable("run", run)
    if outputs < 1:
        raise ValueError(f"an operator has at least one output, not {outputs}")

    def run_on_arrays(*tensors: _native.Tensor) -> None:
        arrays = [tensor.numpy() for tensor in tensors]
        for operand in arrays[:-outputs]:
            operand.flags.writeable = False
        result = run(*arrays)
        if result is not None and not any(result is output for output in arrays[-outputs:]):
            raise TypeError(f"the run function of {op_type} must fill its outputs, not return a new value")

    _define(domain, op_type, replace, shape=lambda inputs, attributes: shape(*inputs, **attributes), run=run_on_arrays)


def remove_op(domain: str, op_type: str) -> None:
    """Removes an operator of either kind. Models that are loaded already keep working."""
    names = _registered(domain, op_type)
    if not names:
        raise ValueError(f"no operator {op_type!r} is registered in the domain {domain!r}")
    for name in names:
        _native.remove_global_func(name)


def any_is_custom(operators: Iterable[str]) -> bool:
    """Whether any is registered. An operator is named after its domain, unless that is ONNX's own."""
    names = set(_native.list_global_func_names())
    spellings = [spelling for name in operators for spelling in (name, f"{_STANDARD_DOMAIN}.{name}")]
    return any(f"wootz.onnx.{part}.{spelling}" in names for part in _PARTS for spelling in spellings)


def _name(part: str, domain: str, op_type: str) -> str:
    return f"wootz.onnx.{part}.{domain or _STANDARD_DOMAIN}.{op_type}"


def _registered(domain: str, op_type: str) -> set[str]:
    return {_name(part, domain, op_type) for part in _PARTS}.intersection(_native.list_global_func_names())


def _require_callable(part: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{part}: expected a callable, but got {type(function).__name__}")


def _define(domain: str, op_type: str, replace: bool, **parts: Callable[..., Any]) -> None:
    if _registered(domain, op_type):
        if not replace:
            raise ValueError(f"an operator {op_type!r} is already registered in the domain {domain!r}")
        remove_op(domain, op_type)
    for part, function in parts.items():
        register_func(_name(part, domain, op_type), function)
