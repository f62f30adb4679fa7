"""Element types, and random tensors of them."""

import ml_dtypes
import numpy as np

BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64 = (
    np.dtype(name) for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
)
BF16 = np.dtype(ml_dtypes.bfloat16)
BYTES = (U8, I8)
INTEGERS = (I32, I64, *BYTES, I16, U16, U32, U64)
FLOATS = (F32, F16, F64, BF16)
NUMBERS = FLOATS + INTEGERS
ANY = (*NUMBERS, BOOL)


def random_tensor(rng: np.random.Generator, dtype: np.dtype, shape: tuple[int, ...], is_wild: bool) -> np.ndarray:
    """Ordinary values, or ones with many ties. A wild tensor may also hold its type's special and extreme values."""
    style = rng.random()
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.5, 0.1, 0.9]))
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        if dtype in BYTES and style < 0.7:
            return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
        reach = 4 if style < 0.85 else 100
        values = np.asarray(rng.integers(max(limits.min, -reach), reach, shape, dtype, endpoint=True))
        special = np.array([limits.min, limits.max, limits.max - 1, limits.max // 2 + 1], dtype)
    else:
        numbers = rng.integers(-6, 7, shape) / 2 if style < 0.2 else rng.standard_normal(shape)
        values = np.asarray(numbers * (8 if style > 0.9 else 1)).astype(dtype)
        subnormal = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 5 * subnormal, 1, -1, 1e4]).astype(dtype)
    if is_wild and rng.random() < 0.6:
        share = rng.choice([0.02, 0.1, 0.4])
        values = np.where(rng.random(shape) < share, special[rng.integers(len(special), size=shape)], values)
    return values
