"""Keeps ferry's calls exact under `jax_remat3`, `jax_scan3` and the new custom derivatives.

Those options build on hijax, where an operation is an object that holds its own jaxprs and rules.
The new `jax.checkpoint` replays each equation in the backward pass, unless its primitive has a rule
that says what to save. So ferry's primitives have such a rule, which saves their results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ferry._core import InvalidArgument
from ferry.jax._compat import features, private
from ferry.jax._effects import effects_in, jaxprs_of, uses_ferry

_Rule = Callable[..., Any]


def save_in_checkpoint(
    primitive: Any, unless: Callable[..., bool] | None = None, jvp: _Rule | None = None
) -> None:
    """Have the backward pass use a call's saved results, `unless` its parameters allow a repeat.

    The backward pass alone is differentiated. `jvp` is there to refuse that, for a call whose
    results depend on its operands: as constants they would get a derivative of zero.
    """

    def rule(_trace: Any, *operands: Any, **params: Any) -> tuple[Any, Any, _Rule]:
        def replay(saved: Sequence[Any], *operands: Any) -> Any:
            if is_repeated:
                return primitive.bind(*operands, **params)
            if jvp is None:
                return saved
            recall = jax.custom_jvp(lambda saved, _: saved)
            recall.defjvp(functools.wraps(jvp)(functools.partial(jvp, **params)))
            return recall(saved, operands)

        is_repeated = unless is not None and unless(**params)
        results = primitive.bind(*operands, **params)
        return results, [] if is_repeated else results, replay

    if private.remat3_rules is not None:
        with features.REMAT3.set_up("jax._src.interpreters.remat:rules"):
            private.remat3_rules[primitive] = rule


def holds_calls(operation: Any = None, /, *_: Any) -> bool:
    """Whether an operation has a call that is to be made exactly once."""
    return uses_ferry(*_params_of(operation))


def holds_effects(operation: Any = None, /, *_: Any) -> bool:
    """Whether it has any ferry call with a side effect."""
    return bool(effects_in(*_params_of(operation)))


def is_custom_derivative_with_effects(operation: Any = None, /, *_: Any) -> bool:
    """Those operations hold a traced function, where the others hold a jaxpr."""
    return bool(effects_in(*(p for p in _params_of(operation) if isinstance(p, jax.stages.Traced))))


def _params_of(operation: Any) -> list[Any]:
    params = getattr(operation, "params", None)
    return list(params.values()) if isinstance(params, dict) else []


def checkpoint(call: _Rule, operation: Any, *operands: Any) -> Any:
    """Apply the new `jax.checkpoint`, or the classic one if the new one would repeat a call."""
    if not _replays_a_call(operation.jaxpr):
        return call(operation, *operands)
    features.CLASSIC_CHECKPOINT.require()
    return private.remat_p.bind(
        *operands,
        jaxpr=private.open_jaxpr(operation.jaxpr),
        policy=operation.policy,
        prevent_cse=operation.params.get("prevent_cse", True),
        differentiated=False,
    )


def _replays_a_call(jaxpr: Any) -> bool:
    """Whether a call is in something that is replayed whole, such as a loop or a `custom_vjp`."""
    return any(
        not _has_rule(eqn) or any(map(_replays_a_call, jaxprs_of(eqn)))
        for eqn in jaxpr.eqns
        if uses_ferry(eqn)
    )


def _has_rule(eqn: Any) -> bool:
    # All hijax operations share one primitive, and only a nested checkpoint looks into its body.
    operation = eqn.params.get("_prim")
    looks_inside = operation is None or type(operation).__name__ == "RematTraced"
    return looks_inside and eqn.primitive in (private.remat3_rules or ())


def scan(_call: _Rule, operation: Any, operands: Sequence[Any]) -> Any:
    """Apply the classic `scan` to the body of a new one, which keeps its carry in refs."""
    pairs = list(zip(operands, operation.extensives, strict=True))
    body = private.jaxpr_as_fun(operation.jaxpr)

    def step(_: None, slices: Sequence[Any]) -> tuple[None, Any]:
        rest = iter(slices)
        return None, body(*(next(rest) if is_sliced else whole for whole, is_sliced in pairs))

    sliced = [operand for operand, is_sliced in pairs if is_sliced]
    with private.scan3_option(False):
        return jax.lax.scan(
            step, None, sliced, operation.length, operation.reverse, operation.unroll
        )[1]


def declare_effects(init: _Rule, operation: Any, *args: Any, **kwargs: Any) -> None:
    """Give an operation the ferry effects of its jaxprs."""
    operation.effects = frozenset({*operation.effects, *effects_in(*_params_of(operation))})
    init(operation, *args, **kwargs)


def refuse_reverse_custom_jvp3(*_: Any, **__: Any) -> None:
    """For the releases that do not linearize the rule."""
    raise InvalidArgument(
        f"with jax_custom_jvp3 on, JAX {jax.__version__} would repeat the ferry calls in a "
        "custom_jvp in reverse mode: turn jax_custom_jvp3 off, or use JAX 0.12 or later"
    )


def refuse_custom_vjp3(*_: Any, **__: Any) -> None:
    """For the releases in which an operation cannot have effects."""
    raise InvalidArgument(
        f"with jax_custom_vjp3 on, JAX {jax.__version__} would drop the ferry calls in a "
        "custom_vjp: turn jax_custom_vjp3 off, or use JAX 0.10 or later"
    )
