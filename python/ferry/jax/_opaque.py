"""Typed PRNG keys, `float0` and `int1`, which cross as plain arrays of another type.

A key crosses as its `key_data`, `float0` as booleans that are all false, and `int1` as the booleans
that a program holds for it. Those are also what JAX's callbacks are given. Nothing here launches a
program for a concrete value, so callbacks, loaders and consumers may use it while a program waits
for them.
"""

import functools
from typing import Any

import jax
import numpy as np

from ferry._core import InvalidArgument
from ferry.jax import _devices
from ferry.jax._compat import private

_FLOAT0, _INT1 = "float0", "int1"
_INT1_TYPE = getattr(getattr(jax.numpy, _INT1, None), "dtype", None)  # JAX 0.9.0 has none.


def is_opaque(dtype: Any) -> bool:
    """Whether this is the type of a key, `float0` or `int1`."""
    if isinstance(dtype, np.dtype):
        return bool(dtype.kind == "V" and dtype == jax.dtypes.float0) or is_int1(dtype)
    return _is_key(dtype)


def has_no_numpy_form(dtype: Any) -> bool:
    """Whether it is opaque, and not `int1`, which NumPy can hold as it is."""
    return is_opaque(dtype) and not is_int1(dtype)


def is_int1(dtype: Any) -> bool:
    """Whether this is the type of signed one-bit integers."""
    return _INT1_TYPE is not None and isinstance(dtype, np.dtype) and dtype == _INT1_TYPE


def _is_key(dtype: Any) -> bool:
    return isinstance(getattr(dtype, "type", None), type) and issubclass(
        dtype.type, jax.dtypes.prng_key
    )


@functools.cache
def _inspect_key(dtype: Any) -> tuple[Any, tuple[int, ...]]:
    """A key's implementation, and the dimensions of its data. JAX tells them only of a value."""
    found = []

    def look(key: Any) -> None:
        found.append((jax.random.key_impl(key), jax.random.key_data(key).shape))

    jax.eval_shape(look, jax.ShapeDtypeStruct((), dtype))
    return found[0]


def plain_type(dtype: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The type that an opaque one crosses as, and the axes that it gains at the end."""
    return (np.dtype(np.uint32), _inspect_key(dtype)[1]) if _is_key(dtype) else (np.dtype(bool), ())


def to_plain(array: Any) -> Any:
    """What an array of an opaque type crosses as. It may be traced."""
    if _is_key(array.dtype):
        return jax.random.key_data(array)
    if is_int1(array.dtype):
        return (array if isinstance(array, private.Tracer) else np.asarray(array)).astype(bool)
    if not isinstance(array, private.Tracer):
        return np.zeros(array.shape, bool)
    # Zeros would lose the axis of a `vmap`. JAX stores one bit for each element, and can convert
    # those only to an integer, and only if it does not take them for a constant.
    return jax.lax.convert_element_type(jax.lax.optimization_barrier(array), np.uint8) > np.uint8(1)


def from_plain(array: Any, dtype: Any) -> Any:
    """The reverse, in a program."""
    if _is_key(dtype):
        return jax.random.wrap_key_data(array, impl=_inspect_key(dtype)[0])
    if is_int1(dtype):
        return array.astype(dtype)
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        return jax.lax.broadcast(np.zeros((), dtype), array.shape)
    return np.zeros(array.shape, dtype)


def accept(value: Any, wanted: str) -> Any:
    """The plain form of a host's value for a leaf of the opaque type with this name.

    A value that is plain already passes, but the data of another kind of key would mean something
    else, even if it had the right shape.
    """
    if isinstance(value, list | tuple):
        return [accept(each, wanted) for each in value]
    dtype = getattr(value, "dtype", None)
    if not is_opaque(dtype):
        return value
    if _name_of(dtype) != wanted:
        raise InvalidArgument(f"expected {wanted}, got {_name_of(dtype)}")
    with jax.ensure_compile_time_eval():
        return to_plain(value)


def name_if_opaque(dtype: Any) -> str | None:
    """The name that `accept` takes, such as "key<fry>". Stored programs hold it."""
    return _name_of(dtype) if is_opaque(dtype) else None


def _name_of(dtype: Any) -> str:
    return str(dtype) if _is_key(dtype) or is_int1(dtype) else _FLOAT0


@jax.tree_util.register_pytree_node_class
class Typed:
    """A message's opaque leaf. It is part of the structure, and unflattens to that type again.

    Stored labels hold the names of this class and its module.
    """

    def __init__(self, dtype: Any) -> None:
        self._kind = _inspect_key(dtype)[0] if _is_key(dtype) else _name_of(dtype)

    def tree_flatten(self) -> tuple[tuple[int], Any]:
        """One child, for `jax.tree_util`, which stands for the plain array."""
        return (0,), self._kind

    @staticmethod
    def tree_unflatten(kind: Any, children: tuple[Any]) -> Any:
        """A key is on the CPU if JAX has that, so that reading it never waits for a GPU."""
        (array,) = children
        if kind == _FLOAT0:
            return np.zeros(array.shape, jax.dtypes.float0)
        if kind == _INT1:
            return array.astype(_INT1)
        on_cpu = jax.default_device(_devices.find_cpu())
        with on_cpu, jax.transfer_guard("allow"), jax.ensure_compile_time_eval():
            # JAX may keep the array's memory, which may be the feed's.
            return jax.random.wrap_key_data(array.copy(), impl=kind)
