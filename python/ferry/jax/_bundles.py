"""Joins an item's small leaves in one buffer, so that a GPU moves them as one copy.

A driver charges for each leaf, even in a batch, while XLA fills or splits the buffer in kernels
that it can fuse with the program's own. The buffer holds 32-bit words, which makes the commonest
leaves plain slices of it. docs/custom-calls.md has the contract.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferry._core import Shape
from ferry.jax._compat import dtypes, features, private

# A larger leaf takes longer to cross than its copy takes to submit.
_MAX_LEAF_BYTES = 16 << 10
# Launching a kernel costs about as much as this many members of a batch.
_LEAST_COPIES_SAVED = 3
# With many more operands than this, XLA compiles slowly and gives each a kernel of its own.
_MAX_OPERANDS = 32
_WORD = np.dtype(np.uint32)


@dataclasses.dataclass(frozen=True)
class _Member:
    buffer: int  # Its index among the item's buffers, were there no bundle.
    leaf: Shape
    offset: int

    @property
    def end(self) -> int:
        return self.offset + self.leaf.device_nbytes


@dataclasses.dataclass(frozen=True)
class Bundle:
    """Which of an item's leaves share a buffer, and where. One that is false changes nothing.

    The methods take a call's operands or results, in which the item begins at `start`.
    """

    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    members: tuple[_Member, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.members)

    def types(self, avals: Sequence[Any], start: int) -> list[Any]:
        """The types of the buffers that the call has in place of `avals`."""
        if not self:
            return list(avals)
        return self._replace(avals, start, private.ShapedArray((self._words,), _WORD))

    def join(self, values: Sequence[Any], start: int) -> list[Any]:
        """The operands that the call takes in place of these MLIR values."""
        if not self:
            return list(values)
        ends = [member.offset for member in self.members[1:]] + [self._words * _WORD.itemsize]
        # Widening once, at the end, compiles much faster than widening each narrow leaf.
        unit = _unsigned(min(_WORD.itemsize, *(m.leaf.dtype.itemsize for m in self.members)))
        parts = [
            _to_units(values[start + member.buffer], member.leaf, unit, end - member.offset)
            for member, end in zip(self.members, ends, strict=True)
        ]
        ratio = _WORD.itemsize // unit.itemsize
        words = _concatenate_in_groups(parts, unit)
        if ratio > 1:
            rows = _op("reshape", [words], (self._words, ratio), unit)
            words = _op("bitcast_convert", [rows], (self._words,), _WORD)
        return self._replace(values, start, words)

    def split(self, values: Sequence[Any], start: int) -> list[Any]:
        """The MLIR values that the call's results stand for."""
        results = list(values)
        if self:
            words = results.pop(start)
            for member in self.members:
                results.insert(start + member.buffer, _from_words(words, member))
        return results

    @property
    def _words(self) -> int:
        return _words_for(self.members[-1].end)

    def _replace(self, buffers: Sequence[Any], start: int, bundle: Any) -> list[Any]:
        inside = {member.buffer for member in self.members}
        others = (buffer for i, buffer in enumerate(buffers[start:]) if i not in inside)
        return [*buffers[:start], bundle, *others]


NONE = Bundle()


def plan(shape: Shape, attribute: str) -> Bundle:
    """The bundle for an item on a GPU, if one pays, to be described in that attribute."""
    leaves = shape.leaves
    runs = _runs_of(leaves)
    if sum(len(run) - 1 for run in runs) < _LEAST_COPIES_SAVED or features.BUNDLES.cause:
        return NONE
    on_host = _payload_offsets(leaves)
    buffers = [0, *itertools.accumulate(2 if leaf.dynamic_axes else 1 for leaf in leaves)]
    offsets = np.full(len(leaves), -1, np.int64)
    members: list[_Member] = []
    for run in runs:
        shift = (_round_up(members[-1].end, 16) if members else 0) - on_host[run[0]]
        for index in run:
            offsets[index] = offset = on_host[index] + shift
            members.append(_Member(buffers[index], leaves[index], offset))
    return Bundle({attribute: offsets}, tuple(members))


