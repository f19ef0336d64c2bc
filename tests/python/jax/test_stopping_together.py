"""The devices of a run stop together. One that was left in a collective would abort the process."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import ferry.jax as fj
from ferry import _core
from support import backend

pytestmark = pytest.mark.devices(4)

FOR_EVER = 2**31 - 1
ROUNDS = 8 if backend.ON_CPU else 2  # Each meets the devices at other places.
ROWS = P("x")
STARVED = 2  # The device that gets too little.


def on_each(mesh, function, in_specs=ROWS, out_specs=ROWS):
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def start_on(mesh):
    """Large enough that the CPU runs unrelated operations at the same time."""
    return jax.device_put(np.ones((4, 256), np.float32), NamedSharding(mesh, ROWS))


def stir(state):
    """Collectives that have nothing to do with any call."""
    for _ in range(3):
        state = jnp.sin(lax.pmean(jnp.cos(state), "x")) + lax.all_gather(state, "x")[0] / 2
    return state


# In these programs each device reads ones, and reports their sum over the devices.


def scan_in_shard_map(mesh, read, report):
    def step(_, state):
        report(lax.psum(read(), "x"))
        return stir(state)

    return on_each(mesh, lambda state: lax.fori_loop(0, FOR_EVER, step, state))


def scan_around_shard_map(mesh, read, report):
    def step(_, state):
        total = on_each(mesh, lambda: read()[None], in_specs=())().sum()
        on_each(mesh, report, in_specs=P(), out_specs=None)(total)
        return state / state.sum()

    return lambda state: lax.fori_loop(0, FOR_EVER, step, state)


def loop_that_the_data_keeps_going(mesh, read, report):
    def step(carry):
        report(lax.psum(carry[0], "x"))
        return read(), stir(carry[1])

    return on_each(
        mesh, lambda state: lax.while_loop(lambda c: c[0] == 1, step, (read(), state))[1]
    )


def branch_that_the_data_chooses(mesh, read, report):
    def step(_, state):
        one = read()
        lax.cond(one == 1, lambda: report(lax.psum(one, "x")), lambda: None)
        return state

    return on_each(mesh, lambda state: lax.fori_loop(0, FOR_EVER, step, state))


def reports_from_one_device(mesh, read, report):
    def step(_, state):
        total = lax.psum(read(), "x")
        lax.cond(lax.axis_index("x") == 1, lambda: report(total), lambda: None)
        return stir(state)

    return on_each(mesh, lambda state: lax.fori_loop(0, FOR_EVER, step, state))


def inner_loop_with_no_collective(mesh, read, report):
    def step(_, state):
        count = lax.while_loop(lambda count: count < 2, lambda count: count + read(), 0.0)
        report(lax.psum(count, "x") / 2)
        return state

    return on_each(mesh, lambda state: lax.fori_loop(0, FOR_EVER, step, state))


def loop_that_zeros_would_never_end(mesh, read, report):
    def step(_, state):
        eight = lax.while_loop(lambda x: x < 8, lambda x: 2 * x, read())
        report(lax.psum(eight, "x") / 8)
        return state

    return on_each(mesh, lambda state: lax.fori_loop(0, FOR_EVER, step, state))


def one_step(mesh, read, report):
    def step(state):
        report(lax.psum(read(), "x"))
        return stir(state)

    return on_each(mesh, step)


PROGRAMS = [
    scan_in_shard_map,
    scan_around_shard_map,
    loop_that_the_data_keeps_going,
    branch_that_the_data_chooses,
    reports_from_one_device,
    inner_loop_with_no_collective,
    loop_that_zeros_would_never_end,
    one_step,
]


def run_until_failure(program, state):
    """Several launches are in flight at a time, each of which takes the results of the last."""
    with pytest.raises(jax.errors.JaxRuntimeError) as failure:  # noqa: PT012
        while True:
            for _ in range(3):
                state = program(state)
            state.block_until_ready()
    return str(failure.value)


def read_one():
    return jnp.float32(1)


@pytest.mark.parametrize("make", PROGRAMS)
def test_a_timeout_on_one_device(mesh, outfeed, drain, make):
    infeed = fj.Infeed(np.float32(0), capacity=16, timeout=0.05)
    for index, device in enumerate(mesh.devices):
        for _ in range(4 if index == STARVED else 16):
            infeed.put(1, device=device)
    program = jax.jit(make(mesh, infeed.read, outfeed.write))
    assert "ferry_infeed_read on device" in run_until_failure(program, start_on(mesh))
    assert set(drain(outfeed)) == {4}


@pytest.mark.parametrize("make", PROGRAMS)
def test_a_callbacks_exception_on_one_device(mesh, outfeed, drain, make):
    left = 0

    def give_one(index):
        nonlocal left
        left -= index == STARVED
        if index == STARVED and left < 0:
            raise OSError("the sensor is unplugged")
        return np.float32(1)

    def read():
        return fj.io_callback(give_one, np.float32(0), lax.axis_index("x"), ordered=True)

    program = jax.jit(make(mesh, read, outfeed.write))
    for count in range(ROUNDS):
        left = 2 + count
        assert "the sensor is unplugged" in run_until_failure(program, start_on(mesh))
    assert set(drain(outfeed)) == {4}


@pytest.mark.parametrize("make", [scan_in_shard_map, reports_from_one_device, one_step])
@pytest.mark.parametrize(("by", "jit"), [("cancel", fj.jit), ("exception", jax.jit)])
def test_a_consumer_stops_the_run(mesh, make, by, jit):
    def consume(message):
        assert message.value == 4
        if message.sequence == 3:
            if by == "exception":
                raise OSError("enough")
            outfeed.cancel("enough")

    program = jit(make(mesh, read_one, lambda total: outfeed.write(total)))
    for _ in range(ROUNDS):
        outfeed = fj.Outfeed(name="totals", capacity=4, replace=True)
        raises = (
            pytest.raises(OSError, match="enough")
            if by == "exception"
            else contextlib.nullcontext()
        )
        with raises, outfeed.consume(consume, stop_on_error=True):
            assert "enough" in run_until_failure(program, start_on(mesh))


@pytest.mark.parametrize("make", [scan_in_shard_map, reports_from_one_device])
def test_a_request_to_stop_as_ctrl_c_makes(mesh, make):
    def interrupt(_):
        _core.xla_stop_runs()

    def report(total):
        fj.io_callback(interrupt, None, total, ordered=True)

    program = jax.jit(make(mesh, read_one, report))
    for _ in range(ROUNDS):
        assert "interrupted" in run_until_failure(program, start_on(mesh))


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("kind", ["pure", "unordered", "no results"])
def test_a_call_that_has_no_token(mesh, kind, is_before):
    def check(index, value):
        if index == STARVED:
            raise OSError("one device objects")
        return None if kind == "no results" else value

    def call(state):
        callback = fj.pure_callback if kind == "pure" else fj.io_callback
        result = callback(
            check, None if kind == "no results" else state, lax.axis_index("x"), state
        )
        return state if result is None else result

    program = jax.jit(on_each(mesh, lambda x: stir(call(x)) if is_before else call(stir(x))))
    for _ in range(ROUNDS):
        assert "one device objects" in run_until_failure(program, start_on(mesh))


@pytest.mark.cpu_only("a GPU's launch fails as a whole")
def test_all_shards_fail_though_the_others_had_nothing_left_to_do(mesh):
    infeed = fj.Infeed(np.float32(0), timeout=0.05)
    for device in np.delete(mesh.devices, STARVED):
        infeed.put(1, device=device)
    program = jax.jit(on_each(mesh, lambda state: stir(state) + infeed.read()))
    for shard in program(start_on(mesh)).addressable_shards:
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"on device {STARVED}"):
            shard.data.block_until_ready()


def test_only_devices_that_may_communicate_get_stop_points(mesh, outfeed):
    def has_stop_points(function, **options):
        text = jax.jit(function, **options).lower(start_on(mesh)).as_text()
        return "ferry_stop_point" in text

    def write(state):
        outfeed.write(state.sum())
        return state * 2

    assert not has_stop_points(on_each(mesh, write))
    assert has_stop_points(on_each(mesh, lambda state: write(lax.pmean(state, "x"))))
    assert has_stop_points(lambda state: on_each(mesh, write)(state).sum())
    assert has_stop_points(on_each(mesh, write, in_specs=P(None, "x")))
    assert has_stop_points(on_each(mesh, write), out_shardings=NamedSharding(mesh, P()))


# XLA's launch takes one of the devices' threads while it waits for a place among those in flight.
@pytest.mark.cpu_only("its devices share threads")
def test_a_long_queue_of_launches_keeps_moving(mesh):
    outfeed = fj.Outfeed(capacity=1, when_full="drop_oldest")

    @jax.jit
    def step(state):
        on_each(mesh, lambda row: outfeed.write(row[0, 0]), out_specs=None)(state)
        return lax.fori_loop(0, 50, lambda _, state: jnp.sin(state), state)

    state = start_on(mesh)
    for _ in range(300):
        state = step(state)
    state.block_until_ready()
    assert outfeed.stats().written == 4 * 300


def test_a_failed_write_beside_a_collective_in_a_sharded_jit(mesh):
    outfeed = fj.Outfeed(capacity=1, when_full="error")

    def step(_, state):
        outfeed.write(state[0, 0])
        return on_each(mesh, stir)(state)

    program = jax.jit(lambda state: lax.fori_loop(0, FOR_EVER, step, state))
    for _ in range(ROUNDS):
        assert "full" in run_until_failure(program, start_on(mesh))
        outfeed.get()


def test_groups_of_devices_that_loop_for_different_times(mesh, outfeed, drain):
    mesh = jax.sharding.Mesh(mesh.devices.reshape(2, 2), ("group", "x"))
    infeed = fj.Infeed(np.float32(0), capacity=8, timeout=0.05)

    def step(_, total):
        outfeed.write(lax.psum(infeed.read(), "x"))
        return total + 1

    def per_device():
        steps = lax.fori_loop(0, 2 + 3 * lax.axis_index("group"), step, 0)
        return lax.psum(steps, ("group", "x"))

    def run(counts):
        for device, count in zip(mesh.devices.flat, counts, strict=True):
            for _ in range(count):
                infeed.put(1, device=device)
        return int(program())

    program = jax.jit(on_each(mesh, per_device, in_specs=(), out_specs=P()))
    assert run([2, 2, 5, 5]) == 14
    with pytest.raises(jax.errors.JaxRuntimeError, match="ferry_infeed_read on device 1"):
        run([2, 0, 5, 5])


def test_a_program_keeps_its_collectives_its_shardings_and_its_donations(mesh, outfeed):
    def compile_(report):
        def step(state, weights):
            on_each(mesh, report, out_specs=None)(state)
            return state * 2, weights + state.sum(0)

        weights = jax.device_put(np.ones(256, np.float32), NamedSharding(mesh, P()))
        return jax.jit(step, donate_argnums=(0, 1)).lower(start_on(mesh), weights).compile()

    def facts(compiled):
        text = compiled.as_text()
        return (
            sorted(re.findall(r" (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\(", text)),
            compiled.output_shardings,
            compiled.memory_analysis().alias_size_in_bytes,
        )

    writing = compile_(outfeed.write)
    assert facts(writing) == facts(compile_(lambda _: None))
    # Were it inlined, the last stop point could come ahead of a call or a collective.
    entry = writing.as_text().partition("\nENTRY")[2]
    assert "ferry_stop_point" in entry
    assert "ferry_outfeed_write" not in entry or not backend.ON_CPU  # A GPU's follows a barrier.


def test_jaxs_own_callbacks_never_see_the_zeros_of_a_failed_read(mesh):
    infeed, seen = fj.Infeed(np.float32(0), timeout=0.01), []

    def step(state):
        value = infeed.read()
        jax.debug.callback(seen.append, value)
        return state + value

    with pytest.raises(jax.errors.JaxRuntimeError, match="ferry_infeed_read"):
        jax.jit(on_each(mesh, step))(start_on(mesh)).block_until_ready()
    assert seen == []
