"""Between pytrees and the flat items that custom calls carry.

An item is a tuple shape with one leaf for each array or `Bounded` of the tree. In a program a
bounded leaf is two buffers: its padded data, then its sizes.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ferry._core import InvalidArgument, Shape
from ferry.jax import _opaque
from ferry.jax._bounded import Bounded, is_bounded
from ferry.jax._compat import dtypes, features, private
from ferry.jax._refusals import NotASpec, NotSupported, WrongType


@dataclasses.dataclass(frozen=True, slots=True)
class Leaf:
    """An item's leaf while a program is traced, when its dimensions may still be symbolic."""

    dtype: Any
    dims: tuple[Any, ...]
    dynamic_axes: tuple[int, ...] = ()
    opaque: Any = None  # The type that the program sees, if the leaf only stands for it.

    def to_shape(self) -> Shape:
        """A custom call's shapes are text in the program, which XLA cannot refine."""
        if any(map(jax.export.is_symbolic_dim, self.dims)):
            raise InvalidArgument(
                f"cannot compile a call or make a feed for {self}, which has a symbolic shape: "
                "pad it to a fixed bound, and use Bounded"
            )
        return Shape.array(self.dtype, self.dims, dynamic_axes=self.dynamic_axes)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.dims))}]"


def leaf_name(root: str, path: Any) -> str:
    """What messages call a leaf, such as "value['x']"."""
    return root + jax.tree_util.keystr(path)


def parse_texts(spec: Any) -> Any:
    """The same pytree, with a shape in place of each shape's text."""

    def parse(path: Any, leaf: Any) -> Any:
        try:
            return Shape(leaf) if isinstance(leaf, str) else leaf
        except InvalidArgument as error:
            raise NotASpec(f"{leaf_name('spec', path)}: {error}") from None

    return jax.tree_util.tree_map_with_path(parse, spec, is_leaf=is_bounded)


def leaves_of_spec(spec: Any) -> tuple[tuple[Leaf, ...], Any]:
    """The leaves of the item that a pytree of specs describes, and their structure."""
    found = jax.tree_util.tree_map_with_path(_spec_leaves, parse_texts(spec), is_leaf=is_bounded)
    leaves, structure = jax.tree.flatten(found)
    return tuple(leaves), structure


def shape_of_leaves(leaves: Iterable[Leaf]) -> Shape:
    """Their item, which a compiled program or a queue needs."""
    return Shape.tuple([leaf.to_shape() for leaf in leaves])


def find_sharded_leaf(spec: Any) -> str | None:
    """The name of a leaf of a spec that has been given a sharding over several devices."""
    for path, leaf in jax.tree_util.tree_leaves_with_path(spec, is_leaf=is_bounded):
        array = leaf.data if is_bounded(leaf) else leaf
        sharding = getattr(array, "sharding", None)
        if not isinstance(sharding, jax.sharding.Sharding) or sharding.num_devices <= 1:
            continue
        # Under `jax.set_mesh`, JAX itself replicates any array, and any result of `eval_shape`.
        mesh = getattr(sharding, "mesh", None)
        is_jaxs_choice = isinstance(mesh, jax.sharding.AbstractMesh) or (
            isinstance(array, jax.Array) and not jax.sharding.get_abstract_mesh().empty
        )
        if not (is_jaxs_choice and sharding.is_fully_replicated):
            return leaf_name("spec", path)
    return None


def _spec_leaves(path: Any, spec: Any) -> Any:
    """A leaf in the types that JAX computes in, or nested tuples of them."""
    name = leaf_name("spec", path)
    if isinstance(spec, Shape):
        if spec.dtype is not None:
            return _make_leaf(name, spec.dtype, spec.dims, spec.dynamic_axes)
        if spec.leaves == (spec,):
            raise InvalidArgument(f"{name} is a token, which a JAX program cannot be fed")
        return tuple(_spec_leaves(path, child) for child in spec.children)
    array = spec.data if is_bounded(spec) else spec
    if not (hasattr(array, "shape") and hasattr(array, "dtype")) or isinstance(array, type):
        raise NotASpec(
            f"{name} is {array!r}, which has no shape and dtype: "
            "use a jax.ShapeDtypeStruct, an example array, or a ferry.Shape or its text"
        )
    dims = tuple(array.shape) if isinstance(array.shape, Iterable) else (array.shape,)
    return _make_leaf(name, array.dtype, dims, range(len(dims)) if is_bounded(spec) else ())


