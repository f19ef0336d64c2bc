"""A step in a Python loop waits on the host for a loader or consumer, which may be using JAX."""

import queue
import time

import jax
import numpy as np
import pytest
from jax import lax

import ferry.jax as fj
from ferry.jax._runs import call_counts, holds
from support.backend import ON_CPU, SIDE
from support.waiting import WAIT_LIMIT, in_thread, wait_until

# The host's work is on all the devices, and too costly to be done on the thread that asks for it.
LOOPS = """
    import time

    STEPS, mesh = 12, jax.sharding.Mesh(jax.devices(), ("x",))
    whole, split = jax.NamedSharding(mesh, P()), jax.NamedSharding(mesh, P("x"))
    eye, zeros = jax.device_put((np.eye(SIDE), np.zeros(mesh.size)), (whole, split))
    zero = lambda n: jax.random.uniform(jax.random.key(n)) // 1
    compute = jax.jit(lambda m, n: (m @ m)[0, :1] * n + zero(n))
    compute(eye, 0).block_until_ready()

    def slowly(n):
        time.sleep(0.002)
        return compute(eye, n)

    for jit, capacity in [(jax.jit, 2), (fj.jit, 5)]:
        options, seen = dict(capacity=capacity, timeout=20), []
        each, log = fj.Infeed(np.zeros(1), **options), fj.Outfeed(**options)
        shared = fj.Infeed(np.zeros(1), sharding=whole, **options)

        @jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P("x"))
        def read_and_write(total):
            log.write(total)
            return total + each.read()

        def read_twice(total):
            return total + lax.map(lambda _: shared.read(), np.arange(2)).sum()

        # Two programs share the feeds.
        steps = [jit(lambda m, t: (m @ m, read_twice(read_and_write(t)))) for _ in range(2)]
        matrix, total = eye, zeros
        for first in (0, STEPS):  # The second loaders find the programs already launched.
            for device in jax.devices():
                each.feed(map(slowly, range(first, first + STEPS)), device=device, close=False)
            shared.feed(map(slowly, [1] * 2 * STEPS), end_epoch=True)
            with log.consume(lambda message: seen.append(slowly(1).item())):
                for n in range(STEPS):
                    matrix, total = steps[n // 3 % 2](matrix, total)
        print(*set(total.tolist()), sum(seen) / mesh.size)
"""


@pytest.mark.parametrize("devices", [1, 4])
def test_loaders_and_consumers_that_use_jax_are_not_starved(run_python, devices):
    printed = run_python(LOOPS, devices=devices, asynchronous=ON_CPU, PJRT_NPROC="1")
    assert printed.splitlines() == [f"{sum(range(24)) + 48}.0 24.0"] * 2


@pytest.fixture
def loop(mesh):
    """A feed, the queue that its loader draws from, and a step that gives what it reads."""
    whole, values = jax.NamedSharding(mesh, jax.sharding.PartitionSpec()), queue.SimpleQueue()
    infeed = fj.Infeed(np.float32(0), sharding=whole, capacity=4096, timeout=40)
    infeed.feed(iter(values.get, None))
    step = fj.jit(lambda matrix: infeed.read() + 0 * (matrix @ matrix).sum())
    matrix = jax.device_put(np.eye(SIDE, dtype=np.float32), whole)
    yield infeed, values, lambda: step(matrix)
    values.put(None)
    infeed.close()


def test_a_held_launch_counts_as_a_wait_and_ends_with_the_feed(loop):
    infeed, _, step = loop
    result = in_thread(lambda: float(step()))
    wait_until(lambda: infeed.stats().program_waits)
    assert infeed._held_launches == 1
    infeed.cancel("enough")
    assert "enough" in str(result.exception(10))
    assert infeed.stats().program_wait_ns > 0


def test_a_step_that_opens_with_its_read_gives_the_loader_its_whole_timeout(loop, monkeypatch):
    monkeypatch.setattr(holds, "_LONGEST_HOLD_SECONDS", 0)
    infeed, values, step = loop
    for number in range(2):
        result = in_thread(lambda: float(step()))
        wait_until(lambda launches=number: infeed._held_launches > launches)
        time.sleep(0.02)
        values.put(number)
        assert result.result(20) == number


def test_a_loader_that_waits_for_the_run_holds_up_only_the_first(
    loop, outfeed, monkeypatch, caplog
):
    monkeypatch.setattr(holds, "_LONGEST_HOLD_SECONDS", 0.01)
    infeed, values, _ = loop
    ask = fj.jit(lambda number: (outfeed.write(number), infeed.read())[1])
    with outfeed.consume(lambda message: values.put(message.value)):
        assert [ask(number).item() for number in range(4)] == [0, 1, 2, 3]
    assert infeed._held_launches == 1
    assert caplog.text.count("is slow or is waiting for that launch") == 1


@pytest.mark.cpu_only("a launch on a GPU waits for its run's reads")
def test_a_launch_does_not_wait_for_runs_that_wait_for_the_caller(run_python):
    program = """
        import itertools
        from ferry.jax._runs import holds

        holds._LONGEST_HOLD_SECONDS = float("inf")
        whole = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P())
        options = dict(sharding=whole, timeout=None)
        fed, by_hand = fj.Infeed("f32[]", capacity=1, **options), fj.Infeed("f32[]", **options)
        fed.feed(itertools.count())
        step = jax.jit(lambda m, total: (m @ m, total + by_hand.read() + fed.read()))
        carry = jax.device_put((np.eye(SIDE), np.zeros(())), whole)
        for count in (1, 4):
            for _ in range(count):
                carry = step(*carry)
            for _ in range(count):
                by_hand.put(10.0)
            print(carry[1])
    """
    printed = run_python(program, devices=2, asynchronous=True, PJRT_NPROC="32")
    assert printed.split() == ["10.0", "60.0"]


def test_a_mark_ends_the_hold_of_a_try_read_but_not_of_a_read(loop):
    infeed, values, step = loop
    infeed._end_epoch(jax.devices()[0].id)  # As the iterable's own call does.
    assert not jax.jit(infeed.try_read)()[1]
    assert infeed._held_launches == 0
    infeed._end_epoch(jax.devices()[0].id)
    result = in_thread(lambda: float(step()))
    wait_until(lambda: infeed._held_launches)
    values.put(3)
    assert result.result(WAIT_LIMIT) == 3


def test_a_loader_that_is_ahead_is_asked_once_for_many_launches(loop, monkeypatch):
    infeed, values, step = loop
    for number in range(200):
        values.put(number)
    wait_until(lambda: infeed.stats().written == 200)
    assert [step().item() for _ in range(5)][-1] == 4
    monkeypatch.setattr(infeed, "_list_supplies", lambda _: pytest.fail("it was asked again"))
    assert [step() for _ in range(20)][-1] == 24


def test_a_runs_calls_are_counted_on_its_longest_path():
    a, b, c = (
        fj.Infeed(np.int32(0), name="a"),
        fj.Outfeed(name="b"),
        fj.Infeed(np.int32(0), name="c"),
    )
    twice = jax.jit(lambda: a.read() + a.read())

    def program(flag):
        b.write(lax.cond(flag, twice, a.read) + twice())
        lax.scan(lambda _, __: (None, b.write(twice())), None, length=3)
        lax.while_loop(lambda n: n > 0, lambda _: c.read(), 1)

    with a, b, c:
        counts = call_counts._count(jax.make_jaxpr(program)(True), {})
    assert [counts[name] for name in "abc"] == [10, 4, call_counts._UNBOUNDED]
