"""Arithmetic, activations, comparisons and casts."""

from onnx import TensorProto, helper

from ..builder import Builder, Recipe, Value
from ..data import ANY, BF16, BOOL, BYTES, F16, F32, F64, FLOATS, I32, I64, INTEGERS, NUMBERS, U8, U32, U64
from ..sizes import broadcast, require

ANYWHERE = "Sin Cos Atan Tanh Sigmoid Erf Asinh Softsign Softplus Mish HardSwish Gelu Floor Ceil Round".split()
WITH_ALPHA = "LeakyRelu Elu Selu Celu HardSigmoid ThresholdedRelu".split()


def floats(b: Builder) -> Value:
    """A float for operators that onnxruntime lacks in f64."""
    return b.pick(FLOATS if b.is_exotic else (F32, F16))


def numbers(b: Builder, least_rank: int = 0) -> Value:
    """A number for operators that onnxruntime lacks in narrow integers."""
    return b.pick(NUMBERS if b.is_exotic else (F32, F16, F64, I32, I64), least_rank)


def positive(b: Builder, x: Value) -> Value:
    return x if b.is_wild and x.dtype in FLOATS else b.map("Add", b.map("Abs", x), 0.5)


def bounded(b: Builder, x: Value, limit: float) -> Value:
    return x if b.is_wild else b.map("Clip", x, -limit, limit)


def activation(b: Builder) -> Value:
    x, op = floats(b), b.one_of(*ANYWHERE, *WITH_ALPHA, "Relu", "Relu", "Shrink")
    if op in WITH_ALPHA:
        return b.map(op, x, alpha=b.one_of(None, 0.1, 0.5, 1.5))
    if op == "Shrink":
        return b.map(op, x, bias=b.one_of(0.0, 0.25), lambd=b.one_of(0.5, 1.0))
    return b.map(op, x, approximate=b.one_of("none", "tanh") if op == "Gelu" else None)


def partial_function(b: Builder) -> Value:
    """A function that is not finite everywhere."""
    op = b.one_of("Exp", "Exp", "Log", "Sqrt", "Reciprocal", "Sinh", "Cosh", "Tan", "Asin", "Acos", "Atanh", "Acosh")
    if op in ("Log", "Sqrt", "Reciprocal"):
        return b.map(op, positive(b, b.pick(FLOATS)))
    if op == "Acosh":
        return b.map(op, b.map("Add", positive(b, floats(b)), 0.5))
    if op == "Exp":
        return b.map(op, bounded(b, b.pick(FLOATS), 5))
    return b.map(op, bounded(b, floats(b), {"Sinh": 5, "Cosh": 5, "Tan": 1.5}.get(op, 0.95)))


def sign(b: Builder) -> Value:
    return b.map(b.one_of("Neg", "Abs", "Sign", "Identity"), b.pick(NUMBERS))


def arithmetic(b: Builder) -> Value:
    x = b.pick(NUMBERS)
    # The constants that rewrites look for.
    y = b.constant(b.one_of(0, 1, -1, 2, 0.5), x.dtype) if b.chance(0.15) else b.companion(x)
    return b.map(b.one_of("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"), *b.rng.sample([x, y], 2))


def division(b: Builder) -> Value:
    x = b.pick(NUMBERS)
    if x.dtype in FLOATS:
        y = b.constant(b.one_of(2, 3, -8, 0.7), x.dtype) if b.chance(0.4) else positive(b, b.companion(x))
        return b.map("Div", x, y) if b.chance(0.85) else b.map("Mod", x, y, fmod=1)
    # ONNX does not define a division by 0, or one that overflows.
    divisors = [1, 2, 3, 7, 8, 100] + [-2, -3, -16] * (x.dtype.kind == "i")
    shape = b.companion(x).shape
    if b.chance(0.5):
        y = b.constant(b.one_of(*divisors), x.dtype)
    else:
        y = b.input(x.dtype, shape, lambda sizes, _: b.arrays.choice(divisors, sizes))
    return b.map("Div", x, y) if b.chance(0.5) else b.map("Mod", x, y, fmod=b.between(0, 1))


