"""Arrays whose size varies from step to step, under one compilation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from ferry._core import InvalidArgument

_INT32 = np.iinfo(np.int32)


@jax.tree_util.register_pytree_with_keys_class
class Bounded:
    """An array padded to its bounds, and its live sizes. The host sees only the live part.

    `sizes` is one integer for the first axis, or one for each axis. It is always read back as an
    int32 vector with one for each axis. A size outside its bound is never clamped: the `get` that
    would return it raises.
    """

    __slots__ = ("data", "sizes")

    data: Any
    sizes: Any

    def __init__(self, data: Any, sizes: Any) -> None:
        self.data = data if hasattr(data, "shape") else np.asarray(data)
        self.sizes = _size_vector(tuple(self.data.shape), sizes)

    def __repr__(self) -> str:
        return f"Bounded({self.data!r}, {self.sizes!r})"

    def tree_flatten_with_keys(self) -> tuple[tuple[tuple[Any, Any], ...], None]:
        """The two children, for `jax.tree_util`."""
        key = jax.tree_util.GetAttrKey
        return ((key("data"), self.data), (key("sizes"), self.sizes)), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, Any]) -> Self:
        """A node that skips the constructor's checks, since JAX fills trees with any object."""
        node = object.__new__(cls)
        node.data, node.sizes = children
        return node


def is_bounded(node: object) -> bool:
    """An `is_leaf` for the trees that the host sees, where a `Bounded` is one array."""
    return isinstance(node, Bounded)


def live_part(value: Bounded) -> npt.NDArray[Any]:
    """The live elements of a concrete value."""
    data = np.asarray(value.data)
    return data[tuple(map(slice, live_sizes(data.shape, np.asarray(value.sizes))))]


def live_sizes(bounds: tuple[int, ...], sizes: npt.NDArray[Any]) -> tuple[int, ...]:
    """A value's sizes, which must fit its bounds."""
    if sizes.shape != (len(bounds),) or np.any(sizes < 0) or np.any(sizes > bounds):
        raise InvalidArgument(f"the sizes {sizes.tolist()} do not fit the bounds {bounds}")
    return tuple(sizes.tolist())


def _size_vector(bounds: tuple[int, ...], sizes: Any) -> Any:
    if not bounds:
        raise InvalidArgument("Bounded needs an array with at least one axis, not a scalar")
    parts = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    # Host values stay in NumPy, so that a loader's thread never has to wait for a device.
    xp: Any = jnp if any(isinstance(part, jax.Array) for part in parts) else np
    parts = [_saturate(part) for part in parts]
    if isinstance(sizes, tuple | list):
        fits = len(parts) == len(bounds) and all(part.ndim == 0 for part in parts)
    else:
        fits = parts[0].shape in ((), (len(bounds),))
    if not fits:
        raise InvalidArgument(
            f"Bounded needs one size, or one for each axis of the shape {bounds}, but got {sizes}"
        )
    if parts[0].ndim == 1:
        return parts[0]
    return xp.stack([*parts, *map(np.int32, bounds[len(parts) :])])


def _saturate(size: Any) -> Any:
    """Narrow to int32 so that a size that was out of bounds stays so, instead of wrapping."""
    if type(size) is int:
        return np.int32(min(max(size, _INT32.min), _INT32.max))
    size = size if isinstance(size, jax.Array) else np.asarray(size)
    if not jnp.issubdtype(size.dtype, np.integer):
        raise InvalidArgument(f"the sizes of a Bounded must be integers, not {size.dtype}")
    own = jnp.iinfo(size.dtype)
    if own.max > _INT32.max:
        size = size.clip(max(own.min, _INT32.min), _INT32.max)
    return size.astype(np.int32)