def _runs_of(leaves: Sequence[Shape]) -> list[list[int]]:
    """The indices of small leaves that are neighbours on the host, since only those can join."""
    filled = (index for index, leaf in enumerate(leaves) if leaf.device_nbytes > 0)
    groups = itertools.groupby(filled, lambda index: _can_bundle(leaves[index]))
    runs = (list(group) for is_small, group in groups if is_small)
    return [run for run in runs if len(run) > 1]


def _can_bundle(leaf: Shape) -> bool:
    has_bytes = _bits_of(leaf) >= 8 and not dtypes.is_float6(leaf.dtype)
    return leaf.device_nbytes <= _MAX_LEAF_BYTES and not leaf.dynamic_axes and has_bytes


def _payload_offsets(leaves: Sequence[Shape]) -> list[int]:
    """Where ferry puts each leaf in host memory."""
    offsets, end = [], 0
    for leaf in leaves:
        elements = 0 if leaf.dtype is None else math.prod(leaf.dims)
        size = -(-elements * _bits_of(leaf) // 8) if elements else 0
        offsets.append(_round_up(end, 64 if size >= 256 else 16))
        end = offsets[-1] + size + (4 * len(leaf.dims) if leaf.dynamic_axes else 0)
    return offsets


def _bits_of(leaf: Shape) -> int:
    """An element's width on the device. XLA names a type by it, as in s4, bar pred and f6."""
    digits = re.match(r"[a-z]+(\d*)", str(leaf))
    return int(digits[1]) if digits and digits[1] not in ("", "6") else 8


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _words_for(size: int) -> int:
    return -(-size // _WORD.itemsize)


def _to_units(value: Any, leaf: Shape, unit: Any, size: int) -> Any:
    """The leaf's bytes, padded with zeros to `size`. No float is touched, so no NaN can change."""
    count, dtype = math.prod(leaf.dims), leaf.dtype
    value = _op("reshape", [value], (count,), dtype)
    if dtype.kind == "c":
        dtype = np.finfo(dtype).dtype
        halves = [_op(half, [value], (count,), dtype) for half in ("real", "imag")]
        columns = [_op("reshape", [half], (count, 1), dtype) for half in halves]
        pairs = _concatenate(columns, (count, 2), dtype)
        count *= 2
        value = _op("reshape", [pairs], (count,), dtype)
    bits = _unsigned(dtype.itemsize)
    value = _op("convert" if dtype == np.bool_ else "bitcast_convert", [value], (count,), bits)
    count = leaf.device_nbytes // unit.itemsize
    return _pad(_reinterpret(value, bits, unit, count), count, size // unit.itemsize, unit)


def _from_words(words: Any, member: _Member) -> Any:
    leaf = member.leaf
    dtype = np.finfo(leaf.dtype).dtype if leaf.dtype.kind == "c" else leaf.dtype
    bits, count = _unsigned(dtype.itemsize), leaf.device_nbytes // dtype.itemsize
    first, last = member.offset // _WORD.itemsize, _words_for(member.end)
    value = _slice(words, range(first, last), _WORD)
    value = _reinterpret(value, _WORD, bits, (last - first) * _WORD.itemsize // bits.itemsize)
    value = _slice(value, range(count), bits)
    value = _op("convert" if dtype == np.bool_ else "bitcast_convert", [value], (count,), dtype)
    if leaf.dtype.kind == "c":
        halves = [_slice(value, range(half, count, 2), dtype) for half in (0, 1)]
        value = _op("complex", halves, (count // 2,), leaf.dtype)
    return _op("reshape", [value], leaf.dims, leaf.dtype)


def _unsigned(size: int) -> Any:
    return np.dtype(f"u{size}")


def _reinterpret(value: Any, old: Any, new: Any, count: int) -> Any:
    """The bytes of an unsigned vector as `count` elements of another width.

    XLA would expand a `bitcast_convert` between widths into a kernel of its own for each leaf.
    """
    if old.itemsize < new.itemsize:
        ratio, joined = new.itemsize // old.itemsize, _splat(0, (count,), new)
        for lane in range(ratio):
            part = _slice(value, range(lane, count * ratio, ratio), old)
            part = _op("convert", [part], (count,), new)
            shift = _splat(8 * old.itemsize * lane, (count,), new)
            part = _op("shift_left", [part, shift], (count,), new)
            joined = _op("or", [joined, part], (count,), new)
        return joined
    if old.itemsize > new.itemsize:
        ratio = old.itemsize // new.itemsize
        dims = (count // ratio, ratio)
        rows = _op("broadcast_in_dim", [value], dims, old, broadcast_dimensions=_integers(0))
        lanes = _op("iota", [], dims, old, iota_dimension=_integer(1))
        shifts = _op("multiply", [lanes, _splat(8 * new.itemsize, dims, old)], dims, old)
        parts = _op("convert", [_op("shift_right_logical", [rows, shifts], dims, old)], dims, new)
        return _op("reshape", [parts], (count,), new)
    return value


def _pad(vector: Any, count: int, length: int, dtype: Any) -> Any:
    return _op(
        "pad",
        [vector, _splat(0, (), dtype)],
        (length,),
        dtype,
        edge_padding_low=_integers(0),
        edge_padding_high=_integers(length - count),
        interior_padding=_integers(0),
    )


def _concatenate(parts: Sequence[Any], dims: Sequence[int], dtype: Any) -> Any:
    """Along the last axis."""
    return _op("concatenate", parts, dims, dtype, dimension=_integer(len(dims) - 1))


def _concatenate_in_groups(vectors: Sequence[Any], dtype: Any) -> Any:
    """The barriers keep XLA from merging the groups again."""
    if len(vectors) <= _MAX_OPERANDS:
        return _concatenate(vectors, (sum(vector.type.shape[0] for vector in vectors),), dtype)
    groups = [
        _concatenate_in_groups(vectors[start : start + _MAX_OPERANDS], dtype)
        for start in range(0, len(vectors), _MAX_OPERANDS)
    ]
    apart = [private.OptimizationBarrierOp([group]).results[0] for group in groups]
    return _concatenate_in_groups(apart, dtype)


def _slice(vector: Any, indices: range, dtype: Any) -> Any:
    start, limit, stride = map(_integers, (indices.start, indices.stop, indices.step))
    dims = (len(indices),)
    return _op(
        "slice", [vector], dims, dtype, start_indices=start, limit_indices=limit, strides=stride
    )


def _splat(number: int, dims: Sequence[int], dtype: Any) -> Any:
    element = private.ir.IntegerAttr.get(private.dtype_to_ir_type(dtype), number)
    value = private.ir.DenseElementsAttr.get_splat(_type(dims, dtype), element)
    return _op("constant", [], dims, dtype, value=value)


def _integer(number: int) -> Any:
    return private.ir.IntegerAttr.get(private.ir.IntegerType.get_signless(64), number)


def _integers(*numbers: int) -> Any:
    return private.ir.DenseI64ArrayAttr.get(list(numbers))


def _op(name: str, operands: Sequence[Any], dims: Sequence[int], dtype: Any, **attrs: Any) -> Any:
    """These are emitted directly, since tracing would subject them to the program's settings."""
    create = private.ir.Operation.create
    return create(f"stablehlo.{name}", [_type(dims, dtype)], list(operands), attrs).result


def _type(dims: Sequence[int], dtype: Any) -> Any:
    return private.ir.RankedTensorType.get(list(dims), private.dtype_to_ir_type(dtype))
