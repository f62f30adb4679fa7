"""Tensor expressions: say what each element is, and `build` compiles that as it does an ONNX model.

    a = te.placeholder((te.var("n"), 64), "float32")
    k = te.reduce_axis(64)
    row_sums = te.build([a], te.compute((a.shape[0],), lambda i: te.sum(a[i, k] * 2.0, k)))

Everything here calls the registered functions `wootz.te.*`, which check their own arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._native import Function, Object
from ._options import Goal

__all__ = [
    "Expr",
    "ExprLike",
    "IterVar",
    "Tensor",
    "abs",
    "build",
    "ceil",
    "compute",
    "const",
    "constant",
    "cos",
    "emit",
    "erf",
    "exp",
    "floor",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "reduce_axis",
    "round",
    "sin",
    "sqrt",
    "sum",
    "tanh",
    "var",
    "where",
]

ExprLike: TypeAlias = "_Operand | bool | int | float | np.bool | np.integer[Any] | np.floating[Any]"
"""What converts to an expression. A `Tensor` must have rank 0."""

_Shape: TypeAlias = "Sequence[ExprLike] | NDArray[np.integer[Any]]"


def _call(name: str, *arguments: object) -> Any:
    return _native.get_global_func(f"wootz.te.{name}")(*arguments)


def _typed(value: Any) -> object:
    """A numpy scalar has a type, which a packed call would drop."""
    return const(value.item(), value.dtype) if isinstance(value, np.generic) else value


def _apply(operation: str, *operands: object) -> "Expr":
    return _call("apply", operation, [_typed(operand) for operand in operands])


def _binary(operation: str) -> Callable[["_Operand", ExprLike], "Expr"]:
    return lambda self, other: _apply(operation, self, other)


def _reflected(operation: str) -> Callable[["_Operand", ExprLike], "Expr"]:
    return lambda self, other: _apply(operation, other, self)


def _dtype(dtype: DTypeLike) -> object:
    return dtype if isinstance(dtype, str) else np.dtype(dtype)


def _listed(items: object) -> list[object]:
    if isinstance(items, np.ndarray):
        items = items.tolist()
    return list(items) if isinstance(items, Sequence) and not isinstance(items, str) else [items]


class _Operand(Object):
    """Python's operators, building expressions. `&`, `|`, `^` and `~` are the logical ones."""

    __array_ufunc__: ClassVar[None] = None  # So that a numpy scalar on the left defers to us.
    __hash__ = Object.__hash__

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _reflected("floor_div")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")

    def __eq__(self, other: object) -> "Expr":  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: object) -> "Expr":  # type: ignore[override]
        return self._compare("ne", other)

    def __neg__(self) -> "Expr":
        return _apply("neg", self)

    def __abs__(self) -> "Expr":
        return _apply("abs", self)

    def __invert__(self) -> "Expr":
        return _apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until it runs: use te.where, te.maximum, te.minimum, &, | and ~")

    def _compare(self, operation: str, other: object) -> Any:
        if not isinstance(other, _Operand | int | float | np.generic):
            return NotImplemented
        if isinstance(self, Tensor) and self.same_as(other):
            # One operand twice, so that `Expr.__bool__` can answer. A tensor with axes is only itself, not a value.
            operand = const(0, "int64") if self.shape else self[()]
            return _apply(operation, operand, operand)
        return _apply(operation, self, other)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return _call("dtype", self)

    def astype(self, dtype: DTypeLike) -> "Expr":
        """The value, converted as by ONNX's Cast."""
        return _call("cast", self, _dtype(dtype))


class Expr(_Operand):
    """A scalar expression, or a symbolic size."""

    def __bool__(self) -> bool:
        """Answers only `x == x` and `x != x`, by which a dict finds its key. A float could be a NaN."""
        fields = self.fields()
        if fields["operation"] in ("eq", "ne"):
            first, second = fields["operands"]
            if first.same_as(second) and first.dtype.kind in "biu":
                return bool(fields["operation"] == "eq")
        return super().__bool__()


class IterVar(_Operand):
    """An index: an axis of `compute`, or one from `reduce_axis`."""


class Tensor(_Operand):
    """A placeholder, a constant or a computed tensor. Indexing it gives an element."""

    __iter__: ClassVar[None] = None  # Iterating by index would never end.

    @property
    def shape(self) -> tuple[int | Expr, ...]:
        """The dimensions."""
        return tuple(_call("shape", self))

    def __getitem__(self, indices: "ExprLike | tuple[ExprLike, ...]") -> Expr:
        return _call("read", self, _listed(indices))

    def __bool__(self) -> bool:
        """True, so that `if bias:` tells a tensor from an omitted input. One of rank 0 could mean its value."""
        return bool(self.shape) or super().__bool__()


