"""Which types the JAX under test has, found by trying them and not from ferry's own tables."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

_SCALARS = [kind for kind in vars(jnp).values() if isinstance(kind, type(jnp.float32))]
_SCALARS += [
    kind
    for kind in vars(ml_dtypes).values()
    if isinstance(kind, type) and issubclass(kind, np.generic)
]
NAMED = {np.dtype(kind).name: np.dtype(kind) for kind in _SCALARS}


def _succeeds(function, dtype):
    try:
        with jax.enable_x64():
            jax.block_until_ready(function(np.zeros(2, dtype)))
    except (TypeError, ValueError, jax.errors.JaxRuntimeError):
        return False
    return True


@functools.cache
def is_on_devices(dtype):
    """Whether XLA can hold an array of the type."""
    return _succeeds(jax.device_put, dtype)


@functools.cache
def is_in_programs(dtype):
    """Whether a program can also take one, and give one back."""
    return is_on_devices(dtype) and _succeeds(jax.jit(lambda x: x[::-1]), dtype)
