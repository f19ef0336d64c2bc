"""A write in a sharded jit sends each shard from its device, and the host joins them."""

import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry.jax as fj

pytestmark = pytest.mark.devices(4)

ROWS = np.arange(32, dtype=np.float32).reshape(8, 4)
SPECS = [P(), P("a"), P(None, "b"), P("b", "a"), P(("b", "a"))]
STEPS = 50


def square(order=(0, 1, 2, 3), axis_type=AxisType.Auto):
    devices = np.array(jax.devices())[list(order)].reshape(2, 2)
    return Mesh(devices, ("a", "b"), axis_types=(axis_type,) * 2)


def spread(value=ROWS, spec=SPECS[3], mesh=None):
    return jax.device_put(value, NamedSharding(mesh or square(), spec))


def collectives_in(text):
    return re.findall(r" (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\(", text)


def messages_of(outfeed):
    with outfeed:
        pass
    return list(outfeed)


def assert_same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for leaf, other in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(leaf, other, strict=True)


def write_steps(outfeed):
    """Its devices have no reason to keep in step."""
    return jax.jit(lambda x: lax.scan(lambda x, _: (x + 1, outfeed.write(x)), x, length=STEPS)[0])


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_any_mix_of_shardings_arrives_whole_with_no_collective(outfeed, axis_type):
    mesh = square((2, 0, 3, 1), axis_type)
    tree = {
        "floats": [spread(ROWS + i, spec, mesh) for i, spec in enumerate(SPECS)],
        "flags": spread(ROWS % 3 == 0, P("b"), mesh),
        "scalar": spread(np.complex64(1 - 2j), P(), mesh),
        "empty": spread(np.zeros((4, 0), np.int8), P("a"), mesh),
    }
    # A row of a shard ends in the middle of a byte.
    small = np.arange(36, dtype=np.int8).reshape(6, 6) % 15 - 7

    def program(tree, small):
        outfeed.write(tree["floats"][0])
        outfeed.write((tree, small.astype(jnp.int4)))
        outfeed.write(fj.Bounded(tree["floats"][3], jnp.array([5, 3])))
        outfeed.write(())
        jax.vmap(outfeed.write, 1)(tree["floats"][3])

    arguments = tree, spread(small, P("a", "b"), mesh)
    with jax.set_mesh(mesh):
        compiled = jax.jit(program).lower(*arguments).compile()
    assert collectives_in(compiled.as_text()) == []
    compiled(*arguments)
    messages = messages_of(outfeed)
    assert [(message.device, message.sequence) for message in messages] == [
        (2, sequence) for sequence in range(5)
    ]
    whole = jax.device_get(tree), small.astype(ml_dtypes.int4)
    wanted = [ROWS, whole, (ROWS + 3)[:5, :3], (), (ROWS + 3).T]
    assert_same([message.value for message in messages], wanted)


def test_shards_that_xla_pads_lose_their_padding(outfeed):
    sharding = NamedSharding(square(), P(("a", "b")))

    def program(x):
        # With five rows the last device has only padding.
        parts = [x[:7], x[:5], x[:, :3].T]
        outfeed.write([lax.with_sharding_constraint(part, sharding) for part in parts])

    jax.jit(program)(spread())
    assert_same(outfeed.get(20).value, [ROWS[:7], ROWS[:5], ROWS[:, :3].T])


def test_an_unreduced_value_arrives_summed(outfeed):
    mesh, seen = square(axis_type=AxisType.Explicit), []
    terms = P("a", unreduced={"b"})

    def multiply(x, y):
        return jnp.dot(x, y, out_sharding=terms)

    def program(x, y):
        outfeed.write(multiply(x, y))
        fj.io_callback(lambda product: seen.append(product.copy()), None, multiply(x, y))

    both = spread(ROWS, P("a", "b"), mesh), spread(ROWS[:4], P("b"), mesh)
    with jax.set_mesh(mesh):
        jax.jit(program)(*both)
        jax.effects_barrier()
        assert_same([outfeed.get(20).value, *seen], [ROWS @ ROWS[:4]] * 2)
        if jax.__version_info__ >= (0, 12):
            write_terms = jax.shard_map(outfeed.write, in_specs=terms, out_specs=None)
            with pytest.raises(ValueError, match=r"unreduced in a shard_map.*psum"):
                jax.jit(lambda *both: write_terms(multiply(*both))).trace(*both)


def test_one_program_serves_its_devices_in_any_order(outfeed, jit):
    program = jit(lambda x: (outfeed.write(x), x + 1)[1])
    orders = [(0, 1, 2, 3), (3, 1, 0, 2)] * 2
    for order in orders:
        program(spread(mesh=square(order)))
    messages = messages_of(outfeed)
    assert sorted(message.device for message in messages) == [0, 0, 3, 3]
    assert_same([message.value for message in messages], [ROWS] * 4)


def test_joined_messages_keep_their_places_in_a_small_queue():
    outfeed, mesh, seen = fj.Outfeed(capacity=2, timeout=20), square(), []

    def step(x, i):
        outfeed.write(x)
        outfeed.write(i)
        jax.shard_map(outfeed.write, mesh=mesh, in_specs=SPECS[3], out_specs=None)(-x)
        return x + 1, None

    with outfeed, outfeed.consume(lambda m: m.device == 0 and seen.append(m.value.copy())):
        jax.jit(lambda x: lax.scan(step, x, jnp.arange(STEPS))[0])(spread())
    steps = np.arange(STEPS, dtype=np.int32)
    wanted = [[ROWS + int(i), np.array(i), -(ROWS + int(i))[:4, :2]] for i in steps]
    assert_same(seen, [value for values in wanted for value in values])
    assert outfeed.stats().written == (3 + 3) * STEPS


