"""Makes a call on one device of a sharded `jit`, outside `shard_map`.

XLA's partitioner refuses a custom call with side effects. So while the program is lowered, the call
moves into a `shard_map` that gives every device the whole value, and runs on one of them.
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
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from ferry.jax import _statuses
from ferry.jax._compat import dtypes, features, private
from ferry.jax._effects import ORDERED, jaxprs_of
from ferry.jax._refusals import NotSupported

STATUS = jax.ShapeDtypeStruct((512,), jnp.uint8)


def per_device_aval(
    dims: tuple[int, ...],
    dtype: Any,
    like: Sequence[Any] | None = None,
    axes: frozenset[str] | None = None,
) -> Any:
    """The type of an array that may differ on each device of an enclosing `shard_map`.

    With `like`, it differs only along the axes that one of those types does, and with `axes`
    only along those.
    """
    mesh = jax.sharding.get_abstract_mesh()
    aval = private.ShapedArray(dims, dtype, sharding=NamedSharding(mesh, PartitionSpec()))
    manual = frozenset(mesh.manual_axes)
    return _vary(aval, manual if axes is None else manual & axes, like) if manual else aval


@features.SHARD_MAP.guard
def _vary(aval: Any, axes: frozenset[str], like: Sequence[Any] | None) -> Any:
    if not private.check_vma.value:
        return aval
    is_new = private.ManualAxisType is not None  # JAX 0.9 has the set of axes alone.
    if like is not None:
        axes &= {axis for x in like for axis in (x.manual_axis_type.varying if is_new else x.vma)}
    if is_new:
        return aval.update(manual_axis_type=private.ManualAxisType(varying=axes))
    return aval.update(vma=axes)


def lower_shard_map(rule: Callable[..., Any], ctx: Any, *args: Any, **params: Any) -> Any:
    """Refuse the `shard_map`s that crash older compilers, which no rule inside them can tell."""
    own = params["newly_manual_axes" if "newly_manual_axes" in params else "manual_axes"]
    manual = {*own, *jax.sharding.get_abstract_mesh().manual_axes}
    spread = {name for name, size in params["mesh"].shape.items() if size > 1}
    if spread & manual and spread - manual and not _passes_token_alone(params["jaxpr"]):
        raise NotSupported(
            f"JAX {jax.__version__} cannot compile a feed or an ordered callback in a "
            f"shard_map that leaves out the axes {sorted(spread - manual)}: map over all of "
            "the mesh's axes, make the call outside the shard_map, or use JAX 0.11.2 or later"
        )
    return rule(ctx, *args, **params)


def _passes_token_alone(body: Any) -> bool:
    ordered = [eqn for eqn in body.eqns if ORDERED in eqn.effects]
    return not body.outvars and not any(
        eqn.outvars or (eqn.primitive.name != "shard_map" and jaxprs_of(eqn)) for eqn in ordered
    )


def is_in_shard_map(ctx: Any) -> bool:
    """Whether the equation is in one. Elsewhere JAX gives a number of devices, and no mesh."""
    return not hasattr(ctx.module_context.axis_context, "num_devices")


def device_count(ctx: Any) -> int:
    """How many devices run the program, in all processes."""
    axes = ctx.module_context.axis_context
    return int(axes.mesh.size if is_in_shard_map(ctx) else axes.num_devices)


def is_partitioned(ctx: Any) -> bool:
    """Whether XLA spreads this equation over devices, instead of each running it for itself."""
    axes = ctx.module_context.axis_context
    if not is_in_shard_map(ctx):
        return device_count(ctx) > 1
    # In JAX 0.9 the context has only the axes of the innermost `shard_map`.
    manual = {*axes.manual_axes, *jax.sharding.get_abstract_mesh().manual_axes}
    return math.prod(size for name, size in axes.mesh.shape.items() if name not in manual) > 1


@features.SHARDED_JIT.guard
def call_once(
    ctx: Any, call: Callable[..., list[Any]], operands: Sequence[Any], effect: Any, index: int = 0
) -> list[Any]:
    """Lower `call` for the device at `index` alone, and give its results to every device.

    It takes the whole operands, and returns the results that `ctx` describes and then a `STATUS`.
    """
    axes = _free_axes(_mesh_of(ctx))

    def zeros(types: Sequence[Any]) -> list[Any]:
        return [_make_zeros(aval) for aval in types]

    def on_each_device(is_chosen: Any, *values: Any) -> list[Any]:
        *results, status = lax.cond(
            is_chosen, lambda: call(*values), lambda: zeros([*ctx.avals_out, STATUS])
        )
        statuses = lax.all_gather(status, axes)
        shared = [_share(result, axes, index) for result in results]

        def fail() -> list[Any]:
            _statuses.raise_p.bind(statuses, effect=effect)
            return zeros(shared)

        # The results come out of the branch, so that nothing can use them ahead of the failure.
        return list(lax.cond(statuses[:, 0].any(), fail, lambda: shared) if shared else fail())

    return call_on_each(ctx, on_each_device, operands, index)


@features.SHARDED_JIT.guard
def call_on_each(
    ctx: Any, call: Callable[..., list[Any]], operands: Sequence[Any], index: int = 0
) -> list[Any]:
    """Lower `call` for each device. It takes whether that is at `index`, and whole operands."""
    mesh = _mesh_of(ctx)
    axes = _free_axes(mesh)

    def on_each_device(is_chosen: Any, *values: Any) -> list[Any]:
        pairs = zip(values, ctx.avals_in, strict=True)
        return call(is_chosen[0], *(_make_empty(aval) if x is None else x for x, aval in pairs))

    def on_all(*values: Any) -> list[Any]:
        values = tuple(None if _is_empty(jax.typeof(x)) else x for x in values)
        # Without the barrier, XLA gathers a value where it is made, outside any branch or loop.
        values = jax.tree.map(lax.optimization_barrier, values)
        each, whole = PartitionSpec(axes), PartitionSpec()
        # An operand, because JAX 0.9 cannot lower `axis_index` in a nested `shard_map`.
        is_chosen = np.arange(math.prod(mesh.shape[name] for name in axes)) == index
        if explicit := tuple(name for name in axes if name in mesh.explicit_axes):
            is_chosen = jax.sharding.reshard(
                is_chosen,
                NamedSharding(mesh, PartitionSpec(explicit)),
            )
            values = jax.sharding.reshard(values, NamedSharding(mesh, whole))
        return jax.shard_map(
            on_each_device,
            mesh=mesh,
            axis_names=frozenset(axes),
            in_specs=(each, *[whole] * len(values)),
            out_specs=whole,
            check_vma=False,
        )(is_chosen, *values)

    return list(private.lower_fun(on_all)(ctx, *operands))


def _free_axes(mesh: Any) -> tuple[str, ...]:
    return tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)


def _is_empty(aval: Any) -> bool:
    """A `shard_map` cannot take a token, and an array with no elements crashes JAX 0.11.2's."""
    return aval is private.abstract_token or 0 in aval.shape


