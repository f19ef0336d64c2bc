"""Writes arrays in host memory straight into the shards of new arrays, on ferry's own streams."""

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy.typing as npt
from jax import lax

from ferry._core import Buffer
from ferry.jax import _devices
from ferry.jax._compat import dtypes
from ferry.jax._transfers import blanks
from ferry.jax._transfers.routes import Route

# What is converted or replicated passes through pinned memory in pieces of this size.
_PIECE_BYTES = 8 << 20
# ferry's pipeline stages a smaller array even if it is pinned.
_LEAST_SHARED_BYTES = 16 << 10
_INT32 = np.dtype(np.int32)


class Leaf(NamedTuple):
    """An array to send. That of a `Bounded` is its live part, and so smaller than its route."""

    route: Route
    array: npt.NDArray[Any]

    @property
    def is_short(self) -> bool:
        """Whether the result has padding."""
        return bool(self.array.shape != self.route.aval.shape)

    def copy(self) -> Any:
        """The result, by XLA's own copy."""
        if not self.is_short:
            return self.route.copy(self.array)
        padded = np.zeros(self.route.aval.shape, self.array.dtype)
        padded[tuple(map(slice, self.array.shape))] = self.array
        return self.route.copy(padded)


def send(leaves: dict[int, Leaf]) -> dict[int, Any]:
    """The result for each leaf. They are complete on their devices when this returns."""
    results = {}
    groups: dict[tuple[tuple[jax.Device, ...], bool], dict[int, Leaf]] = {}
    for index, leaf in leaves.items():
        route, is_short = leaf.route, leaf.is_short
        if route.is_filled and (not is_short or _can_spread(route)):
            groups.setdefault((route.devices, is_short), {})[index] = leaf
        else:
            results[index] = leaf.copy()
    uploads, filled = _Uploads(), {}
    for (devices, is_short), group in groups.items():
        arrays = _allocate(devices, list(group.values()), is_short)
        for place, (index, leaf) in enumerate(group.items()):
            if arrays is None:
                results[index] = leaf.copy()
                continue
            shards, sizes = arrays[place], arrays[len(group) + place] if is_short else None
            _add_leaf(uploads, leaf, shards, sizes)
            filled[index] = shards, sizes
    uploads.finish()
    for index, (shards, sizes) in filled.items():
        results[index] = leaves[index].route.join(_pad(shards, sizes) if sizes else shards)
    return results


def _allocate(
    devices: tuple[jax.Device, ...], leaves: list[Leaf], are_short: bool
) -> list[list[Any]] | None:
    """The shards of each leaf, and then those of any sizes. None if XLA had better copy them."""
    types = [(leaf.route.shard_shape, leaf.route.aval.dtype) for leaf in leaves]
    if devices[0].platform == "cpu":  # There a program could have to wait for one of XLA's threads.
        zeros = (np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in types)
        return [
            jax.block_until_ready(leaf.route.copy_shards([each] * len(devices)))
            for leaf, each in zip(leaves, zeros, strict=True)
        ]
    if are_short:
        types += [((leaf.array.ndim,), _INT32) for leaf in leaves]
    return blanks.take(devices, tuple(types), insists=are_short)


def _add_leaf(uploads: "_Uploads", leaf: Leaf, shards: list[Any], sizes: list[Any] | None) -> None:
    """A short leaf's live elements go densely to the front of each shard, with their sizes."""
    route = leaf.route
    parts: dict[Any, tuple[npt.NDArray[Any], list[tuple[jax.Device, Any]]]] = {}
    for place, (device, view) in enumerate(zip(route.devices, route.cut(leaf.array), strict=True)):
        parts.setdefault(route.starts[place], (view, []))[1].append((device, shards[place]))
        if sizes is not None:
            uploads.add(np.array(view.shape, _INT32), _INT32, [(device, sizes[place])])
    for view, places in parts.values():
        uploads.add(view, route.aval.dtype, places)