for _class in (Expr, IterVar, Tensor):
    _native.set_class(f"wootz.te.{_class.__name__}", _class)


def var(name: str) -> Expr:
    """A size that is known only when the function runs. Each call makes a new one, so share it between tensors."""
    return _call("var", name)


def const(value: bool | int | float, dtype: DTypeLike) -> Expr:
    """A number of exactly this type."""
    return _call("const", value, _dtype(dtype))


def placeholder(shape: _Shape, dtype: DTypeLike = "float32", name: str = "placeholder") -> Tensor:
    """An input."""
    return _call("placeholder", _listed(shape), _dtype(dtype), name)


def constant(data: ArrayLike, name: str = "constant") -> Tensor:
    """A copy of `data`, which is linked into the library."""
    return _call("constant", data if hasattr(data, "__dlpack__") else np.asarray(data), name)


def reduce_axis(extent: ExprLike, name: str = "k") -> IterVar:
    """An index from 0 up to `extent`, for `sum`, `max` or `min` to run over."""
    return _call("reduce_axis", extent, name)


def compute(shape: _Shape, element: Callable[..., ExprLike], name: str = "compute") -> Tensor:
    """The tensor whose element at `[i, j, ...]` is `element(i, j, ...)`. It is called once, with an IterVar an axis."""
    return _call("compute", _listed(shape), lambda *axes: _typed(element(*axes)), name)


def sum(term: ExprLike, axis: IterVar | Sequence[IterVar]) -> Expr:
    """The sum of `term` over one or more axes from `reduce_axis`."""
    return _call("reduce", "sum", _typed(term), _listed(axis))


def max(term: ExprLike, axis: IterVar | Sequence[IterVar]) -> Expr:
    """The greatest `term` over one or more axes from `reduce_axis`."""
    return _call("reduce", "max", _typed(term), _listed(axis))


def min(term: ExprLike, axis: IterVar | Sequence[IterVar]) -> Expr:
    """The least `term` over one or more axes from `reduce_axis`."""
    return _call("reduce", "min", _typed(term), _listed(axis))


def maximum(first: ExprLike, second: ExprLike) -> Expr:
    """The greater of two values."""
    return _apply("max", first, second)


def minimum(first: ExprLike, second: ExprLike) -> Expr:
    """The lesser of two values."""
    return _apply("min", first, second)


def where(condition: ExprLike, if_true: ExprLike, if_false: ExprLike) -> Expr:
    """One of two values."""
    return _apply("select", condition, if_true, if_false)


def _unary(operation: str) -> Callable[[ExprLike], Expr]:
    def function(x: ExprLike) -> Expr:
        return _apply(operation, x)

    function.__name__ = function.__qualname__ = operation
    function.__doc__ = f"ONNX's {operation.title()} of one value."
    return function


abs, ceil, floor, round = _unary("abs"), _unary("ceil"), _unary("floor"), _unary("round")
exp, log, sqrt, erf = _unary("exp"), _unary("log"), _unary("sqrt"), _unary("erf")
sin, cos, tanh = _unary("sin"), _unary("cos"), _unary("tanh")


def build(
    inputs: Sequence[Tensor],
    outputs: Tensor | Sequence[Tensor],
    *,
    target: str = "native",
    optimize: Goal = "speed",
    strict_math: bool = False,
) -> Function:
    """Compiles `outputs` as a function of the placeholders `inputs`.

    The function takes a DLPack tensor for each input, and returns a `wootz.Tensor`, or a list if there are several.
    If tensors for the outputs follow the inputs, it fills those.
    """
    options = {"target": target, "optimize": optimize, "strict_math": strict_math}
    return _call("build", _listed(inputs), _listed(outputs), options)


def emit(
    inputs: Sequence[Tensor],
    outputs: Tensor | Sequence[Tensor],
    stage: str,
    *,
    target: str = "native",
    optimize: Goal = "speed",
    strict_math: bool = False,
) -> str:
    """What `build` makes, as text for people. The stages are those of `wootz.emit`."""
    graph = _call("lower", _listed(inputs), _listed(outputs))
    options = {"target": target, "optimize": optimize, "strict_math": strict_math}
    if stage == "graph":  # The later stages rewrite it themselves.
        graph = _native.get_global_func("wootz.optimize")(graph)
    return _native.get_global_func("wootz.emit")(graph, stage, options)
