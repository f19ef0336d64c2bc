"""Makes an eager `pure_callback` or `io_callback` without a program, and places its results.

It does what the program would have done, and declines a call for which that is not plain.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ferry import _core
from ferry.jax import _devices, _opaque
from ferry.jax._calls import eager, plans
from ferry.jax._calls.call_site import Api
from ferry.jax._compat import dtypes, private
from ferry.jax._items import Leaf

# Above this a GPU gains more from a program, which copies through pinned memory, than it costs.
_MOST_GPU_BYTES = 256 << 10


def try_call(
    api: Api,
    fn: Any,
    values: Sequence[Any],
    tree: Any,
    leaves: Sequence[Leaf],
    results: Any,
    caller: Any,
) -> list[Any] | None:
    """The buffers of the results, or None if the call needs a program, or is one to refuse.

    `values` and `tree` make `(args, kwargs)`, as `leaves` and `results` make the spec. `caller` is
    the sharding that names the device which should make the call, or None.
    """
    types = eager.types_of(values)
    if not all(map(_is_at_hand, values, types)) or any(leaf.dynamic_axes for leaf in leaves):
        return None
    if api == "pure_callback" and all(0 in leaf.dims for leaf in leaves):
        return None if leaves else []  # The compiler removes a call that has nothing to give.
    sharding, is_committed = _find_place(values)
    if sharding is None or _has_checks():
        return None
    if caller is not None and not caller.device_set <= sharding.device_set:
        return None
    devices = list(sharding.device_set)
    if devices[0].platform != "cpu" and _count_bytes(types, leaves) > _MOST_GPU_BYTES:
        return None

    if api == "io_callback":
        eager.wait_for_turn(values)
    returned = eager.call(api, fn, tree, [*map(eager.to_numpy, values, types)])
    try:
        arrays = _conform(returned, leaves, results)
    except Exception as error:
        eager.fail("INVALID_ARGUMENT", api, fn, error)
    if isinstance(sharding, NamedSharding):
        return list(jax.device_put(arrays, sharding))
    return [
        private.batched_device_put(
            private.ShapedArray(array.shape, array.dtype), sharding, [array], devices, is_committed
        )
        for array in arrays
    ]


def _is_at_hand(value: Any, aval: Any) -> bool:
    if aval is None or not eager.is_at_hand(value, aval):
        return False
    return _opaque.is_opaque(aval.dtype) or dtypes.is_carried(aval.dtype)


def _find_place(values: Sequence[Any]) -> tuple[Any, bool]:
    """The sharding that a program's results would have, if known, and whether they commit to it."""
    given = {value.sharding for value in values if getattr(value, "committed", False)}
    if any(each.memory_kind != next(iter(each.device_set)).default_memory().kind for each in given):
        return None, False
    if not (mesh := private.get_concrete_mesh()).empty:
        given.add(NamedSharding(mesh, PartitionSpec()))
    elif not jax.sharding.get_abstract_mesh().empty:
        return None, False
    if not given:
        return _devices.sharding_on(_devices.default()), False
    meshes = {getattr(each, "mesh", None) for each in given}
    if len(meshes) == 1 and isinstance(mesh := meshes.pop(), jax.sharding.Mesh):
        whole = NamedSharding(mesh, PartitionSpec())
        return whole if whole.is_fully_addressable and not mesh.manual_axes else None, True
    only = given.pop()
    return only if not given and only.num_devices == 1 else None, True


def _has_checks() -> bool:
    """Whether JAX has been told to check a program's results, or what is put on a device."""
    config: Any = jax.config
    return bool(config.jax_debug_nans or config.jax_debug_infs or private.upload_guard.value)


def _count_bytes(types: Sequence[Any], leaves: Sequence[Leaf]) -> int:
    taken = sum(aval.size * aval.dtype.itemsize for aval in types)
    return int(taken + sum(math.prod(leaf.dims) * leaf.dtype.itemsize for leaf in leaves))


def _conform(returned: Any, leaves: Sequence[Leaf], results: Any) -> list[Any]:
    """As in a program, the returned leaves count if they fit, and otherwise their structure."""
    try:
        return _copy(jax.tree.leaves(returned), leaves)
    except Exception:
        opaque = [_opaque.name_if_opaque(leaf.opaque) for leaf in leaves]
    return _copy(plans.match(results, opaque, returned), leaves)


def _copy(values: Sequence[Any], leaves: Sequence[Leaf]) -> list[Any]:
    """JAX may keep an array's memory, which the function may go on to change."""
    return [
        np.array(_core.conform(value, leaf.to_shape(), f"result {index}"), order="C")
        for index, (value, leaf) in enumerate(zip(values, leaves, strict=True))
    ]
