"""Values of every element type, and exact comparison."""

import math
import re

import ml_dtypes
import numpy as np

FLOAT8_FORMS = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"]
FLOAT8_FORMS += ["e5m3fnu", "e8m0fnu"]
NAMES = {
    "pred": "bool",
    **{f"s{bits}": f"int{bits}" for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (1, 2, 4, 8, 16, 32, 64)},
    "f4e2m1fn": "float4_e2m1fn",
    **{f"f6{form}": f"float6_{form}" for form in ("e2m3fn", "e3m2fn")},
    **{f"f8{form}": f"float8_{form}" for form in FLOAT8_FORMS},
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "c64": "complex64",
    "c128": "complex128",
}

# By XLA's names. An older ml_dtypes lacks the 1-bit integers and float8_e5m3fnu.
DTYPES = {xla: np.dtype(name) for xla, name in NAMES.items() if name in np.sctypeDict}
INTEGERS = [xla for xla in DTYPES if xla[0] in "psu"]
FLOATS = [xla for xla in DTYPES if xla[0] in "fb"]
COMPLEX = ["c64", "c128"]


def bounds(xla):
    """The least and the greatest value of an integer type."""
    if xla == "pred":
        return 0, 1
    info = ml_dtypes.iinfo(DTYPES[xla])
    return int(info.min), int(info.max)


def sample(xla, dims, seed=0):
    """An array of random bit patterns."""
    dtype = DTYPES[xla]
    size = math.prod(dims) * dtype.itemsize
    data = np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8)
    bits = 1 if xla == "pred" else int(re.search(r"\d+", xla)[0])
    mask = (1 << min(bits, 8)) - 1
    return (data & mask).view(dtype).reshape(dims)


def assert_same(actual, expected):
    """The same nesting, types, dimensions and bits."""
    if isinstance(expected, tuple):
        assert type(actual) is tuple
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert actual is None
    else:
        assert type(actual) is np.ndarray
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        same_bits = actual.tobytes() == expected.tobytes()
        assert same_bits, f"{actual!r} is not {expected!r}"
