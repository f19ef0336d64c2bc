"""An infeed with `sharding=` takes whole values, and gives each device its shard."""

import re
import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from support import programs

pytestmark = pytest.mark.devices(4)

ROWS = np.arange(32, dtype=np.float32).reshape(8, 4)
COLLECTIVE = re.compile(r"all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
every_kind_of_axis = pytest.mark.parametrize(
    "kinds",
    [(AUTO, AUTO), (EXPLICIT, EXPLICIT), (EXPLICIT, AUTO)],
    ids=["auto", "explicit", "mixed"],
)


def grid(kinds=(AUTO, AUTO)):
    """Its devices are out of order, as those of a real mesh may be."""
    devices = np.array(jax.devices())[[2, 0, 3, 1]].reshape(2, 2)
    return Mesh(devices, ("x", "y"), axis_types=kinds)


def assert_same(got, wanted):
    """Every device's own shard is compared, since a replica may be wrong by itself."""
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert ours.dtype == theirs.dtype
        assert ours.sharding.is_equivalent_to(theirs.sharding, ours.ndim)
        shards = {shard.device: shard.data for shard in theirs.addressable_shards}
        for shard in ours.addressable_shards:
            np.testing.assert_array_equal(shard.data, shards[shard.device], strict=True)


def of_each_device(array):
    return [np.asarray(shard.data).tolist() for shard in array.addressable_shards]


@pytest.fixture
def rows(mesh):
    feed = fj.Infeed(ROWS, sharding=NamedSharding(mesh, P("x")), timeout=20)
    yield feed
    feed.close()


@every_kind_of_axis
def test_any_sharding_is_read_with_no_collective(kinds):
    specs = [
        P(),
        P("x"),
        P(None, "y"),
        P("x", "y"),
        P("y", "x"),
        P(("x", "y")),
    ]
    # No jit can return an automatic axis ahead of an explicit one.
    specs += [P(None, ("y", "x"))] * (kinds != (EXPLICIT, AUTO))
    value = {
        "floats": [ROWS + 100 * i for i in range(len(specs))],
        "scalar": np.int32(7),
        "flags": ROWS > 9,
        "packed": (ROWS % 7).astype(jnp.int4),
        "empty": np.zeros((4, 0), np.float32),
        "large": np.arange(4 << 17, dtype=np.float32).reshape(4, -1),
    }
    sharding = jax.tree.map(
        lambda spec: NamedSharding(grid(kinds), spec),
        {
            "floats": specs,
            "scalar": P(),
            **dict.fromkeys(["flags", "packed", "empty", "large"], P("x")),
        },
    )
    with fj.Infeed(value, sharding=sharding, capacity=2) as feed:
        feed.put(value)
        program = jax.jit(feed.try_read).lower().compile()
        got, ok = program()
        assert not COLLECTIVE.search(program.as_text())
        assert of_each_device(ok) == [True] * 4
        del got["empty"], value["empty"], sharding["empty"]  # XLA shards nothing as it pleases.
        assert_same(got, jax.device_put(value, sharding))


@every_kind_of_axis
def test_a_step_under_the_callers_mesh(jit, kinds):
    with jax.set_mesh(grid(kinds)), fj.Infeed(ROWS, sharding=P("x", "y")) as feed:
        feed.feed(ROWS + step for step in range(6))
        step = jit(lambda total: total + feed.read().sum())
        total = jnp.float32(0)
        for _ in range(6):
            total = step(total)
        assert total == sum((ROWS + step).sum() for step in range(6))


def test_a_read_has_the_explicit_sharding_in_its_type():
    feed = fj.Infeed(ROWS, sharding=NamedSharding(grid((EXPLICIT, EXPLICIT)), P("y", "x")))
    assert jax.eval_shape(feed.read).sharding.spec == P("y", "x")


def test_the_forms_of_a_sharding(mesh):
    spread, whole = NamedSharding(mesh, P("x")), NamedSharding(mesh, P())
    value = {"a": (ROWS, ROWS + 1), "b": ROWS + 2}
    last = jax.devices()[3]
    for given, meant in [
        (spread, spread),
        ({"a": spread, "b": None}, {"a": spread, "b": whole}),
        ({"a": NamedSharding(grid(), P()), "b": spread}, {"a": whole, "b": spread}),
        (programs.sharding_on(last), last),
    ]:
        feed = fj.Infeed(value, sharding=given)
        feed.put(value)
        assert_same(feed.read(), jax.device_put(value, meant))


@pytest.mark.skipif(
    jax.__version_info__ < (0, 10), reason="JAX cannot put a sharded result there on the CPU"
)
def test_a_leaf_can_be_in_another_kind_of_memory(mesh):
    sharding = NamedSharding(mesh, P("x"), memory_kind="pinned_host")
    feed = fj.Infeed(ROWS, sharding=sharding)
    feed.put(ROWS)
    got = jax.jit(feed.read, out_shardings=sharding)()
    assert_same(got, jax.device_put(ROWS, sharding))


def test_it_is_read_under_another_mesh_of_the_same_devices(rows):
    rows.feed([ROWS] * 2)
    with jax.set_mesh(Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))):
        assert rows.read().tolist() == jax.jit(rows.read)().tolist() == ROWS.tolist()