def test_joined_messages_count_and_are_batched_as_whole_ones(outfeed):
    write_steps(outfeed)(spread())
    jax.effects_barrier()
    stats = outfeed.stats()
    assert (stats.written, stats.queued_bytes, stats.slow_items) == (STEPS, STEPS * ROWS.nbytes, 0)
    assert_same(
        outfeed.get_batch(STEPS, 20).value, ROWS + np.arange(STEPS, dtype="f")[:, None, None]
    )


def test_a_feed_that_drops_keeps_the_latest_whole_messages():
    outfeed = fj.Outfeed(capacity=3, when_full="drop_oldest")
    write_steps(outfeed)(spread())
    messages = messages_of(outfeed)
    assert [message.sequence for message in messages] == list(range(STEPS - 3, STEPS))
    assert_same([m.value for m in messages], [ROWS + m.sequence for m in messages])
    assert outfeed.stats().dropped == STEPS - 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"when_full": "error"}, "RESOURCE_EXHAUSTED.*full"), ({"timeout": 0.1}, "DEADLINE_EXCEEDED")],
)
def test_a_full_feed_fails_the_run_and_loses_nothing(options, complaint):
    with fj.Outfeed(capacity=3, **options) as outfeed:
        program = write_steps(outfeed)
        for start in (0, 100):
            with pytest.raises(jax.errors.JaxRuntimeError, match=complaint):
                program(spread(ROWS + start)).block_until_ready()
            got = [outfeed.get(20).value for _ in range(3)]
            assert_same(got, [ROWS + start + i for i in range(3)])
            assert outfeed.stats().queued_items == 0


@pytest.mark.parametrize("spec", [P(), SPECS[3]], ids=["replicated", "sharded"])
def test_what_was_written_before_a_failure_arrives_and_nothing_after(outfeed, spec):
    """The last device fails while the others may be anywhere behind or ahead of it."""
    mesh, numbers = square(), fj.Infeed(np.float32(0), timeout=20)
    for device in jax.devices():
        for _ in range(5):
            numbers.put(1, device=device)
    numbers.close()

    @jax.shard_map(mesh=mesh, in_specs=(), out_specs=P())
    def total():
        return lax.psum(numbers.read(), ("a", "b"))

    def step(x, _):
        x = x + total()
        return x, outfeed.write(x)

    with pytest.raises(jax.errors.JaxRuntimeError, match="OUT_OF_RANGE"):
        jax.jit(lambda x: lax.scan(step, x, length=STEPS)[0])(spread(spec=spec)).block_until_ready()
    jax.jit(outfeed.write)(spread(-ROWS))
    wanted = [*(ROWS + 4 * i for i in range(1, 6)), -ROWS]
    assert_same([message.value for message in messages_of(outfeed)], wanted)


def test_a_cancel_ends_an_endless_loop_on_every_device():
    outfeed = fj.Outfeed(capacity=8, timeout=20)

    def step(x):
        outfeed.write(x)
        return x + 1

    program = jax.jit(lambda x: lax.while_loop(lambda x: x.min() >= 0, step, x))
    with (
        pytest.raises(ZeroDivisionError),
        outfeed.consume(lambda m: 1 / (m.sequence - 2), stop_on_error=True),
    ):
        program(spread()).block_until_ready()
    rest = list(outfeed)
    assert_same([m.value for m in rest], [ROWS + m.sequence for m in rest])


def test_a_program_with_no_stop_points_gathers(outfeed):
    def with_a_callback_of_jax(x):
        outfeed.write(x)
        jax.debug.callback(lambda: None)

    named = fj.Outfeed(name="gathered")
    exported = jax.export.export(jax.jit(named.write), disabled_checks=fj.export_checks())(spread())
    for feed, function in ((outfeed, with_a_callback_of_jax), (named, exported.call)):
        compiled = jax.jit(function).lower(spread()).compile()
        assert "ferry_raise" in compiled.as_text()
        compiled(spread())
        assert_same([message.value for message in messages_of(feed)], [ROWS])


def test_a_serialized_program_joins_its_shards():
    outfeed = fj.Outfeed(name="serialized shards")
    stored = serialize_executable.serialize(jax.jit(outfeed.write).lower(spread()).compile())
    serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices())(spread())
    assert_same([message.value for message in messages_of(outfeed)], [ROWS])


def test_the_lowered_program_is_the_same_each_time(outfeed):
    """Or the persistent cache would miss."""
    first, second = (jax.jit(lambda x: outfeed.write(x)).lower(spread()) for _ in range(2))
    assert first.as_text() == second.as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_an_untaken_branch_moves_nothing(outfeed, axis_type):
    seen = []

    def step(x, i):
        lax.cond(i == 1, lambda: outfeed.write(x), lambda: None)
        lax.cond(i == 2, lambda: fj.io_callback(seen.append, None, x, ordered=True), lambda: None)
        lax.cond(i == 3, lambda: fj.debug_callback(seen.append, x), lambda: None)
        return x + 1, None

    x = spread(mesh=square(axis_type=axis_type))
    compiled = jax.jit(lambda x: lax.scan(step, x, jnp.arange(5))[0]).lower(x).compile()
    text = compiled.as_text()
    (name,) = re.findall(r"body=(%[\w.-]+)", text)
    (body,) = [block for block in text.split("\n\n") if block.lstrip().startswith(name + " ")]
    assert body.count(" conditional(") == 3
    assert (collectives_in(body), re.findall('custom_call_target="ferry_', body)) == ([], [])
    compiled(x)
    jax.effects_barrier()
    assert_same([outfeed.get(20).value, *sorted(seen, key=np.sum)], [ROWS + i for i in (1, 2, 3)])
