"""With each option that JAX means to make the default, a call runs exactly once or is refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import ferry
import ferry.jax as fj
from support.programs import scan, while_loop, with_custom_jvp, with_custom_vjp

VERSION = jax.__version_info__[:3]


def loop_in_python(step, x):
    return step(step(step(x)))


def in_shard_map(step):
    mesh = jax.sharding.Mesh(jax.local_devices()[:1], ("x",))
    return jax.shard_map(step, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)


def same(step):
    return step


def for_its_calls(step):
    return lambda x: (step(x * 0 + 1), x * x)[1]


def for_its_calls_alone(step):
    return lambda x: (step(1.0), x * x)[1]


# Each way to wrap a step, and the same in plain Python.
WRAPPERS = {
    "jit": (jax.jit, same),
    "scan": (lambda f: functools.partial(scan, f), lambda f: functools.partial(loop_in_python, f)),
    "while_loop": (
        lambda f: functools.partial(while_loop, f),
        lambda f: functools.partial(loop_in_python, f),
    ),
    "cond": (lambda f: lambda x: lax.cond(x > 0, f, jnp.sin, x), same),
    "checkpoint": (jax.checkpoint, same),
    "custom_vjp": (with_custom_vjp, same),
    "custom_jvp": (with_custom_jvp, same),
    "shard_map": (in_shard_map, same),
    "unused": (for_its_calls, for_its_calls),
    "dead": (for_its_calls_alone, for_its_calls_alone),
}
OPTIONS = {
    "jax_scan3": "scan",
    "jax_remat3": "checkpoint",
    "jax_custom_vjp3": "custom_vjp",
    "jax_custom_jvp3": "custom_jvp",
}
NESTINGS = [
    (mode, option, *pair)
    for mode in ("reverse", "linearized")
    for option, own in OPTIONS.items()
    for pair in sorted({(own, other) for other in WRAPPERS} | {(other, own) for other in WRAPPERS})
    if mode == "reverse" or "custom_vjp" not in pair  # JAX has no forward mode for that.
]


def value_and_tangent(program, x):
    value, linear = jax.linearize(program, x)
    linear(x)  # Using it twice must make no more calls than using it once.
    return value, linear(1.0)


def may_be_refused(option, nesting):
    return (
        "while_loop" in nesting
        or (nesting == ("checkpoint", "scan") and VERSION < (0, 12, 2))
        or (option == "jax_custom_jvp3" and VERSION < (0, 12))
        or (option == "jax_custom_vjp3" and VERSION < (0, 10))
    )


@pytest.mark.parametrize(("mode", "option", "outer", "inner"), NESTINGS)
def test_any_nesting_is_exact_or_refused(mode, option, outer, inner, turn_on, step, outfeed, drain):
    turn_on(option)
    program = WRAPPERS[outer][0](WRAPPERS[inner][0](step))
    derivative = {
        "reverse": jax.value_and_grad(program),
        "linearized": functools.partial(value_and_tangent, program),
    }[mode]
    try:
        found = jax.jit(derivative)(2.0)
    except ferry.InvalidArgument:
        assert may_be_refused(option, (outer, inner))
        assert drain(outfeed) == []
        return

    # A tiny imaginary part carries the derivative through plain multiplications.
    written, factors, tiny = [], iter(range(1, 21)), 2.0**-60

    def step_in_python(x):
        x = x * next(factors)
        written.extend([0, x.real])
        return x

    expected = WRAPPERS[outer][1](WRAPPERS[inner][1](step_in_python))(complex(2, tiny))
    assert (found, drain(outfeed)) == ((expected.real, expected.imag / tiny), written)


@pytest.mark.parametrize("option", OPTIONS)
def test_vmap_is_still_refused_where_the_lanes_differ(option, turn_on, outfeed):
    turn_on(option)
    write = WRAPPERS[OPTIONS[option]][0](lambda x: (outfeed.write(x), x)[1])
    with pytest.raises(ferry.InvalidArgument, match="every branch|would drop"):
        jax.vmap(lambda x: lax.cond(x > 1, write, jnp.sin, x))(jnp.array([1.0, 2.0]))
    assert outfeed.stats().written == 0


def test_scan3_keeps_its_inputs_outputs_and_direction(turn_on, outfeed, drain):
    turn_on("jax_scan3")

    def step(total, row):
        outfeed.write(row["a"])
        return total + row["a"] * row["b"], total

    rows = {"a": jnp.array([1, 2, 3]), "b": jnp.array([10, 20, 30])}
    total, totals = jax.jit(lambda: lax.scan(step, 0, rows, reverse=True))()
    assert (total, totals.tolist(), drain(outfeed)) == (140, [130, 90, 0], [3, 2, 1])


def residuals_of(program, x):
    _, backward = jax.vjp(program, x)
    return sorted(np.size(leaf) for leaf in jax.tree.leaves(backward))


def test_remat3_saves_what_was_read_and_recomputes_the_rest(turn_on, numbers, outfeed, drain):
    turn_on("jax_remat3")

    def layer(x):
        hidden = jnp.sin(jnp.outer(x, x) * numbers.read())
        outfeed.write(hidden.shape[0])
        return jnp.cos(hidden).sum()

    assert residuals_of(jax.checkpoint(layer), jnp.ones(7)) == [1, 7]
    assert drain(outfeed) == [7]


@pytest.mark.skipif(VERSION < (0, 12), reason="the classic checkpoint is used, which has no names")
def test_remat3_follows_a_policy_of_names(turn_on, numbers):
    turn_on("jax_remat3")

    def layer(x):
        return jnp.sin(checkpoint_name(jnp.tile(x, 2) * numbers.read(), "wide")).sum()

    policy = jax.checkpoint_policies.save_only_these_names("wide")
    assert 14 in residuals_of(jax.checkpoint(layer, policy=policy), jnp.ones(7))
    assert 14 not in residuals_of(jax.checkpoint(layer), jnp.ones(7))


@pytest.mark.parametrize("ordered", [False, True])
def test_remat3_makes_an_io_callback_once(turn_on, ordered):
    turn_on("jax_remat3")
    seen = []

    def draw(_):
        seen.append(len(seen))
        return np.float32(3)

    def layer(x, shown=lax.stop_gradient):
        return jnp.sin(x) * fj.io_callback(draw, x, shown(x), ordered=ordered)

    assert jax.jit(jax.grad(jax.checkpoint(layer)))(0.0) == 3
    jax.effects_barrier()
    assert seen == [0]
    with pytest.raises(ferry.InvalidArgument, match="io_callback does not support JVP"):
        jax.jit(jax.grad(jax.checkpoint(functools.partial(layer, shown=jnp.cos))))(0.0)


def test_remat3_repeats_a_debug_callback_as_it_does_jaxs(turn_on):
    turn_on("jax_remat3")

    def calls_of(debug_callback):
        seen = []

        def layer(x):
            debug_callback(lambda y: seen.append(float(y)), x)
            return jnp.sin(x)

        jax.jit(jax.grad(jax.checkpoint(layer)))(1.0)
        jax.effects_barrier()
        return seen

    assert calls_of(fj.debug_callback) == calls_of(jax.debug.callback) != []