def test_a_program_may_ignore_what_it_reads(rows):
    rows.feed(ROWS + i for i in range(3))
    jax.jit(lambda: lax.fori_loop(0, 2, lambda *_: (rows.read(), None)[1], None))()
    np.testing.assert_array_equal(rows.read(), ROWS + 2)


def test_the_forms_of_a_value(mesh, rows):
    spread = NamedSharding(mesh, P("x"))
    forms = [
        ROWS.tolist(),
        ROWS.astype(np.float64),
        ROWS.astype(">f4"),
        np.asfortranarray(ROWS),
        np.repeat(ROWS, 2, axis=1)[:, ::2],
        jax.device_put(ROWS, spread),
        jax.device_put(ROWS, NamedSharding(mesh, P(None, "x"))),
        jax.device_put(ROWS, jax.devices()[1]),
    ]
    for form in forms:
        rows.put(form, lend=True)
    for _ in forms:
        assert_same(rows.read(), jax.device_put(ROWS, spread))


@pytest.mark.parametrize(
    ("spec", "sharding", "text"),
    [
        (ROWS[:6], P("x"), r"spec is f32\[6,4\].* cannot be sharded as .*'x'"),
        ({"n": np.int32(0)}, P("x"), r"spec\['n'\] is s32\[\].* cannot be sharded"),
        (ROWS, P(P.UNCONSTRAINED), "axes are split or replicated"),
        ((ROWS, ROWS), (P("x"),) * 3, "not a prefix of the spec"),
        (ROWS, "x", "must be a NamedSharding"),
        ((ROWS,), (None,), "no sharding in it"),
    ],
)
def test_a_sharding_that_does_not_fit_is_refused(mesh, spec, sharding, text):
    with jax.set_mesh(mesh), pytest.raises(ferry.InvalidArgument, match=text):
        fj.Infeed(spec, sharding=sharding)


def test_a_sharding_needs_devices_and_one_mesh(mesh):
    with pytest.raises(ferry.InvalidArgument, match="has no devices"):
        fj.Infeed(ROWS, sharding=P("x"))
    both = [NamedSharding(each, P("x")) for each in (mesh, grid())]
    with pytest.raises(ferry.InvalidArgument, match=r"spec\[1\] is sharded on .* use one mesh"):
        fj.Infeed([ROWS, ROWS], sharding=both)


def test_an_item_is_checked_whole(mesh):
    feed = fj.Infeed({"x": ROWS, "y": np.zeros(8, np.int8)}, sharding=NamedSharding(mesh, P("x")))
    labels = np.arange(8)
    for value, text in [
        ({"x": ROWS[:6], "y": labels}, r"value\['x'\]: expected f32\[8,4\].* \(6, 4\)"),
        ({"x": ROWS, "y": 20 * labels}, r"value\['y'\].*140"),  # Only the last shard is wrong.
        ({"x": ROWS}, "key mismatch"),
    ]:
        with pytest.raises(ferry.InvalidArgument, match=text):
            feed.put(value)
    with pytest.raises(ferry.InvalidArgument, match="leave out device="):
        feed.put({"x": ROWS, "y": labels}, device=jax.devices()[0])
    assert feed.stats().written == 0


