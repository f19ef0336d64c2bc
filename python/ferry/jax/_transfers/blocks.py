"""Cuts the leading corner of a `jax.Array` into blocks that are dense in a device's memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy.typing as npt

# A copy costs as much as some tens of KiB on the link. So the padding after each live row is
# skipped if there are few rows, or if there is that much of it.
FEW_ROWS = 256
WIDE_GAP_BYTES = 32 << 10

Dims = tuple[int, ...]


class Block(NamedTuple):
    """The elements of a shard from the index `start` on, which fill `out`."""

    shard: jax.Array
    start: Dims
    out: npt.NDArray[Any]


def corner_to_fetch(array: jax.Array, live: Dims) -> Dims:
    """The live sizes, widened to whole shards on inner axes where that saves many small copies."""
    if live == array.shape or 0 in live:
        return live
    dims, order, corner = array.sharding.shard_shape(array.shape), _axes(array), list(live)
    for position, axis in reversed(list(enumerate(order))):
        if padding := -live[axis] % dims[axis]:
            rows = math.prod(min(live[outer], dims[outer]) for outer in order[:position])
            gap = padding * math.prod(dims[inner] for inner in order[position + 1 :])
            if rows <= FEW_ROWS or gap * array.dtype.itemsize >= WIDE_GAP_BYTES:
                break
            corner[axis] += padding
    return tuple(corner)


def cut(shard: jax.Array, out: npt.NDArray[Any]) -> Iterator[Block]:
    """The blocks that fill `out` with the shard's leading corner of that shape."""
    outer = list(_axes(shard)) if out.shape != shard.shape else []
    # A block is whole on the innermost axes, cut short on the next, and one row of the rest.
    while outer and out.shape[axis := outer.pop()] == shard.shape[axis]:
        pass
    if not outer:
        yield Block(shard, (0,) * out.ndim, out)
        return
    steps = [1 if axis in outer else size for axis, size in enumerate(out.shape)]
    for start in itertools.product(*map(range, itertools.repeat(0), out.shape, steps)):
        place = tuple(slice(first, first + step) for first, step in zip(start, steps, strict=True))
        yield Block(shard, start, out[place])


def _axes(array: Any) -> Sequence[int]:
    """From the slowest varying in the device's memory to the fastest."""
    return array.format.layout.major_to_minor if array.ndim > 1 else range(array.ndim)
