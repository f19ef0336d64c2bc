"""The primitives behind callbacks and device calls, and their rules."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ferry._core import InvalidArgument
from ferry.jax import _effects, _items, _lowering, _runs, _sharding
from ferry.jax._calls import eager, eager_results, functions, lowering
from ferry.jax._calls.call_site import CallSite
from ferry.jax._calls.functions import Anonymous
from ferry.jax._compat import dtypes, features, hijax, private
from ferry.jax._effects import ORDERED
from ferry.jax._refusals import NotSupported
from ferry.jax._sharding import per_device_aval

_VMAP_METHODS = (
    "sequential",
    "sequential_unrolled",
    "expand_dims",
    "broadcast_all",
    "legacy_vectorized",
)


def check_vmap_method(api: str, method: object) -> None:
    """Refuse a misspelt method at once, not only under `vmap`."""
    if method is not None and method not in _VMAP_METHODS:
        raise InvalidArgument(
            f"the vmap_method of {api} must be one of {', '.join(_VMAP_METHODS)}, not {method!r}"
        )


def bind(*buffers: Any, site: CallSite) -> list[Any]:
    """Make the call, and give the buffers of its results."""
    _effects.require(site.effect)
    if site.sharding is not None:
        features.PLACED.require()
    return list(_primitive_for(site).bind(*buffers, site=site))


def _primitive_for(site: CallSite) -> Any:
    if site.api == "debug_callback":
        return _debug_p
    return _call_p if site.sharding is None else _placed_call_p


@features.EAGER.guard
def _run_eagerly(*buffers: Any, site: CallSite) -> Any:
    """The call is over, and has raised any failure, when this returns."""
    if (results := _try_without_program(buffers, site)) is not None:
        return results
    if isinstance(site.function, Anonymous):
        with site.function.borrow_name() as function:
            return _run_as_program(buffers, dataclasses.replace(site, function=function))
    return _run_as_program(buffers, site)


def _try_without_program(buffers: Sequence[Any], site: CallSite) -> list[Any] | None:
    """An eager transformation comes this way, with the values that it has unwrapped."""
    if site.is_kernel or any(site.bounded):
        return None
    fn, structure = functions.python_function(site.function) or (None, None)
    if structure is None:
        return None
    arguments, *results = structure.children()
    if site.api == "debug_callback":
        return [] if eager.try_call(fn, buffers, arguments) else None
    return eager_results.try_call(
        site.api, fn, buffers, arguments, site.results, results[0], site.sharding
    )


def _run_as_program(buffers: Sequence[Any], site: CallSite) -> Any:
    if site.effect is None:
        return _runs.run_pure_eagerly(_primitive_for(site), *buffers, site=site)
    site = dataclasses.replace(site, effect=ORDERED, partitioned=False)
    return _runs.run_eagerly(_primitive_for(site), *buffers, site=site)


def _result_types(*operands: Any, site: CallSite) -> tuple[list[Any], set[Any]]:
    types = list(_items.buffer_types(site.results))
    if site.status:
        types.append((_sharding.STATUS.shape, _sharding.STATUS.dtype))
    if site.is_kernel:
        arrays = [aval for aval in operands if aval is not private.abstract_token]
        avals = [per_device_aval(dims, dtype, arrays) for dims, dtype in types]
    else:  # JAX's callbacks say that their results are the same on every device of a `shard_map`.
        avals = [private.ShapedArray(dims, dtype) for dims, dtype in types]
    return avals, {site.effect} - {None}


def _refuse_derivative(*_: Any, site: CallSite) -> None:
    raise InvalidArgument(
        f"{site.api} does not support JVP or transposition: give it a derivative with "
        "jax.custom_jvp or jax.custom_vjp, or apply lax.stop_gradient to its arguments"
    )


def _vmap(buffers: Sequence[Any], dims: Sequence[int | None], *, site: CallSite) -> Any:
    _check_vmap(site)
    pairs = list(zip(buffers, dims, strict=True))
    size = next(buffer.shape[dim] for buffer, dim in pairs if dim is not None)
    mapped = [None if dim is None else jnp.moveaxis(buffer, dim, 0) for buffer, dim in pairs]

    def call_with(parts: Sequence[Any], site: CallSite = site) -> list[Any]:
        pairs = zip(buffers, parts, strict=True)
        return bind(*(buffer if part is None else part for buffer, part in pairs), site=site)

    if site.api == "debug_callback":
        mapped = [None if part is None else _gather_lanes(part) for part in mapped]
        for lane in range(size):
            call_with([None if part is None else part[lane] for part in mapped])
        return [], []
    if site.vmap_method in ("sequential", "sequential_unrolled"):
        _check_stacking(site)
        unroll = site.vmap_method == "sequential_unrolled"
        _, results = lax.scan(lambda _, lane: (None, call_with(lane)), None, mapped, unroll=unroll)
        return results, [0] * len(results)
    if site.vmap_method != "legacy_vectorized":
        length = size if site.vmap_method == "broadcast_all" else 1
        # An operand that a result is to overwrite needs the result's shape.
        aliased = dict(site.aliases)
        for index, (buffer, dim) in enumerate(pairs):
            if dim is None:
                mapped[index] = lax.broadcast(buffer, (size if index in aliased else length,))
    results = call_with(mapped, site.batched(size))
    return results, [0] * len(results)


def _gather_lanes(array: Any) -> Any:
    """JAX cannot index an axis that is explicitly sharded."""
    sharding = jax.typeof(array).sharding
    if not any(tuple(sharding.spec)[:1]):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=jax.sharding.PartitionSpec()))


def _check_vmap(site: CallSite) -> None:
    if any(site.bounded) or any(leaf.dynamic_axes for leaf in site.results):
        raise InvalidArgument(
            f"cannot vmap {site.api} with a Bounded, since each lane has its own sizes: "
            "use lax.map, or pass the padded data and the sizes as plain arrays"
        )
    if site.api == "io_callback" and site.vmap_method is None:
        raise NotSupported(
            "cannot vmap an ordered io_callback, since lanes have no order: give it a "
            "vmap_method, such as 'broadcast_all' for one call with all the lanes, or use lax.map"
        )
    if site.api != "debug_callback" and site.vmap_method is None:
        raise NotSupported(
            f"vmap of {site.api} needs a vmap_method, one of {', '.join(_VMAP_METHODS)}"
        )


def _check_stacking(site: CallSite) -> None:
    for leaf in site.results:
        if not dtypes.can_stack(leaf.dtype):
            raise NotSupported(
                f"cannot vmap {site.api} a lane at a time, since JAX {jax.__version__} cannot "
                f"stack {leaf.dtype}: use vmap_method='expand_dims', or JAX 0.12.2 or later"
            )


def _jvp_debug(primals: Sequence[Any], _: Any, *, site: CallSite) -> tuple[list[Any], list[Any]]:
    return bind(*primals, site=site), []


def _transpose_debug(_: Any, *buffers: Any, site: CallSite) -> list[None]:
    return [None] * len(buffers)


def _define(name: str, jvp: Any = _refuse_derivative, transpose: Any = _refuse_derivative) -> Any:
    lower = functools.partial(lowering.lower, bind)
    primitive = _lowering.define(name, _result_types, lower, _run_eagerly)
    with features.DERIVATIVES.set_up("primitive_jvps or primitive_transposes"):
        private.jvp_rules[primitive] = jvp
        private.transpose_rules[primitive] = transpose
    with features.VMAP.set_up("primitive_batchers"):
        private.vmap_rules[primitive] = _vmap
    return primitive


_call_p = _define("ferry_call")

# JAX tells a lowering which devices the program has only if a primitive asks, and such a program
# can no longer be lowered for an abstract mesh. So only the calls that name a device do ask.
_placed_call_p = _define("ferry_placed_call")
with features.PLACED.set_up("prim_requires_devices_during_lowering"):
    private.primitives_given_devices.add(_placed_call_p)

for _primitive in (_call_p, _placed_call_p):
    hijax.save_in_checkpoint(
        _primitive, unless=lambda site: site.effect is None, jvp=_refuse_derivative
    )


def _remat_debug(
    rule: Callable[..., Any], policy: Any, unknown: Any, staged: Sequence[bool], eqn: Any
) -> Any:
    """JAX's rule repeats the call, but forgets to save the operands that cannot be recomputed."""
    forward, backward, *outputs, _ = rule(policy, unknown, staged, eqn)
    saved = [var for var, is_staged in zip(eqn.invars, staged, strict=True) if not is_staged]
    return forward, backward, *outputs, [] if backward is None else saved


# Like JAX's own it shows what a transformation does, so it may be repeated, and never objects.
_debug_p = _define("ferry_debug_call", _jvp_debug, _transpose_debug)
_effects.REPEATABLE.add(_debug_p)
with features.DEBUG_REPLAY.set_up("partial_eval_jaxpr_custom_rules"):
    private.remat_rules[_debug_p] = functools.partial(
        _remat_debug, private.remat_rules[private.debug_callback_p]
    )