def test_shards_go_straight_to_staging_and_replicas_once(mesh):
    value = np.ones((2, 1024, 256), np.float32)
    sharding = [NamedSharding(mesh, P(None, "x")), NamedSharding(mesh, P())]
    feed = fj.Infeed(list(value), sharding=sharding, capacity=1)
    tracemalloc.start()
    try:
        feed.put(list(value))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < value.nbytes / 32  # A quarter of one shard.
    assert feed.stats().queued_bytes == value.nbytes


def test_a_short_batch_is_an_exception_on_every_device(rows):
    rows.feed([ROWS, ROWS[:5]])
    step = jax.jit(lambda: rows.read().sum())
    assert step() == ROWS.sum()
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"f32\[8,4\].* \(5, 4\).* write <="
    ) as failure:
        step().block_until_ready()
    assert isinstance(failure.value.__cause__, ferry.InvalidArgument)
    assert len(re.findall(r"infeed (made at|['\"])", str(failure.value))) == 1


@pytest.mark.parametrize("spec", ["f32[<=8,4]", fj.Bounded(ROWS, 8)], ids=["text", "Bounded"])
def test_a_bounded_spec_carries_a_short_batch_with_global_sizes(spec):
    mesh = grid()
    sharding = NamedSharding(mesh, P("x", "y"))
    feed = fj.Infeed(spec, sharding=sharding)
    live = [ROWS, ROWS[:5], ROWS[:3], ROWS[:0], *[ROWS[:7, :1]] * (not isinstance(spec, str))]
    feed.feed([*live, fj.Bounded(ROWS, 2)])
    read = jax.jit(feed.read)
    for wanted in [*live, ROWS[:2]]:
        padded = np.pad(wanted, [(0, 8 - wanted.shape[0]), (0, 4 - wanted.shape[1])])
        batch = read()
        assert_same(batch.data, jax.device_put(padded, sharding))
        assert of_each_device(batch.sizes) == [list(wanted.shape)] * 4
    with pytest.raises(ferry.InvalidArgument, match=r"\(16, 4\)"):
        fj.Infeed(spec, sharding=sharding).put(np.tile(ROWS, (2, 1)))


@pytest.mark.parametrize("check_vma", [True, False])
def test_in_a_shard_map_it_gives_the_devices_shard(check_vma):
    mesh = grid()
    sharding = (NamedSharding(mesh, P("x")), NamedSharding(mesh, P()))
    feed = fj.Infeed((ROWS, np.int32(0)), sharding=sharding)
    feed.put((ROWS, 3))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(), out_specs=(P("x"), P(), P()), check_vma=check_vma)
    def program():
        (shard, scale), ok = feed.try_read()
        assert shard.shape == (4, 4)
        return shard * scale, scale, ok

    assert jax.tree.map(lambda x: x.tolist(), program()) == ((3 * ROWS).tolist(), 3, True)


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="its compiler crashes on these")
def test_in_a_shard_map_over_some_axes_the_rest_stay_sharded():
    mesh = grid()
    sharding = NamedSharding(mesh, P("x", "y"))
    feed = fj.Infeed(ROWS, sharding=sharding)
    feed.put(ROWS)

    @jax.jit
    @jax.shard_map(mesh=mesh, axis_names={"x"}, in_specs=(), out_specs=P("x"))
    def program():
        shard = feed.read()
        assert shard.shape == (4, 4)
        return shard + 1

    assert program().tolist() == (ROWS + 1).tolist()


def test_a_shard_map_over_another_mesh_is_refused(rows):
    def over(mesh):
        return jax.jit(jax.shard_map(rows.read, mesh=mesh, in_specs=(), out_specs=P("x")))

    rows.put(ROWS)
    with pytest.raises(ferry.InvalidArgument, match="map over the feed's mesh"):
        over(grid())()
    with pytest.raises(ferry.InvalidArgument, match="with the devices in that order"):
        over(Mesh(jax.devices()[::-1], ("x",)))()
    assert rows.stats().read == 0


def test_a_successor_must_have_the_same_sharding(mesh):
    def make(spec):
        sharding = spec if spec is None else NamedSharding(mesh, spec)
        feed = fj.Infeed(ROWS[:4], sharding=sharding, name="successor", replace=True)
        feed.put(ROWS[:4])
        return feed

    program = jax.jit(make(P("x")).read)
    program()
    for spec in (P(None, "x"), None):
        with make(spec), pytest.raises(ferry.InvalidArgument, match="sharded as"):
            program()
    with make(P("x", None)):
        assert program().tolist() == ROWS[:4].tolist()