def power(b: Builder) -> Value:
    x = numbers(b)
    if x.dtype in INTEGERS:
        return b.map("Pow", b.map("Mod", x, 9, fmod=1), b.between(0, 3))
    if b.chance(0.5):
        return b.map("Pow", x, b.constant(b.one_of(0, 1, 2, 2, 3, 4), b.one_of(x.dtype, x.dtype, I64)))
    exponent = b.one_of(0.5, -0.5, -1, -2, 1.5) if b.chance(0.6) else bounded(b, b.companion(x), 2)
    return b.map("Pow", positive(b, x), exponent)


def variadic(b: Builder) -> Value:
    x = b.pick(FLOATS)
    return b.map(b.one_of("Sum", "Mean", "Min", "Max"), x, *(b.companion(x) for _ in range(b.between(0, 3))))


def clip(b: Builder) -> Value:
    x = b.pick(NUMBERS)
    if x.dtype in FLOATS and b.chance(0.3):
        return b.map("PRelu", x, b.companion(x, may_widen=False))
    low, high = (b.constant(b.one_of(*it), x.dtype) if b.chance(0.8) else None for it in ((0, 0, 1), (1, 3, 6)))
    return b.node("Clip", [x, low, high], x.shape)


def condition(b: Builder, x: Value) -> Value:
    """Bools from `x`."""
    if x.dtype == BOOL:
        return x
    if x.dtype in FLOATS and b.is_wild and b.chance(0.3):
        return b.test("IsNaN", x) if b.chance(0.5) else b.test("IsInf", x, detect_negative=b.between(0, 1))
    y, op = b.companion(x), b.one_of("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
    require(op != "Equal" or x.dtype in INTEGERS or (x.is_exact and y.is_exact))
    return b.test(op, x, y)


def compare(b: Builder) -> Value:
    return condition(b, numbers(b))


def logic(b: Builder) -> Value:
    x = condition(b, b.pick())
    return b.map("Not", x) if b.chance(0.3) else b.map(b.one_of("And", "Or", "Xor"), x, b.companion(x))


def where(b: Builder) -> Value:
    x = b.pick(ANY if b.is_exotic else (F32, F16, F64, I32, I64, U8))
    test = condition(b, x) if b.chance(0.5) else b.companion(x, BOOL)
    inputs = [test, *b.rng.sample([x, b.companion(x)], 2)]
    return b.nodes_of("Where", inputs, [(x.dtype, broadcast(*(it.shape for it in inputs)))])[0]


def bits(b: Builder) -> Value:
    if b.chance(0.3):
        x = b.pick((U8, U32, U64))
        counts = b.input(
            x.dtype, b.companion(x).shape, lambda sizes, _: b.arrays.integers(8 * x.dtype.itemsize, size=sizes)
        )
        return b.map("BitShift", x, b.one_of(counts, 1, 7), direction=b.one_of("LEFT", "RIGHT"))
    x, op = b.pick(INTEGERS), "Bitwise" + b.one_of("And", "Or", "Xor", "Not")
    return b.map(op, x) if op == "BitwiseNot" else b.map(op, x, b.companion(x))


def cast(b: Builder) -> Value:
    x = b.pick()
    through = b.rng.choice([*NUMBERS, *BYTES, F16, F32, BOOL])
    require(through != x.dtype)
    y = b.cast(x, through)
    return y if through in b.usual(ANY) and through != BF16 and b.chance(0.7) else b.cast(y, b.dtype(ANY))


def narrow_float(b: Builder) -> Value:
    """A trip through eight bits."""
    x = b.pick((F32, F16))
    to = b.one_of(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E4M3FNUZ)
    [narrow] = b.nodes_of("Cast", [x], [(helper.tensor_dtype_to_np_dtype(to), x.shape)], to=to)
    return b.cast(narrow, x.dtype)


RECIPES: dict[Recipe, float] = {
    activation: 9,
    partial_function: 4,
    sign: 2,
    arithmetic: 14,
    division: 4,
    power: 2,
    variadic: 1.5,
    clip: 2,
    compare: 2,
    logic: 1.5,
    where: 4,
    bits: 1.5,
    cast: 4,
    narrow_float: 0.5,
}