class _Uploads:
    """Gathers each device's copies into one transfer, and runs the devices' side by side."""

    def __init__(self) -> None:
        self._gathered: dict[jax.Device, list[tuple[Any, int, npt.NDArray[Any]]]] = {}
        self._staged_bytes = 0
        self._rounds: collections.deque[list[Buffer]] = collections.deque()

    def add(self, view: npt.NDArray[Any], dtype: Any, places: list[tuple[jax.Device, Any]]) -> None:
        """Send `view`, as `dtype`, to the start of each device's array."""
        if view.size == 0:
            return
        is_shared = len(places) > 1 and view.nbytes >= _LEAST_SHARED_BYTES
        # Sub-byte elements are packed as they are staged, which only the pipeline can do.
        if view.dtype == dtype and not (is_shared and jax.dtypes.itemsize_bits(dtype) >= 8):
            self._gather(view, 0, places)
            return
        done = 0
        for piece in _cut(view, _PIECE_BYTES // dtype.itemsize):
            staged = _devices.bound(places[0][0]).pinned_empty(piece.shape, dtype)
            with np.errstate(over="ignore"):
                np.copyto(staged, piece, casting="unsafe")
            self._gather(staged, done, places)
            done += staged.nbytes
            self._staged_bytes += staged.nbytes
            if self._staged_bytes >= _PIECE_BYTES:
                self._start()
                self._wait(rounds_left=1)

    def finish(self) -> None:
        """Send what is left, and wait for all."""
        self._start()
        self._wait(rounds_left=0)

    def _gather(self, view: Any, offset: int, places: list[tuple[jax.Device, Any]]) -> None:
        for device, array in places:
            address = array.unsafe_buffer_pointer() + offset
            self._gathered.setdefault(device, []).append((array, address, view))

    def _start(self) -> None:
        started = []
        for device, copies in self._gathered.items():
            arrays, addresses, views = zip(*copies, strict=True)
            started.append(_devices.bound(device)._start_upload(views, addresses, arrays))
        self._rounds.append(started)
        self._gathered, self._staged_bytes = {}, 0

    def _wait(self, rounds_left: int) -> None:
        while len(self._rounds) > rounds_left:
            for buffer in self._rounds.popleft():
                buffer._wait()


def _cut(view: npt.NDArray[Any], most: int) -> Iterator[npt.NDArray[Any]]:
    """Views of at most `most` elements, in row-major order."""
    if view.size <= most:
        yield view
    elif rows := most // (view.size // len(view)):
        yield from (view[start : start + rows] for start in range(0, len(view), rows))
    else:
        for row in view:
            yield from _cut(row, most)


def _can_spread(route: Route) -> bool:
    """The CPU has no link to spare, and `_spread` counts in 32 bits and pads with a constant."""
    fits = math.prod(route.shard_shape) < 1 << 31 and not dtypes.is_float6(route.aval.dtype)
    return route.devices[0].platform != "cpu" and fits


def _pad(shards: list[Any], sizes: list[Any]) -> list[Any]:
    """Each shard is padded alone, so the user's mesh must not apply, and NaNs are only data."""
    with jax.set_mesh(None), jax.debug_nans(False), jax.debug_infs(False):
        return [_spread(shard, live) for shard, live in zip(shards, sizes, strict=True)]


@jax.jit
def _spread(dense: jax.Array, sizes: jax.Array) -> jax.Array:
    """Move the live elements from the front of an array to their places, with zeros around them."""
    indices = [lax.broadcasted_iota(np.uint32, dense.shape, axis) for axis in range(dense.ndim)]
    limits = [sizes[axis].astype(np.uint32) for axis in range(dense.ndim)]
    source, is_live = indices[0], indices[0] < limits[0]
    for index, limit in zip(indices[1:], limits[1:], strict=True):
        source, is_live = source * limit + index, is_live & (index < limit)
    return lax.select(is_live, dense.ravel().at[source].get(mode="clip"), lax.full_like(dense, 0))
