"""Between pytrees and the flat items that custom calls carry.

An item is a tuple shape with one leaf for each array or `Bounded` of the tree. In a program a
bounded leaf is two buffers: its padded data, then its sizes.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ferry._core import InvalidArgument, Shape
from ferry.jax._bounded import Bounded, is_bounded
from ferry.jax._compat import private

# `jax.numpy` names these, but XLA's FFI lacks them or JAX lowers them as another type.
_UNCARRIED = re.compile(r"b?complex32|float6_.*|float8_e5m3fnu|u?int1")


def is_carried(dtype: Any) -> bool:
    """Whether ferry and XLA agree on the bytes of this type of number."""
    return not _UNCARRIED.fullmatch(np.dtype(dtype).name)


def leaf_name(root: str, path: Any) -> str:
    """What messages call a leaf, such as "value['x']"."""
    return root + jax.tree_util.keystr(path)


def parse_texts(spec: Any) -> Any:
    """The same pytree, with a shape in place of each shape's text."""

    def parse(path: Any, leaf: Any) -> Any:
        try:
            return Shape(leaf) if isinstance(leaf, str) else leaf
        except InvalidArgument as error:
            raise InvalidArgument(f"{leaf_name('spec', path)}: {error}") from None

    return jax.tree_util.tree_map_with_path(parse, spec, is_leaf=is_bounded)


def shape_of_spec(spec: Any) -> tuple[Shape, Any]:
    """The item that a pytree of specs describes, and the structure of its leaves."""
    shapes = jax.tree_util.tree_map_with_path(_spec_shapes, parse_texts(spec), is_leaf=is_bounded)
    leaves, structure = jax.tree.flatten(shapes)
    return Shape.tuple(leaves), structure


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


def _spec_shapes(path: Any, spec: Any) -> Any:
    """A row-major shape in the types that JAX computes in, or nested tuples of them."""
    name = leaf_name("spec", path)
    if isinstance(spec, Shape):
        if spec.dtype is not None:
            return _array_shape(name, spec.dtype, spec.dims, spec.dynamic_axes)
        if spec.leaves == (spec,):
            raise InvalidArgument(f"{name} is a token, which a JAX program cannot be fed")
        return tuple(_spec_shapes(path, child) for child in spec.children)
    array = spec.data if is_bounded(spec) else spec
    if not (hasattr(array, "shape") and hasattr(array, "dtype")) or isinstance(array, type):
        raise InvalidArgument(
            f"{name} is {array!r}, which has no shape and dtype: "
            "use a jax.ShapeDtypeStruct, an example array, or a ferry.Shape or its text"
        )
    dynamic = range(len(array.shape)) if is_bounded(spec) else ()
    return _array_shape(name, array.dtype, array.shape, dynamic)


def _array_shape(name: str, dtype: Any, dims: Sequence[Any], dynamic: Sequence[int]) -> Shape:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):  # type: ignore[attr-defined]
        raise InvalidArgument(
            f"{name} is a typed PRNG key, which ferry does not carry: "
            "send jax.random.key_data(key), and rebuild it with jax.random.wrap_key_data"
        )
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended) or dtype == jax.dtypes.float0:  # type: ignore[attr-defined]
        raise InvalidArgument(f"{name} has the type {dtype}, which has no bytes: leave it out")
    if not is_carried(dtype):
        raise InvalidArgument(
            f"{name} has the type {np.dtype(dtype)}, which XLA cannot pass to a custom call: "
            "convert it to a wider type with astype"
        )
    if any(map(jax.export.is_symbolic_dim, dims)):
        raise InvalidArgument(
            f"{name} has the symbolic shape {dims}: pad it to a fixed bound, and use Bounded"
        )
    return Shape.array(jax.dtypes.canonicalize_dtype(dtype), dims, dynamic_axes=tuple(dynamic))


def flatten_value(value: Any) -> tuple[list[Any], tuple[bool, ...], Any]:
    """A traced value's buffers, which of its leaves are bounded, and their structure."""
    leaves, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=is_bounded)
    buffers = []
    for path, leaf in leaves:
        buffers += operands_of(leaf_name("value", path), leaf)
    return buffers, tuple(is_bounded(leaf) for _, leaf in leaves), structure


def operands_of(name: str, leaf: Any) -> list[Any]:
    """A leaf's buffers. It refuses what a custom call cannot take."""
    data = leaf.data if is_bounded(leaf) else leaf
    try:
        aval = jax.typeof(data)
        sizes = jax.typeof(leaf.sizes) if is_bounded(leaf) else None
    except TypeError as error:
        raise InvalidArgument(f"{name} is not an array: {error}") from None
    _array_shape(name, aval.dtype, aval.shape, ())
    if sizes is not None and (sizes.shape, sizes.dtype) != ((aval.ndim,), np.int32):
        raise InvalidArgument(
            f"{name} is a Bounded of {aval.str_short()} with the sizes {sizes.str_short()}, as "
            "stacking or mapping one leaves it: build it with Bounded(data, sizes) instead"
        )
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


def shape_of_buffers(avals: Iterable[Any], bounded: Sequence[bool]) -> Shape:
    """The item that buffers of these types hold."""
    arrays = (leaf.data if is_bounded(leaf) else leaf for leaf in gather_leaves(avals, bounded))
    return Shape.tuple(
        [
            "token[]"
            if aval is private.abstract_token
            else Shape.array(
                aval.dtype, aval.shape, dynamic_axes=range(aval.ndim) if dynamic else ()
            )
            for aval, dynamic in zip(arrays, bounded, strict=True)
        ]
    )


def buffer_types(shape: Shape) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The dimensions and dtype of each buffer of an item."""
    for leaf in shape.leaves:
        yield leaf.dims, leaf.dtype
        if leaf.dynamic_axes:
            yield (len(leaf.dims),), np.dtype(np.int32)


def gather_leaves(buffers: Iterable[Any], bounded: Iterable[bool]) -> list[Any]:
    """An item's leaves, with each bounded pair of buffers as a `Bounded`."""
    rest = iter(buffers)
    return [
        Bounded.tree_unflatten(None, (next(rest), next(rest))) if dynamic else next(rest)
        for dynamic in bounded
    ]