def _make_empty(aval: Any) -> Any:
    is_token = aval is private.abstract_token
    return lax.create_token() if is_token else jnp.zeros(aval.shape, aval.dtype)


def _make_zeros(aval: Any) -> Any:
    if dtypes.is_float6(aval.dtype):  # The barrier keeps XLA from making a constant of them.
        zero = lax.optimization_barrier(np.float32(0)).astype(aval.dtype)
        return lax.broadcast(zero, aval.shape)
    return jnp.zeros(aval.shape, aval.dtype)


def _share(value: Any, axes: tuple[str, ...], index: int) -> Any:
    """The value of the device at `index`, where the others have zeros."""
    if dtypes.is_float6(value.dtype):
        return lax.index_in_dim(lax.all_gather(value, axes), index, keepdims=False)
    return _add_bits(value, axes)


def _add_bits(value: Any, axes: tuple[str, ...]) -> Any:
    """A sum of floats would lose -0.0."""
    dtype = value.dtype
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return lax.complex(_add_bits(value.real, axes), _add_bits(value.imag, axes))
    if jnp.issubdtype(dtype, jnp.floating):
        bits = lax.bitcast_convert_type(value, f"uint{jnp.finfo(dtype).bits}")
        return lax.bitcast_convert_type(_add_bits(bits, axes), dtype)
    wide = value.astype(np.int32) if dtype.itemsize < 4 and dtype != np.uint8 else value
    return lax.psum(wide, axes).astype(dtype)


def _mesh_of(ctx: Any) -> Any:
    """The mesh that the program already uses, or else a line of its devices."""
    arrays = [aval for aval in ctx.avals_in if aval is not private.abstract_token]
    meshes = [jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in arrays)]
    count = device_count(ctx)
    return next((m for m in meshes if m.size == count), None) or AbstractMesh((count,), ("ferry",))