def test_an_exported_program_reads_it(mesh):
    sharding = NamedSharding(mesh, P("x"))
    with fj.Infeed(ROWS, sharding=sharding, name="exported rows") as feed:
        placed = jax.device_put(ROWS, sharding)
        export = jax.export.export(
            jax.jit(lambda x: x + feed.read()), disabled_checks=fj.export_checks()
        )
        stored = export(placed).serialize()
        feed.put(ROWS)
        assert_same(jax.export.deserialize(stored).call(placed), 2 * placed)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["plain", "checkpoint"])
def test_a_differentiated_loop_reads_once_a_step(rows, wrap):
    rows.feed([ROWS * 0 + step for step in (2, 3, 5, 7)])
    step = wrap(lambda x: x * rows.read().mean())
    assert jax.jit(jax.grad(lambda x: programs.scan(step, x)))(1.0) == 30
    assert rows.stats().read == 3


def test_it_is_refused_under_vmap(rows):
    with pytest.raises(ferry.InvalidArgument, match="under vmap"):
        jax.vmap(lambda x: x + rows.read())(ROWS[:, 0])


def test_the_devices_meet_each_end_together(rows):
    @jax.jit
    def epoch():
        def step(carry):
            total, batch, _ = carry
            return total + batch.sum(), *rows.try_read()

        return lax.while_loop(lambda carry: carry[2], step, (0.0, *rows.try_read()))[0]

    for count in (3, 0):
        for _ in range(count):
            rows.put(ROWS)
        rows.end_epoch()
    rows.feed([ROWS] * 100)
    assert [of_each_device(epoch()) for _ in range(4)] == [
        [n * ROWS.sum()] * 4 for n in (3, 0, 100, 0)
    ]


def test_the_devices_agree_however_the_loader_races_their_timeout(mesh):
    """The program has no collective, so only the feed keeps its devices together."""
    count = 150
    feed = fj.Infeed(np.zeros(4, np.int32), sharding=NamedSharding(mesh, P("x")), timeout=0.0005)
    read = fj.jit(feed.read)
    with pytest.raises(jax.errors.JaxRuntimeError, match="stayed empty"):
        read().block_until_ready()

    def load():
        for step, pause in enumerate(np.random.default_rng(0).uniform(0, 0.002, count)):
            time.sleep(pause)
            feed.put([step] * 4)

    loader = threading.Thread(target=load)
    loader.start()
    seen = []
    while loader.is_alive() or feed.stats().queued_items:
        try:
            seen.append(jax.block_until_ready(read()).tolist())
        except jax.errors.JaxRuntimeError as failure:
            assert "stayed empty" in str(failure)  # noqa: PT017
    assert seen == [[step] * 4 for step in range(count)]


def test_a_run_that_fails_on_one_device_leaves_none_behind(mesh, rows):
    def check(index):
        if index == 2:
            while rows.stats().read == 0:  # The others go on to their read.
                time.sleep(0.001)
            raise ValueError("only here")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(), out_specs=P("x"))
    def program():
        fj.io_callback(check, None, lax.axis_index("x"), ordered=True)
        return rows.read()

    rows.feed([ROWS, ROWS + 1])
    with pytest.raises(jax.errors.JaxRuntimeError, match="only here"):
        program().block_until_ready()
    assert rows.read().tolist() == (ROWS + 1).tolist()


def test_a_timeout_says_where_the_loader_is(mesh):
    release = threading.Event()

    def load():
        release.wait()
        yield ROWS

    feed = fj.Infeed(ROWS, sharding=NamedSharding(mesh, P("x")), timeout=0.1)
    feed.feed(load())
    step = jax.jit(lambda: feed.read().sum())
    with pytest.raises(jax.errors.JaxRuntimeError, match="Its loader is slow or stuck at"):
        step().block_until_ready()
    release.set()


def test_a_cancel_fails_every_device(rows):
    rows.put(ROWS)
    rows.cancel("enough")
    with pytest.raises(jax.errors.JaxRuntimeError, match="cancelled: enough"):
        jax.block_until_ready(jax.jit(rows.try_read)())
