"""`device_get`: a tree's arrays, each shard straight into its place on the host."""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ferry import _core
from ferry._core import InvalidArgument
from ferry.jax import _devices, _items
from ferry.jax._bounded import Bounded, live_sizes
from ferry.jax._transfers import blocks, deletions
from ferry.jax._transfers.blocks import Block, Dims

# Ctrl-C is answered between rounds, in each of which a device sends about this much.
ROUND_BYTES = 256 << 20
ROUND_BLOCKS = 1 << 14
# On the CPU JAX joins shards on one thread, which is as quick below this size.
LEAST_CPU_BYTES = 1 << 20


def device_get(tree: Any) -> Any:
    """What `jax.device_get(tree)` gives, through ferry's pinned pipeline.

    All leaves and devices move at once, with no temporary the size of a leaf. A `Bounded` gives its
    live part, as one NumPy array.
    """
    with deletions.held_off(arrays := jax.tree.leaves(tree)):
        try:
            return _get_tree(tree)
        except Exception:
            # However it came to light, an array that has been deleted gives JAX's usual error.
            jax.device_get([each for each in arrays if _is_concrete(each) and each.is_deleted()])
            raise


def _get_tree(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree, is_leaf=_has_live_part)
    bounded = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, Bounded)}
    # A Bounded's sizes must be here before its elements can be asked for.
    results = _Download().run([x.sizes if isinstance(x, Bounded) else x for x in leaves])
    corners = []
    for index, leaf in bounded.items():
        try:
            corners.append(live_sizes(leaf.data.shape, results[index]))
        except InvalidArgument as error:
            path, _ = jax.tree.leaves_with_path(tree, is_leaf=_has_live_part)[index]
            name = _items.leaf_name("tree", path)
            raise InvalidArgument(f"device_get: {name}: {error}") from None
    parts = _Download().run([leaf.data for leaf in bounded.values()], corners) if bounded else []
    for index, part, corner in zip(bounded, parts, corners, strict=True):
        results[index] = part[tuple(map(slice, corner))]
    return jax.tree.unflatten(structure, results)


def _has_live_part(node: Any) -> bool:
    """False for a `Bounded` that is traced, or that a `scan` has stacked, which stays a pytree."""
    if not isinstance(node, Bounded):
        return False
    if not all(_is_concrete(x) or isinstance(x, np.ndarray) for x in (node.data, node.sizes)):
        return False
    return bool(node.sizes.shape == (node.data.ndim,) and node.sizes.dtype.kind in "iu")


def _is_concrete(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)


class _Download:
    """The arrays that ferry moves, and the blocks that each device has to send for them."""

    def __init__(self) -> None:
        self._arrays: list[jax.Array] = []
        self._places: dict[tuple[int, Dims], np.ndarray] = {}
        self._blocks = collections.defaultdict[jax.Device, list[Block]](list)

    def run(self, leaves: list[Any], corners: Sequence[Dims] = ()) -> list[Any]:
        """The leaves on the host. One with a corner may come without what lies outside that."""
        places = [self._add(*pair) for pair in itertools.zip_longest(leaves, corners)]
        pairs = zip(leaves, places, strict=True)
        others = iter(jax.device_get([leaf for leaf, place in pairs if place is None]))
        jax.block_until_ready(self._arrays)
        devices = [_devices.bound(device) for device in self._blocks]
        for each in itertools.zip_longest(*map(_rounds, self._blocks.values())):
            _core.download_blocks(*(pair for pair in zip(devices, each, strict=True) if pair[1]))
        for place in self._places.values():
            place.flags.writeable = False  # As JAX's are.
        return [next(others) if place is None else place for place in places]

    def _add(self, array: Any, live: Dims | None) -> np.ndarray | None:
        """Where the array or its live part will be. None if it is one for JAX."""
        if not _is_concrete(array) or not _can_move(array):
            return None
        live = array.shape if live is None else live
        if (key := (id(array), live)) not in self._places:  # Tied weights cross once.
            place = self._places[key] = np.empty(blocks.corner_to_fetch(array, live), array.dtype)
            self._arrays.append(array)
            for number, index in _distinct_shards(array.sharding, array.shape):
                if (out := place[(*index, ...)]).size:
                    shard = array.addressable_data(number)
                    self._blocks[shard.device].extend(blocks.cut(shard, out))
        return self._places[key]


def _can_move(array: jax.Array) -> bool:
    """Whether ferry can reach the array's elements, and has anything to gain."""
    sharding = array.sharding
    if not _has_plain_elements(array.dtype) or not _distinct_shards(sharding, array.shape):
        return False
    platform = _devices.platform_of(next(iter(sharding.device_set)))
    # JAX shares the memory of an array that is whole on a CPU device.
    if platform == "cpu" and (sharding.is_fully_replicated or array.nbytes < LEAST_CPU_BYTES):
        return False
    guard = jax.config.jax_transfer_guard_device_to_host  # type: ignore[attr-defined, unused-ignore]
    return (
        platform in ("cpu", "cuda", "rocm")
        and sharding.memory_kind in (None, "device")
        and guard not in ("log_explicit", "disallow_explicit")  # JAX then logs or refuses it.
    )


@functools.cache
def _has_plain_elements(dtype: Any) -> bool:
    """XLA does not share typed keys, most narrower types than a byte, or one that DLPack lacks."""
    is_number = jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_
    return is_number and jax.dtypes.itemsize_bits(dtype) >= 8 and dtype.name != "float8_e5m3fnu"


@functools.lru_cache(maxsize=4096)
def _distinct_shards(sharding: Any, shape: Dims) -> list[tuple[int, Any]]:
    """The number and the index of each shard's first replica, which is the one that JAX reads.

    It is empty unless this process has them all.
    """
    try:
        indices = sharding.addressable_devices_indices_map(shape)
    except NotImplementedError:  # The shards of an unreduced array are terms, not parts.
        return []
    shards: dict[Any, Any] = {}
    for number, index in enumerate(indices.values()):
        shards.setdefault(tuple(part.start for part in index), (number, index))
    size = len(shards) * math.prod(sharding.shard_shape(shape))
    return list(shards.values()) if size == math.prod(shape) else []


def _rounds(waiting: list[Block]) -> Iterator[tuple[Block, ...]]:
    first = size = 0
    for count, block in enumerate(waiting, 1):
        size += block.out.nbytes
        if size >= ROUND_BYTES or count - first == ROUND_BLOCKS or count == len(waiting):
            yield tuple(waiting[first:count])
            first, size = count, 0
