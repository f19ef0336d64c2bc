"""Which of `jax.numpy`'s types the installed JAX's XLA has, and what it cannot do with them."""

import functools
from typing import Any

import numpy as np

from ferry.jax._compat.versions import Versions

# `jax.numpy` names each of these some releases before its XLA can hold one.
_SINCE = {"float6_e2m3fn": "0.11.1", "float6_e3m2fn": "0.11.1", "float8_e5m3fnu": "0.12.2"}
# XLA has no 32-bit complex types. Its one-bit types are real, but StableHLO cannot name them: JAX
# lowers `int1` as a boolean, and `uint1` not at all.
_NOT_IN_PROGRAMS = {"bcomplex32", "complex32", "int1", "uint1"}


@functools.cache
def is_carried(dtype: Any) -> bool:
    """Whether ferry and XLA agree on the bytes of this type of number."""
    name = np.dtype(dtype).name
    if name in _SINCE:
        return Versions(since=_SINCE[name]).include_installed()
    return name not in _NOT_IN_PROGRAMS


def first_jax_with(dtype: Any) -> str | None:
    """The release that can first carry this type, for those that not all releases can."""
    return _SINCE.get(np.dtype(dtype).name)


def is_float6(dtype: Any) -> bool:
    """Whether it is a 6-bit float, which ferry's own operations must only move.

    XLA has no integer to take one's bits, and crashes on an empty array of them. Before JAX 0.12.2
    it also aborts on a constant of one, and cannot convert one to another type.
    """
    return dtype is not None and np.dtype(dtype).name.startswith("float6_")


def can_stack(dtype: Any) -> bool:
    """Whether a `scan` can have results of this type, for which it begins with a constant."""
    return not is_float6(dtype) or Versions(since="0.12.2").include_installed()