def find_plain_leaf(array: Any) -> Leaf | None:
    """A quick way to the leaf for the usual array or spec, whose type JAX takes as it is."""
    dtype, dims = getattr(array, "dtype", None), getattr(array, "shape", None)
    if not isinstance(dtype, np.dtype) or type(dims) is not tuple or is_bounded(array):
        return None
    if any(type(dim) is not int for dim in dims) or jax.dtypes.canonicalize_dtype(dtype) != dtype:
        return None
    return _try_make_leaf(dtype, dims)


@functools.lru_cache(maxsize=1024)
def _try_make_leaf(dtype: Any, dims: tuple[int, ...]) -> Leaf | None:
    try:
        return _make_leaf("", dtype, dims)
    except InvalidArgument:
        return None  # The long way knows the leaf's name, for the message.


def _make_leaf(name: str, dtype: Any, dims: Iterable[Any], dynamic: Iterable[int] = ()) -> Leaf:
    opaque, dims = None, tuple(dims)
    if _opaque.is_opaque(dtype):
        opaque, (dtype, added) = dtype, _opaque.plain_type(dtype)
        dims = (*dims, *added)
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):  # type: ignore[attr-defined]
        raise WrongType(f"{name} has the type {dtype}, which has no bytes: leave it out")
    if not dtypes.is_carried(dtype):
        first = dtypes.first_jax_with(dtype)
        when = f" before JAX {first}" if first else ""
        raise InvalidArgument(
            f"{name} has the type {np.dtype(dtype)}, which XLA cannot pass to a custom call{when}: "
            "convert it to a wider type with astype"
        )
    if dtypes.is_float6(dtype) and 0 in dims:
        raise InvalidArgument(
            f"{name} is an empty array of {np.dtype(dtype)}, on which XLA's compiler crashes: "
            "leave it out, or give it a wider type"
        )
    is_symbolic = jax.export.is_symbolic_dim
    fixed = [0 if is_symbolic(dim) else dim for dim in dims]
    try:
        shape = Shape.array(jax.dtypes.canonicalize_dtype(dtype), fixed, dynamic_axes=(*dynamic,))
    except InvalidArgument as error:
        raise WrongType(f"{name}: {error}") from None
    dims = [dim if is_symbolic(dim) else size for dim, size in zip(dims, shape.dims, strict=True)]
    return Leaf(shape.dtype, tuple(dims), shape.dynamic_axes, opaque)


def flatten_value(value: Any) -> tuple[list[Any], tuple[bool, ...], Any]:
    """A traced value's buffers, which of its leaves are bounded, and their structure."""
    leaves, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=is_bounded)
    buffers: list[Any] = []
    for path, leaf in leaves:
        buffers += map(in_device_memory, operands_of(leaf_name("value", path), leaf))
    types = [getattr(leaf.data if is_bounded(leaf) else leaf, "dtype", None) for _, leaf in leaves]
    if any(map(_opaque.is_opaque, types)):
        marks = (_opaque.Typed(dtype) if _opaque.is_opaque(dtype) else 0 for dtype in types)
        structure = _graft(structure, map(jax.tree.structure, marks))
    return buffers, tuple(is_bounded(leaf) for _, leaf in leaves), structure


def _graft(structure: Any, parts: Iterator[Any]) -> Any:
    """The structure with these in place of its leaves. It runs none of the user's classes' code."""
    node = structure.node_data()
    if node is None:
        return next(parts)
    children = [_graft(child, parts) for child in structure.children()]
    return structure.from_node_data_and_children(jax.tree_util.default_registry, node, children)


