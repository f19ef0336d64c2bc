"""Under JAX's transformations a call runs exactly once, or the program is refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

import ferry
import ferry.jax as fj
from support.programs import scan, while_loop, with_custom_jvp, with_custom_vjp


def thrice(step, x):
    return step(step(step(x)))


# Each of these takes three steps.
PROGRAMS = {
    "straight": thrice,
    "scan": scan,
    "fori_loop": lambda step, x: lax.fori_loop(0, 3, lambda _, c: step(c), x, unroll=2),
    "scan of jit": lambda step, x: scan(jax.jit(step), x),
    "scan of cond": lambda step, x: scan(lambda c: lax.cond(c > 0, step, jnp.sin, c), x),
    "scan of scan": lambda step, x: scan(
        lambda c: lax.scan(lambda c, _: (step(c), None), c, length=1)[0], x
    ),
    "remat": lambda step, x: jax.checkpoint(functools.partial(thrice, step))(x),
    "scan of remat": lambda step, x: scan(jax.checkpoint(step), x),
    "scan of custom_vjp": lambda step, x: scan(with_custom_vjp(step), x),
    "remat of custom_vjp": lambda step, x: thrice(jax.checkpoint(with_custom_vjp(step)), x),
    "custom_jvp of scan": lambda step, x: with_custom_jvp(functools.partial(scan, step))(x),
}


THREE_STEPS = [0, 2, 0, 4, 0, 12]

HOISTS_FROM_SCAN = jax.__version_info__ < (0, 12, 2)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("compile_", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_value_and_grad(name, compile_, step, numbers, outfeed, drain):
    program = functools.partial(PROGRAMS[name], step)
    assert compile_(jax.value_and_grad(program))(2.0) == (12, 6)
    assert drain(outfeed) == THREE_STEPS
    assert numbers.stats().read == 3


WRAPPERS = {
    "jit": jax.jit,
    "scan": lambda f: functools.partial(scan, f),
    "while_loop": lambda f: functools.partial(while_loop, f),
    "cond": lambda f: lambda x: lax.cond(x > 0, f, jnp.sin, x),
    "remat": jax.checkpoint,
    "custom_vjp": with_custom_vjp,
    "constant": lambda f: lambda x: x * f(1.0),
    "unused": lambda f: lambda x: (f(x), x * x)[1],
}
LOOPS = {"scan", "while_loop"}


@pytest.mark.parametrize("outer", WRAPPERS)
@pytest.mark.parametrize("inner", WRAPPERS)
def test_any_nesting_is_exact_or_refused(outer, inner, step, numbers, outfeed, drain):
    program = jax.jit(jax.grad(WRAPPERS[outer](WRAPPERS[inner](step))))
    steps = 3 ** sum(name in LOOPS for name in (outer, inner))
    try:
        program(1.0)
    except ferry.InvalidArgument:
        assert "while_loop" in (outer, inner) or (
            (outer, inner) == ("remat", "scan") and HOISTS_FROM_SCAN
        )
        steps = 0
    messages = drain(outfeed)
    assert (numbers.stats().read, len(messages), messages[::2]) == (steps, 2 * steps, [0] * steps)


@pytest.mark.parametrize("name", ["scan", "scan of jit", "scan of remat"])
def test_second_derivative(name, step, outfeed, drain):
    assert jax.jit(jax.grad(jax.grad(lambda x: PROGRAMS[name](step, x) ** 2)))(2.0) == 72
    assert drain(outfeed) == THREE_STEPS


def test_linearized_scan_makes_no_more_calls(step, outfeed, drain):
    _, linear = jax.linearize(functools.partial(scan, step), 2.0)
    assert (linear(1.0), linear(2.0)) == (6, 12)
    assert drain(outfeed) == THREE_STEPS


@pytest.mark.parametrize("loop", [scan, while_loop])
def test_jvp(loop, step, outfeed, drain):
    assert jax.jvp(functools.partial(loop, step), (2.0,), (1.0,)) == (12, 6)
    assert drain(outfeed) == THREE_STEPS


def test_grad_keeps_a_scan_whose_results_are_unused(step, outfeed, drain):
    assert jax.jit(jax.grad(lambda x: (scan(step, x), x)[1]))(2.0) == 1
    assert drain(outfeed) == THREE_STEPS


@pytest.mark.parametrize("inner", [scan, while_loop])
def test_grad_leaves_a_constant_inner_loop_in_place(inner, numbers):
    def step(x):
        return x * inner(lambda total: total + numbers.read(), 0.0)

    assert jax.jit(jax.grad(functools.partial(scan, step)))(1.0) == 6 * 15 * 24


def test_grad_of_scan_stores_no_more_residuals_than_without_ferry(numbers):
    def pull_back(factor):
        def program(x, weights):
            def step(carry, given):
                return carry * factor(given) * jnp.exp(weights), None

            return lax.scan(step, x, jnp.arange(1.0, 4.0))[0].sum()

        _, backward = jax.vjp(lambda x: program(x, jnp.zeros(5)), jnp.ones(5))
        np.testing.assert_array_equal(backward(1.0)[0], np.full(5, 6))
        return sorted(residual.shape for residual in jax.tree.leaves(backward))

    expected = [(3,), (5,) if HOISTS_FROM_SCAN else (3, 5)]
    assert pull_back(lambda _: numbers.read()) == pull_back(lambda given: given) == expected


def test_a_backward_function_writes_each_cotangent(outfeed, drain):
    tap = jax.custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), lambda _, g: (outfeed.write(g), g)[1:])
    assert jax.jit(jax.grad(functools.partial(scan, lambda x: 2 * tap(x))))(1.0) == 8
    assert drain(outfeed) == [2, 4, 8]


def test_a_tangent_cannot_be_written_in_reverse_mode(outfeed):
    tap = jax.custom_jvp(lambda x: x)
    tap.defjvp(lambda x, t: (outfeed.write(t[0]), x[0], t[0])[1:])
    with pytest.raises(ferry.InvalidArgument, match="tangent.*custom_vjp"):
        jax.jit(jax.grad(tap))(1.0)


@pytest.mark.parametrize("loop", [scan, while_loop])
def test_remat_around_a_loop_that_is_not_differentiated(loop, step, outfeed, drain):
    assert jax.jit(jax.grad(jax.checkpoint(lambda x: x * loop(step, 2.0))))(1.0) == 12
    assert drain(outfeed) == THREE_STEPS


def test_remat_around_a_scan_that_writes_its_carry(outfeed, drain):
    def step(x):
        outfeed.write(x)
        return x * x

    assert jax.jit(jax.grad(jax.checkpoint(functools.partial(scan, step))))(2.0) == 8 * 2**7
    assert drain(outfeed) == [2, 4, 16]


def test_remat_is_kept_for_its_calls_alone(numbers, outfeed, drain):
    jax.jit(jax.checkpoint(lambda unused: outfeed.write(numbers.read())))(1.0)
    assert drain(outfeed) == [1]


def linearize(program):
    return lambda x: jax.linearize(program, x)[1](1.0)


@pytest.mark.parametrize(
    ("transform", "loop", "reason"),
    [
        (lambda f: linearize(jax.checkpoint(f)), while_loop, "around the loop's body"),
        (linearize, while_loop, "would repeat.*lax.scan"),
        (jax.grad, while_loop, "would repeat.*lax.scan"),
    ],
    ids=["remat of while_loop", "linearized while_loop", "grad of while_loop"],
)
def test_what_would_move_or_repeat_is_refused(transform, loop, reason, step, numbers, outfeed):
    with pytest.raises(ferry.InvalidArgument, match=reason):
        transform(functools.partial(loop, step))(2.0)
    assert (numbers.stats().read, outfeed.stats().written) == (0, 0)


def test_remat_around_a_scan_is_refused_only_where_jax_hoists(step, outfeed, drain):
    program = jax.grad(jax.checkpoint(functools.partial(scan, step)))
    if HOISTS_FROM_SCAN:
        with pytest.raises(ferry.InvalidArgument, match="around the loop's body"):
            program(2.0)
        assert drain(outfeed) == []
    else:
        assert (program(2.0), drain(outfeed)) == (6, THREE_STEPS)


def test_vmap_writes_one_stacked_message(outfeed, drain):
    def program(column):
        outfeed.write({"column": column, "same": 7})

    jax.vmap(program, in_axes=1)(np.arange(6).reshape(2, 3))
    jax.vmap(jax.vmap(jax.jit(outfeed.write)))(np.arange(4).reshape(2, 2))
    assert drain(outfeed) == [
        {"column": [[0, 3], [1, 4], [2, 5]], "same": [7, 7, 7]},
        [[0, 1], [2, 3]],
    ]


def test_vmap_of_control_flow_that_all_lanes_share(outfeed, drain):
    def step(x):
        lax.cond(True, outfeed.write, lambda _: None, x)
        return x + 1

    jax.vmap(functools.partial(while_loop, step))(jnp.array([0, 10]))
    assert drain(outfeed) == [[0, 10], [1, 11], [2, 12]]


def test_what_has_no_meaning_under_vmap_is_refused(numbers, outfeed):
    def count_up(state):
        outfeed.write(0)
        return state[0] + state[1], state[1]

    programs = [
        ("read outside vmap", lambda x: numbers.read()),
        ("read outside vmap", lambda x: jax.jit(numbers.try_read)()),
        ("plain arrays", lambda x: outfeed.write(fj.Bounded(jnp.zeros(4), x))),
        ("every branch", lambda x: lax.cond(x > 1, lambda: outfeed.write(0), lambda: None)),
        # The predicate is batched only from the second step on.
        ("have finished", lambda x: lax.while_loop(lambda s: s[0] < 3, count_up, (0, x))),
    ]
    for reason, program in programs:
        with pytest.raises(ferry.InvalidArgument, match=reason):
            jax.vmap(program)(jnp.array([1, 2]))
    assert (numbers.stats().read, outfeed.stats().written) == (0, 0)


WITHOUT_FERRY = """
    import jax, jax.numpy as jnp
    from jax import lax

    def step(x, w):
        jax.debug.print("{}", w, ordered=True)
        return jnp.sin(x) * jnp.exp(w)

    scan = lambda x, w: lax.scan(lambda c, _: (step(c, w), None), x, length=3)[0]
    loop = lambda x, w: lax.while_loop(lambda c: c < w, lambda c: c * 2, x)
    branch = lambda x, w: lax.cond(x > w, jnp.sin, jnp.cos, x)
    linear = lambda f: lambda x, w: jax.linearize(lambda x: f(x, w), x)[1](x)
    lanes = lambda f: lambda x, w: jax.vmap(f, (0, None))(x + jnp.arange(2), w)
    programs = [
        jax.grad(scan), jax.grad(jax.checkpoint(scan)), linear(loop),
        linear(jax.checkpoint(loop)), lanes(loop), lanes(branch),
    ]

    def lowered():
        jax.clear_caches()
        return [jax.jit(program).lower(1.0, 2.0).as_text() for program in programs]

    before = lowered()
    import ferry.jax
    assert lowered() == before
    jax.jit(scan)(1.0, 2.0)
    jax.effects_barrier()
"""


def test_programs_without_ferry_are_unchanged(run_python):
    assert run_python(WITHOUT_FERRY, imports=False).split() == ["2.0"] * 3


def test_checkify_never_repeats_a_loops_condition(numbers):
    def in_the_condition():
        return lax.while_loop(lambda _: numbers.read() < 4, lambda steps: steps + 1, 0)

    def in_the_body():
        return lax.while_loop(lambda s: s[1] < 4, lambda s: (s[0] + 1, numbers.read()), (0, 0.0))

    with pytest.raises(ferry.InvalidArgument, match="checkify would repeat.*in the body"):
        checkify.checkify(in_the_condition)()
    _, (steps, last) = checkify.checkify(in_the_body)()
    assert (steps, last, numbers.stats().read) == (4, 4, 4)
    assert checkify.checkify(functools.partial(while_loop, jnp.negative))(1.0)[1] == -1
