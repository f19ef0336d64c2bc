"""Makes a call on one device of a sharded `jit`, outside `shard_map`.

XLA's partitioner refuses a custom call with side effects. So while the program is lowered, the call
moves into a `shard_map` that gives every device the whole value, and runs on the first of them.
That device reports a failure as a status, which all then raise together. If it failed alone, the
others would wait for it at their next collective until XLA aborted the process.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from ferry.jax import _lowering
from ferry.jax._effects import ORDERED
from ferry.jax._private import SPMDAxisContext, mlir

RAISE_TARGET = "ferry_raise"
STATUS = jax.ShapeDtypeStruct((512,), jnp.uint8)  # type: ignore[no-untyped-call]

_raise_p = Primitive(RAISE_TARGET)
_raise_p.multiple_results = True
_raise_p.def_effectful_abstract_eval(lambda statuses: ([], {ORDERED}))  # type: ignore[no-untyped-call]
_lowering.register(
    _raise_p, lambda ctx, statuses: _lowering.ordered_call(ctx, RAISE_TARGET, [statuses])
)


def device_count(ctx: Any) -> int:
    """How many devices run the program, in all processes."""
    axes = ctx.module_context.axis_context
    return int(axes.mesh.size if isinstance(axes, SPMDAxisContext) else axes.num_devices)


def is_partitioned(ctx: Any) -> bool:
    """Whether XLA spreads this equation over devices, instead of each running it for itself."""
    axes = ctx.module_context.axis_context
    if not isinstance(axes, SPMDAxisContext):
        return device_count(ctx) > 1
    # In JAX 0.9 the context has only the axes of the innermost `shard_map`.
    manual = {*axes.manual_axes, *jax.sharding.get_abstract_mesh().manual_axes}
    return math.prod(size for name, size in axes.mesh.shape.items() if name not in manual) > 1


def call_once(ctx: Any, call: Callable[..., Any], operands: Sequence[Any]) -> list[Any]:
    """Lower `call`, which takes the whole operands and returns a `STATUS`, for a single device."""
    mesh = _mesh_of(ctx)
    axes = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)

    def on_each_device(is_first: Any, *values: Any) -> None:
        status = lax.cond(
            is_first[0],
            call,
            lambda *_: jnp.zeros(STATUS.shape, STATUS.dtype),
            *values,
        )
        _raise_p.bind(lax.all_gather(status, axes))  # type: ignore[no-untyped-call]

    def on_all(*values: Any) -> list[Any]:
        each, whole = PartitionSpec(axes), PartitionSpec()  # type: ignore[no-untyped-call]
        # An operand, because JAX 0.9 cannot lower `axis_index` in a nested `shard_map`.
        is_first = np.arange(math.prod(mesh.shape[name] for name in axes)) == 0
        if explicit := tuple(name for name in axes if name in mesh.explicit_axes):
            is_first = jax.sharding.reshard(is_first, NamedSharding(mesh, PartitionSpec(explicit)))
            values = jax.sharding.reshard(values, NamedSharding(mesh, whole))
        jax.shard_map(
            on_each_device,
            mesh=mesh,
            axis_names=frozenset(axes),
            in_specs=(each, *[whole] * len(values)),
            out_specs=whole,
            check_vma=False,
        )(is_first, *values)
        return []

    return list(mlir.lower_fun(on_all)(ctx, *operands))


def _mesh_of(ctx: Any) -> Any:
    """The mesh that the program already uses, or else a line of its devices."""
    meshes = [jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in ctx.avals_in)]
    count = device_count(ctx)
    return next((m for m in meshes if m.size == count), None) or AbstractMesh((count,), ("ferry",))