def operands_of(name: str, leaf: Any) -> list[Any]:
    """A leaf's buffers. It refuses what a custom call cannot take."""
    data = leaf.data if is_bounded(leaf) else leaf
    try:
        aval = jax.typeof(data)
        sizes = jax.typeof(leaf.sizes) if is_bounded(leaf) else None
    except TypeError as error:
        raise WrongType(f"{name} is not an array: {error}") from None
    _check_type(name, aval)
    if sizes is not None and (sizes.shape, sizes.dtype) != ((aval.ndim,), np.int32):
        raise InvalidArgument(
            f"{name} is a Bounded of {aval.str_short()} with the sizes {sizes.str_short()}, as "
            "stacking or mapping one leaves it: build it with Bounded(data, sizes) instead"
        )
    if _opaque.is_opaque(aval.dtype):
        plain = _opaque.to_plain(data)
        if sizes is None:
            return [plain]
        return [plain, jnp.append(leaf.sizes, np.array(plain.shape[aval.ndim :], np.int32))]
    spec = aval.sharding.spec
    if spec.unreduced:  # Its shards are terms, and the host is to get their sum.
        summed = jax.sharding.PartitionSpec(*getattr(spec, "partitions", spec))  # JAX 0.9 has none.
        data = jax.sharding.reshard(data, aval.sharding.update(spec=summed))
    if getattr(jax.typeof(data), "is_high", False):
        raise InvalidArgument(
            f"{name} is {aval.str_short()}, and this JAX cannot pass what is unreduced in a "
            "shard_map to a custom call: sum it first, with lax.psum"
        )
    return [data, leaf.sizes] if is_bounded(leaf) else [data]


def in_device_memory(buffer: Any) -> Any:
    """XLA would hand a call an offloaded array as it is, and not say that it is on the host."""
    if getattr(jax.typeof(buffer), "memory_space", None) != jax.memory.Space.Host:
        return buffer
    return jax.device_put(buffer, jax.memory.Space.Device)


def _check_type(name: str, aval: Any) -> None:
    features.CALLS.require()
    if not isinstance(aval, private.ShapedArray):
        raise NotSupported(f"{name} is {aval}, not an array: read a Ref first, with ref[...]")
    if find_plain_leaf(aval) is None:
        _make_leaf(name, aval.dtype, aval.shape)


def leaves_of_buffers(avals: Iterable[Any], bounded: Sequence[bool]) -> list[Leaf | None]:
    """The leaves that buffers of these types hold, with None for a token."""
    arrays = (leaf.data if is_bounded(leaf) else leaf for leaf in gather_leaves(avals, bounded))
    return [
        None
        if aval is private.abstract_token
        else Leaf(aval.dtype, aval.shape, tuple(range(aval.ndim)) if dynamic else ())
        for aval, dynamic in zip(arrays, bounded, strict=True)
    ]


def shape_of_buffers(avals: Iterable[Any], bounded: Sequence[bool]) -> Shape:
    """The item that buffers of these types hold."""
    leaves = leaves_of_buffers(avals, bounded)
    return Shape.tuple([leaf.to_shape() if leaf else "token[]" for leaf in leaves])


def buffer_types(leaves: Iterable[Shape | Leaf]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The dimensions and dtype of each buffer of an item's leaves."""
    for leaf in leaves:
        yield leaf.dims, leaf.dtype
        if leaf.dynamic_axes:
            yield (len(leaf.dims),), np.dtype(np.int32)


def unflatten(leaves: Sequence[Leaf], structure: Any, buffers: Iterable[Any]) -> Any:
    """In a program, the pytree that an item's buffers make."""
    values = gather_leaves(buffers, (bool(leaf.dynamic_axes) for leaf in leaves))
    return structure.unflatten(map(_restore_type, values, leaves))


def _restore_type(value: Any, leaf: Leaf) -> Any:
    if leaf.opaque is None:
        return value
    if not is_bounded(value):
        return _opaque.from_plain(value, leaf.opaque)
    data = _opaque.from_plain(value.data, leaf.opaque)
    return Bounded.tree_unflatten(None, (data, value.sizes[: data.ndim]))


def accept(value: Any, wanted: str | None) -> Any:
    """The array-like for a host's value. `wanted` names the leaf's opaque type, if it has one."""
    if not is_bounded(value):
        return value if wanted is None else _opaque.accept(value, wanted)
    if wanted is None:
        return value
    data = _opaque.accept(value.data, wanted)
    return Bounded(data, [*np.asarray(value.sizes), *data.shape[value.data.ndim :]])


def gather_leaves(buffers: Iterable[Any], bounded: Iterable[bool]) -> list[Any]:
    """An item's leaves, with each bounded pair of buffers as a `Bounded`."""
    rest = iter(buffers)
    return [
        Bounded.tree_unflatten(None, (next(rest), next(rest))) if dynamic else next(rest)
        for dynamic in bounded
    ]
