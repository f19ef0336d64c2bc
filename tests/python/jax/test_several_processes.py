"""Feeds and callbacks under `jax.distributed`. Both processes run the tests marked `in_both`."""

import itertools
import pathlib
import re
import signal

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from support import standin
from support.processes import Pair, find_port, in_both
from support.waiting import WAIT_LIMIT

pytestmark = pytest.mark.devices(4)

needs_collectives = pytest.mark.skipif(
    bool(standin.NAME), reason="a stand-in's collectives stay within one process"
)

WHOLE = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.fixture(scope="module")
def pair():
    pair = Pair(__file__)
    yield pair
    pair.close()


def by_rows():
    return NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))


def own_part(sharding, whole=WHOLE):
    indices = sharding.addressable_devices_indices_map(whole.shape).values()
    kept = [
        sorted({at for index in indices for at in range(size)[index[axis]]})
        for axis, size in enumerate(whole.shape)
    ]
    return whole[np.ix_(*kept)]


def make_global(sharding, whole=WHOLE):
    return jax.make_array_from_process_local_data(sharding, own_part(sharding, whole), whole.shape)


def assert_same(array, expected):
    assert array.sharding.is_equivalent_to(expected.sharding, array.ndim)
    for shard, other in zip(array.addressable_shards, expected.addressable_shards, strict=True):
        np.testing.assert_array_equal(shard.data, other.data, strict=True)


def list_shardings():
    """On the second mesh a process's shards are not neighbours."""
    devices = np.array(jax.devices())
    specs = P(), P("a"), P("b"), P(None, "a"), P(("a", "b")), P(("b", "a"))
    square, crossed = (Mesh(devices[at], ("a", "b")) for at in ([[0, 1], [2, 3]], [[0, 2], [3, 1]]))
    return [
        [NamedSharding(square, spec) for spec in (*specs, P("a", "b"))],
        [NamedSharding(crossed, spec) for spec in specs],
    ]


@pytest.mark.parametrize("has_collectives", [False, pytest.param(True, marks=needs_collectives)])
@in_both
def test_each_process_serves_its_own_devices(has_collectives):
    infeed, shards = fj.Infeed(np.zeros(1, np.int32)), fj.Outfeed()

    @fj.jit
    @jax.shard_map(mesh=by_rows().mesh, in_specs=(), out_specs=P("data"))
    def step():
        value = infeed.read()
        shards.write((value, lax.psum(value, "data") if has_collectives else value))
        return value

    for device in jax.local_devices():
        infeed.feed([[device.id]] * 20, device=device)
    with shards:
        for _ in range(20):
            step()

    total = sum(device.id for device in jax.devices())
    assert sorted((m.device, *map(np.ndarray.item, m.value)) for m in shards) == sorted(
        [(d.id, d.id, total if has_collectives else d.id) for d in jax.local_devices()] * 20
    )
    other = 1 - jax.process_index()
    with pytest.raises(ferry.InvalidArgument, match=f"belongs to process {other}"):
        infeed.put([0], device=jax.local_devices(other)[0])


@needs_collectives
@in_both
def test_a_sharded_jit_writes_and_calls_back_in_the_first_process_and_fails_in_both():
    outfeed, seen = fj.Outfeed(name="whole"), []

    @fj.jit
    def step(rows):
        outfeed.write((rows, rows.sum()))
        doubled = fj.pure_callback(lambda whole: 2 * whole, rows, rows)
        fj.debug_callback(lambda total: seen.append(float(total)), doubled.sum(), ordered=True)
        return doubled.sum()

    rows = make_global(by_rows())
    with outfeed:
        assert [float(step(rows)) for _ in range(5)] == [2 * WHOLE.sum()] * 5
    jax.effects_barrier()
    count = 5 * (jax.process_index() == 0)
    messages = [jax.tree.map(np.ndarray.tolist, message.value) for message in outfeed]
    assert messages == [(WHOLE.tolist(), WHOLE.sum())] * count
    assert seen == [2 * WHOLE.sum()] * count
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"outfeed 'whole'.*closed"):
        step(rows).block_until_ready()


@in_both
def test_a_process_puts_its_part_or_the_whole_as_jax_takes_them():
    for shardings in list_shardings():
        expected = [make_global(sharding) for sharding in shardings]
        with fj.Infeed([WHOLE] * len(shardings), sharding=shardings) as feed:
            feed.feed([list(map(own_part, shardings)), [WHOLE] * len(shardings), expected])
            read = fj.jit(feed.read)
            for _ in range(3):
                jax.tree.map(assert_same, read(), expected)


@needs_collectives
@in_both
def test_a_short_batch_has_global_sizes():
    with fj.Infeed("f32[<=8,4]", sharding=by_rows()) as feed:
        with pytest.raises(ferry.InvalidArgument, match=r"pad its own.*Bounded\(part, sizes\)"):
            feed.put(WHOLE[:3])
        step = fj.jit(lambda: ((batch := feed.read()).data.sum(), batch.sizes))
        for size in 8, 5, 3, 0:
            feed.put(fj.Bounded(own_part(by_rows()), size))
            total, sizes = step()
            assert (float(total), np.asarray(sizes).tolist()) == (WHOLE[:size].sum(), [size, 4])


