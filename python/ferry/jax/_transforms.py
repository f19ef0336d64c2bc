"""Keeps JAX's transformations of control flow from moving, repeating or dropping ferry's calls.

The rules for `scan`, `while_loop`, `cond` and `remat` ignore effects in a few places. Rules for
ferry's own primitives cannot make up for that. They are not consulted when a whole inner loop or
`custom_jvp` call is moved, and cannot tell hoisting from ordinary partial evaluation, or see a
batched predicate. Refs are spared, but only those made outside the loop, where ferry has no code.

So each wrapper here either mends one of JAX's rules or refuses the program while it is traced. A
program that makes no ferry call gets JAX's rule, with its arguments untouched.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core.primitives import cond_p, remat_p, scan_p, while_p

from ferry._core import InvalidArgument
from ferry.jax._effects import uses_ferry
from ferry.jax._private import ad_checkpoint, batching, checkify, core, loops, partial_eval

_Rule = Callable[..., Any]


def install() -> None:
    """Wrap JAX's rules."""
    for table, primitive, wrapper in (
        (partial_eval.custom_partial_eval_rules, while_p, _linearize_while),
        (partial_eval.partial_eval_jaxpr_custom_rules, scan_p, _remat_loop),
        (partial_eval.partial_eval_jaxpr_custom_rules, while_p, _remat_loop),
        (partial_eval.dce_rules, remat_p, _keep_remat),
        (batching.fancy_primitive_batchers, cond_p, _vmap_cond),
        (batching.fancy_primitive_batchers, while_p, _vmap_while),
        (checkify.error_checks, while_p, _checkify_while),
    ):
        table[primitive] = functools.partial(wrapper, table[primitive])
    if hoist := getattr(loops, "_scan_known_hoisting", None):  # JAX 0.12.2 hoists nothing.
        loops._scan_known_hoisting = functools.partial(_hoist_residuals, hoist)
    if remat3 := getattr(ad_checkpoint, "RematTraced", None):
        remat3.__init__ = _refusing_ferry(remat3.__init__)


def _hoist_residuals(hoist: _Rule, body: Any, consts: Sequence[Any], *counts: int) -> Any:
    """Differentiating a `scan` moves all that is loop-invariant out of it, effects included.

    Turning that off would store each invariant residual once a step. So JAX picks the residuals
    from a copy of the body in which what effects return is an input, and the real body loses those
    outputs but keeps every equation.
    """
    if not uses_ferry(body):
        return hoist(body, consts, *counts)
    eqns = body.jaxpr.eqns
    returned = [var for eqn in eqns if eqn.effects for var in eqn.outvars]
    pure = body.jaxpr.replace(
        invars=[*body.jaxpr.invars, *returned],
        eqns=[eqn for eqn in eqns if not eqn.effects],
        effects=frozenset(),
        debug_info=body.jaxpr.debug_info.with_unknown_names(),
    )
    _, _, hoisted, values = hoist(body.replace(jaxpr=pure), consts, *counts)
    kept = [True] * len(body.out_avals)
    first = len(kept) - sum(counts)
    kept[first : first + len(hoisted)] = [not moved for moved in hoisted]
    return partial_eval.prune_closed_jaxpr_outputs(body, kept), list(consts), hoisted, values


def _linearize_while(rule: _Rule, trace: Any, *tracers: Any, **params: Any) -> Any:
    """JAX runs the loop once for the primal values, and again for each tangent."""
    known = [tracer.is_known() for tracer in tracers]
    if uses_ferry(params["cond_jaxpr"], params["body_jaxpr"]) and not all(known):
        raise InvalidArgument(
            "differentiating this while_loop would repeat the ferry calls in it: use lax.scan, "
            "use jax.jvp, or apply lax.stop_gradient to the loop's inputs"
        )
    return rule(trace, *tracers, **params)


