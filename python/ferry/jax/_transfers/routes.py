"""What an array in host memory becomes on the devices, and which part goes to each.

JAX has many rules for a result's type and placement. None is repeated here: JAX is given an empty
array of the same type, rank and target, and its answer is copied.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy.typing as npt

from ferry.jax import _devices
from ferry.jax._compat import dtypes, private

# Up to this size a converted copy of an array is no burden.
SMALL_BYTES = 16 << 20
_MAX_SHAPES = 4096


class Route:
    """The way to the devices for arrays of one shape and dtype."""

    def __init__(self, sample: "_Sample", shape: tuple[int, ...], dtype: Any) -> None:
        self._sample = sample
        self.aval, self.devices = sample.aval.update(shape=shape), sample.devices
        self.shard_shape: tuple[int, ...] = sample.sharding.shard_shape(shape)
        # Gives a view of an array for each device. Those with equal `starts` get the same part.
        self.cut: Callable[[Any], Sequence[Any]]
        if self.shard_shape == shape:
            count = len(self.devices)
            self.cut, self.starts = lambda array: (array,) * count, [()] * count
        else:
            indices = list(map(sample.sharding.devices_indices_map(shape).get, self.devices))
            self.cut = operator.itemgetter(*indices)
            self.starts = [tuple(each.start for each in index) for index in indices]
        # Has XLA copy an array into memory of its own, before it returns.
        self.copy = self._make_copy()
        # Whether ferry could write the shards instead, and whether it does.
        self.can_fill = self.is_filled = sample.can_fill and self.aval.size > 0
        if self.devices[0].platform == "cpu":
            # Nothing beats XLA's single copy, unless it would first convert a large array whole.
            nbytes = self.aval.size * self.aval.dtype.itemsize
            self.is_filled &= self.aval.dtype != dtype and nbytes > SMALL_BYTES

    def join(self, shards: list[Any]) -> Any:
        """The array that consists of these, one for each device."""
        return private.ArrayImpl(
            self.aval, self._sample.sharding, shards, self._sample.is_committed, True
        )

    def make_handler(self) -> Any:
        """What turns an executable's result into such an array."""
        return private.result_handler(self.aval, self._sample.sharding, self._sample.is_committed)

    def copy_shards(self, views: Sequence[Any]) -> list[Any]:
        """An array on each device, by XLA's own copy."""
        aval = self._sample.shard_aval.update(shape=self.shard_shape)
        return [
            private.batched_device_put(aval, sharding, [view], [device], True, True)
            for device, sharding, view in zip(
                self.devices, self._sample.shardings, views, strict=True
            )
        ]

    def _make_copy(self) -> Callable[[Any], Any]:
        """A closure, since looking up these names would be a tenth of a small array's cost."""
        put, cut = private.batched_device_put, self.cut
        aval, sharding = self.aval, self._sample.sharding
        devices, is_committed = list(self.devices), self._sample.is_committed
        if len(devices) == 1:
            return lambda array: put(aval, sharding, [array], devices, is_committed, True)
        # Before JAX 0.12, jaxlib fails a forced copy if only some of the views share an address.
        are_apart = aval.size > 0 and len(set(self.starts)) == len(devices)
        is_replicated = sharding.is_fully_replicated

        def copy(array: npt.NDArray[Any]) -> Any:
            if is_replicated or (are_apart and array.flags.forc):
                return put(aval, sharding, cut(array), devices, is_committed, True)
            return self.join(self.copy_shards(cut(array)))

        return copy


class _Sample(NamedTuple):
    """What JAX made of an empty array."""

    aval: Any
    sharding: Any
    is_committed: bool
    devices: tuple[jax.Device, ...]
    shard_aval: Any
    shardings: list[Any]  # Those of its shards.
    can_fill: bool


class Routes(dict[tuple[tuple[int, ...], Any], Route | None]):
    """Those for one target under one thread's settings, by shape and dtype, found on first use.

    A Python scalar's type stands for its dtype. None leaves the array to JAX.
    """

    def __init__(self, target: Any) -> None:
        self.target = target
        self._samples: dict[tuple[int, Any], _Sample | None] = {}

    @functools.cached_property
    def replicated(self) -> "Routes":
        """Those that give a whole array to each of the same devices."""
        if isinstance(self.target, jax.NamedSharding):
            return Routes(self.target.update(spec=jax.P()))
        return Routes(jax.P()) if isinstance(self.target, jax.P) else self

    def __missing__(self, key: tuple[tuple[int, ...], Any]) -> Route | None:
        if len(self) >= _MAX_SHAPES:
            self.clear()
        route = self[key] = self._find(*key)
        return route

    def _find(self, shape: tuple[int, ...], dtype: Any) -> Route | None:
        if (len(shape), dtype) not in self._samples:
            self._samples[len(shape), dtype] = _ask_jax(self.target, len(shape), dtype)
        if (sample := self._samples[len(shape), dtype]) is None:
            return None
        try:
            return Route(sample, shape, dtype)
        except ValueError:  # The sharding does not divide the shape.
            return None


def _is_local_placement(target: Any) -> bool:
    """Across processes JAX compares the values, in a collective that a sample must not start."""
    if isinstance(target, jax.P):
        mesh = private.get_concrete_mesh()
        return not (mesh.empty or mesh.is_multi_process or target.unreduced)
    if isinstance(target, jax.NamedSharding):
        is_local = isinstance(target.mesh, jax.sharding.Mesh) and target.is_fully_addressable
        return is_local and not target.spec.unreduced
    if isinstance(target, jax.sharding.Sharding):
        return target.is_fully_addressable
    return target is None or isinstance(target, jax.Device)


def _ask_jax(target: Any, rank: int, dtype: Any) -> _Sample | None:
    if not _is_local_placement(target) or dtype == jax.dtypes.float0:
        return None
    try:
        empty = dtype() if isinstance(dtype, type) else np.zeros((0,) * rank, dtype)
        sample = jax.device_put(empty, target)
    except Exception:  # JAX raises it again for the leaf itself.
        return None
    if not isinstance(sample, jax.Array) or not sample.is_fully_addressable:
        return None
    if not (jax.numpy.issubdtype(sample.dtype, np.number) or sample.dtype == np.bool_):
        return None
    shards = [shard.data for shard in sample.addressable_shards]
    devices = tuple(shard.device for shard in shards)
    can_fill = (
        _devices.platform_of(devices[0]) in ("cpu", "cuda", "rocm")
        and sample.sharding.memory_kind == devices[0].default_memory().kind
        and dtypes.is_carried(sample.dtype)
    )
    return _Sample(
        jax.typeof(sample),
        sample.sharding,
        sample.committed,
        devices,
        jax.typeof(shards[0]),
        [shard.sharding for shard in shards],
        can_fill,
    )