@needs_collectives
@in_both
def test_try_read_tells_only_its_own_process_of_the_end():
    is_first = jax.process_index() == 0
    with fj.Infeed(WHOLE, sharding=by_rows()) as feed:
        feed.feed([WHOLE] * is_first)
        total, ok = jax.jit(lambda: ((pair := feed.try_read())[0].sum(), pair[1]))()
    assert (float(total), bool(ok)) == (WHOLE[:4].sum(), is_first)


@needs_collectives
@in_both
def test_epochs_of_different_lengths_end_together_and_resume_after_the_last_item_read():
    drawn = [0]

    def load(first):
        for drawn[0] in range(first + 1, first + 3 + 2 * jax.process_index()):
            yield np.full(4, drawn[0])

    with fj.Infeed("s32[8]", sharding=by_rows()) as feed:
        least = fj.jit(lambda: feed.try_read()[0].min())
        for first in 0, 10:
            feed.feed(load(first), end_epoch=True, state=lambda: drawn[0])
            assert list(iter(lambda: int(least()), 0)) == [first + 1, first + 2]
            # The second process has read one item more, where the first met its mark.
            assert feed.loader_state() == first + 2 + jax.process_index()
            feed.clear()


@pytest.mark.parametrize("is_global", [False, pytest.param(True, marks=needs_collectives)])
@in_both
def test_whole_trees_go_up_as_with_jax(is_global):
    mesh = Mesh(jax.devices() if is_global else jax.local_devices(), ("data",))
    tree, shardings = [WHOLE] * 2, [NamedSharding(mesh, P("data")), NamedSharding(mesh, P())]
    expected = jax.device_put(tree, shardings)
    with fj.prefetch([tree] * 3, shardings) as batches:
        for arrays in fj.device_put(tree, shardings), *batches:
            jax.tree.map(assert_same, arrays, expected)


@needs_collectives
@pytest.mark.parametrize(("agreement", "batches"), [("any", 2 + 4), ("all", 2 + 2)])
@in_both
def test_the_guides_way_to_agree_on_the_end(agreement, batches):
    page = (pathlib.Path(__file__).parents[3] / "docs/jax-meshes.md").read_text()
    example = re.search(r"## Several processes.*?```python\n(.*?)```", page, re.DOTALL)[1]
    names = globals() | {
        "mesh": by_rows().mesh,
        "loader": [np.ones((64, 784))] * (2 + 2 * jax.process_index()),
        "params": np.int32(0),
        "update": lambda params, rows, live: params + (live & (rows[:, 0] == 1)).sum(),
    }
    exec(example.replace(".any()", f".{agreement}()"), names)
    names["batches"].close()
    assert int(names["params"]) == 64 * batches


@in_both
def test_device_get_needs_every_shard_in_its_own_process():
    whole = np.arange(1 << 18, dtype=np.float32).reshape(8, -1)
    for sharding in itertools.chain(*list_shardings()):
        array = make_global(sharding, whole)
        try:
            expected = jax.device_get(array)
        except RuntimeError as error:
            with pytest.raises(RuntimeError, match=re.escape(str(error))):
                fj.device_get(array)
        else:
            np.testing.assert_array_equal(fj.device_get(array), expected, strict=True)
            np.testing.assert_array_equal(fj.device_get(fj.Bounded(array, 5)), whole[:5])


RUNS_SHORT = """
    import resource
    from support import processes
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    processes.join(*sys.argv[1:], shutdown_timeout_seconds=1)
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("data",)), P("data"))

    def run(values, *, close=True, timeout=None):
        global feed
        feed = fj.Infeed("f32[8]", sharding=rows, name="rows", timeout=timeout, replace=True)
        feed.feed(values, close=close)
        try:
            print("outcome:", float(step()), flush=True)
        except jax.errors.JaxRuntimeError as error:
            print("outcome:", error, flush=True)

    step = fj.jit(lambda: feed.read().sum())
    run([np.ones(4)])
    if jax.process_index() == 0:
        run([np.ones(4)])
    else:
        run([])
        run([], close=False, timeout=0.01)
        run([np.ones(3)])
"""


@pytest.mark.cpu_only("it leaves devices in a collective for good")
def test_a_process_that_runs_short_says_why_and_the_other_waits_until_both_abort(start_python):
    port = find_port()
    children = [start_python(RUNS_SHORT, rank, port, devices=2) for rank in range(2)]
    (waiter, _), (short, log) = (child.communicate(timeout=2 * WAIT_LIMIT) for child in children)
    assert waiter.count("outcome:") <= 1
    first, *failures = re.findall("outcome: (.*)", short)
    assert first == "8.0"
    causes = "is closed", "stayed empty", "an array of shape"
    for cause, failure in zip(causes, failures, strict=True):
        assert re.search(f"infeed .rows.*{cause}", failure)
        assert re.search(f"XLA can abort.*infeed .rows.*{cause}", log)
    assert all(child.returncode in (-signal.SIGABRT, 1) for child in children)