def _remat_loop(rule: _Rule, policy: Any, unknown: Sequence[bool], staged: Any, eqn: Any) -> Any:
    """`remat` reruns a `while_loop` in the backward pass, and hoists from a `scan`."""
    if not uses_ferry(eqn):
        return rule(policy, unknown, staged, eqn)
    if not any(unknown):
        # No derivative flows through the loop, so it runs once and its results are saved.
        neither = [False] * len(eqn.outvars)
        return eqn, None, neither, neither, []
    if eqn.primitive is scan_p:
        forward, backward, *rest = rule(policy, unknown, staged, eqn)
        *hoisted, _loop = _body_of_call(forward).eqns
        if not uses_ferry(backward, *hoisted):
            return forward, backward, *rest
    raise InvalidArgument(
        "jax.checkpoint around this loop would change how often the ferry calls in it run: "
        "use lax.scan, and put jax.checkpoint around the loop's body instead"
    )


def _body_of_call(eqn: Any) -> Any:
    (body,) = core.jaxprs_in_params(eqn.params)
    return body


def _keep_remat(rule: _Rule, *args: Any) -> Any:
    """JAX 0.9 and 0.10 delete a `remat` whose inputs and results are unused, effects and all."""
    eqn = args[-1]
    used_inputs, kept = rule(*args)
    if kept is None and uses_ferry(eqn):
        return [True] * len(eqn.invars), eqn
    return used_inputs, kept


def _refusing_ferry(init: _Rule) -> _Rule:
    """The opt-in `jax_remat3` reruns every equation, whatever its effects."""

    @functools.wraps(init)
    def checked(self: Any, jaxpr: Any, *args: Any, **kwargs: Any) -> None:
        if uses_ferry(jaxpr):
            raise InvalidArgument(
                "with jax_remat3 on, jax.checkpoint would repeat the ferry calls in it: "
                "make them outside jax.checkpoint, or turn jax_remat3 off"
            )
        init(self, jaxpr, *args, **kwargs)

    return checked


def _checkify_while(rule: _Rule, *args: Any, **params: Any) -> Any:
    """JAX runs the condition twice a step: once for its answer, and once for its errors."""
    if uses_ferry(params["cond_jaxpr"]):
        raise InvalidArgument(
            "checkify would repeat the ferry calls in this while_loop's condition: "
            "make them in the body, and carry the answer to the condition"
        )
    return rule(*args, **params)


def _vmap_cond(rule: _Rule, axis: Any, args: Any, dims: Sequence[Any], **params: Any) -> Any:
    """With a batched predicate JAX runs every branch and selects among the results."""
    by_platform = "branches_platforms" in params
    if uses_ferry(*params["branches"]) and dims[0] is not None and not by_platform:
        raise InvalidArgument(
            "vmap of a cond with a batched predicate would make the ferry calls of every branch: "
            "write outside the cond, along with the predicate, or use lax.map instead of vmap"
        )
    return rule(axis, args, dims, **params)


def _vmap_while(rule: _Rule, axis: Any, args: Any, dims: Sequence[Any], **params: Any) -> Any:
    """With a batched predicate JAX runs the body for lanes that have already finished."""
    batched = [dim is not None for dim in dims]
    if uses_ferry(params["cond_jaxpr"], params["body_jaxpr"]) and _lanes_may_differ(
        axis, batched, **params
    ):
        raise InvalidArgument(
            "vmap of a while_loop with a batched predicate would make its ferry calls for lanes "
            "that have finished: use lax.map instead of vmap, or lax.scan and write a mask as well"
        )
    return rule(axis, args, dims, **params)


def _lanes_may_differ(
    axis: Any,
    batched: list[bool],
    *,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> bool:
    """Whether a `while_loop`'s predicate is batched, at once or after some steps."""
    first_carry = cond_nconsts + body_nconsts
    body_consts, carry = batched[cond_nconsts:first_carry], batched[first_carry:]
    while True:
        _, after_step = batching.batch_jaxpr(body_jaxpr, axis, body_consts + carry, carry)
        if list(after_step) == carry:
            break
        carry = list(after_step)
    _, (predicate,) = batching.batch_jaxpr(cond_jaxpr, axis, batched[:cond_nconsts] + carry, False)
    return bool(predicate)
