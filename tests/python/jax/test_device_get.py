"""`device_get` gives what JAX's gives, and the live part of a `Bounded`."""

import contextlib
import itertools
import pathlib
import re
import signal
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry import _core
from ferry.jax._transfers import blocks, get
from support import backend
from support.jax_types import is_in_programs
from support.values import DTYPES, assert_same, sample
from support.waiting import WAIT_LIMIT, in_thread

CUBE = sample("s32", (4, 8, 6))
SPECS = [P(), P("x"), P(None, "y"), P(("y", "x")), P("y", None, "x"), P(None, ("x", "y"))]


@pytest.fixture
def moved(monkeypatch):
    """The bytes of each of ferry's own rounds, which on the CPU now take small arrays too."""
    rounds, download = [], _core.download_blocks

    def count(*pairs):
        download(*pairs)
        rounds.append(sum(out.nbytes for _, each in pairs for *_, out in each))

    monkeypatch.setattr(get, "LEAST_CPU_BYTES", 0)
    monkeypatch.setattr(_core, "download_blocks", count)
    return rounds


def on_grid(*spec, axis_type=AxisType.Auto):
    """On a mesh of four devices that are out of order."""
    if jax.device_count() < 4:
        pytest.skip("it needs 4 devices")
    devices = np.array(jax.devices())[[[2, 0], [3, 1]]]
    return NamedSharding(Mesh(devices, ("x", "y"), axis_types=(axis_type,) * 2), P(*spec))


def by_rows():
    """Over as many devices as divide four."""
    return NamedSharding(Mesh(jax.devices()[: 2 if jax.device_count() == 3 else 4], ("x",)), P("x"))


def is_ferrys(sharding):
    return not (backend.ON_CPU and sharding.is_fully_replicated)


def assert_like_jax(tree):
    ours, theirs = fj.device_get(tree), jax.device_get(tree)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert type(actual) is type(expected)
        if type(expected) is np.ndarray:
            assert_same(actual, expected)
            assert actual.flags.writeable == expected.flags.writeable
        else:
            assert actual is expected or np.all(actual == expected)


def test_any_leaf_gives_what_jax_gives(moved):
    class Tensor:
        def __array__(self):
            return CUBE

    arrays = [jnp.float32(2), jnp.asarray(1.5), jax.device_put(CUBE), jax.device_put(CUBE[:0])]
    others = [1, 2.5, "text", None, object(), np.float32(3), CUBE, Tensor(), jax.random.key(4)]
    for tree in ({"arrays": arrays, "others": tuple(others)}, *arrays, *others, {}):
        assert_like_jax(tree)
    assert bool(moved) != backend.ON_CPU


def test_every_type_gives_what_jax_gives(moved):
    values = {xla: sample(xla, (8, 4)) for xla, dtype in DTYPES.items() if is_in_programs(dtype)}
    with jax.enable_x64():
        assert_like_jax(jax.device_put(values, by_rows()))
    left_to_jax = ("s2", "u2", "s4", "u4", "f4e2m1fn", "f6e2m3fn", "f6e3m2fn", "f8e5m3fnu")
    shared = [value for xla, value in values.items() if xla not in left_to_jax]
    assert sum(moved) == is_ferrys(by_rows()) * sum(value.nbytes for value in shared)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_each_element_of_any_sharding_moves_once(moved, axis_type):
    arrays = [jax.device_put(CUBE, on_grid(*spec, axis_type=axis_type)) for spec in SPECS]
    assert_like_jax([arrays, arrays[1], jax.device_put(CUBE[:, :0], arrays[1].sharding)])
    assert moved == [CUBE.nbytes * sum(is_ferrys(array.sharding) for array in arrays)]


def test_of_replicas_that_differ_it_reads_the_same_one_as_jax(moved):
    for sharding in (on_grid(), on_grid("y")):
        shape = sharding.shard_shape((4,))
        shards = [jax.device_put(np.full(shape, each.id), each) for each in jax.devices()]
        assert_like_jax(jax.make_array_from_single_device_arrays((4,), sharding, shards))


def test_a_pmaps_result(moved):
    assert_like_jax(jax.pmap(lambda x: x)(CUBE[: jax.device_count()]))


def test_another_layout(moved):
    array = jax.device_put(CUBE, Format(Layout((1, 2, 0)), by_rows()))
    assert array.format.layout.major_to_minor == (1, 2, 0)
    assert_same(fj.device_get(array), CUBE)
    assert_same(fj.device_get(fj.Bounded(array, (3, 5, 2))), CUBE[:3, :5, :2])
    assert sum(moved) == is_ferrys(by_rows()) * (CUBE.nbytes + CUBE[:3, :5, :2].nbytes)


def test_an_array_in_host_memory_is_left_to_jax(moved):
    on_host = by_rows().with_memory_kind("pinned_host")
    if backend.ON_CPU:
        array = jax.device_put(CUBE, on_host)
    else:  # A stand-in refuses the copy with which an older JAX's device_put fills such memory.
        array = jax.jit(lambda x: x + 1, out_shardings=on_host)(CUBE)
    assert array.sharding.memory_kind == "pinned_host"
    assert_like_jax(array)
    assert moved == []


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_only_the_live_part_of_a_bounded_moves(moved, spec):
    data = jax.device_put(CUBE, on_grid(*spec))
    for sizes in itertools.product((0, 1, 3, 4), (1, 4, 5, 8), (0, 2, 4, 6)):
        moved.clear()
        live = CUBE[tuple(map(slice, sizes))]
        assert_same(fj.device_get(fj.Bounded(data, sizes)), live)
        assert sum(moved) == is_ferrys(data.sharding) * live.nbytes


def test_the_padding_of_many_rows_is_skipped_only_if_it_is_wide(moved, monkeypatch):
    monkeypatch.setattr(blocks, "FEW_ROWS", 2)
    data = jax.device_put(CUBE, on_grid(None, None, "x"))
    for gap_bytes, corner in [(8, (3, 5, 1)), (9, (3, 5, 3)), (37, (3, 8, 3))]:
        moved.clear()
        monkeypatch.setattr(blocks, "WIDE_GAP_BYTES", gap_bytes)
        assert_same(fj.device_get(fj.Bounded(data, (3, 5, 1))), CUBE[:3, :5, :1])
        assert moved == [4 * np.prod(corner)]


def test_a_bounded_may_be_anywhere_and_of_any_type():
    nibbles, size = sample("s4", (8,)), jax.device_put(np.int32([3]))
    values = (jax.device_put(CUBE), CUBE, jax.device_put(nibbles))
    tree = tuple(fj.Bounded(value, 3) for value in values)
    tree += (fj.Bounded(values[2], size), fj.Bounded(nibbles, size), values[0])
    assert_same(fj.device_get(tree), (CUBE[:3], CUBE[:3], *[nibbles[:3]] * 3, CUBE))


@pytest.mark.parametrize("size", [-1, 5])
def test_a_size_outside_its_bound_names_the_leaf(size):
    tree = {"a": 1, "b": fj.Bounded(jax.device_put(CUBE), size)}
    with pytest.raises(ferry.InvalidArgument, match=rf"tree\['b'\]: the sizes \[{size}, 8, 6\]"):
        fj.device_get(tree)


def test_a_bounded_that_is_stacked_or_cast_stays_one():
    one = fj.Bounded(CUBE, 2)
    assert_like_jax(jax.tree.map(lambda part: jax.device_put(np.stack([part, part])), one))
    assert_like_jax(jax.tree.map(lambda part: jax.device_put(part.astype(np.float32)), one))


def test_tracers_pass_through(moved):
    constant = jax.device_put(CUBE, by_rows())

    def traced(x):
        same, bounded, value = fj.device_get((x, fj.Bounded(x, 1), constant))
        assert same is bounded.data is x
        assert_same(value, CUBE)

    jax.eval_shape(traced, CUBE)


def assert_fails_like_jax(tree):
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        jax.device_get(tree)
    with pytest.raises(theirs.type) as ours:
        fj.device_get(tree)
    assert str(ours.value) == str(theirs.value)


def test_a_deleted_array_fails_as_in_jax(moved):
    array = jax.device_put(CUBE, by_rows())
    array.delete()
    assert_fails_like_jax([array])
    assert_fails_like_jax(fj.Bounded(array, 0))


def test_an_unreduced_array_fails_as_in_jax(moved):
    matrix = np.ones((4, 4), np.float32)
    left, right = (on_grid(*spec, axis_type=AxisType.Explicit) for spec in (["y", "x"], ["x"]))
    with jax.set_mesh(left.mesh):
        product = jax.jit(lambda *both: jnp.dot(*both, out_sharding=P("y", unreduced={"x"})))
        assert_fails_like_jax(product(*jax.device_put([matrix, matrix], [left, right])))


@pytest.mark.asynchronous
def test_a_failed_computation_fails_as_in_jax(moved):
    with fj.Infeed(np.float32(0), timeout=0) as infeed:
        step = jax.shard_map(
            lambda x: x @ x.T + infeed.read(),
            mesh=by_rows().mesh,
            in_specs=P("x"),
            out_specs=P("x"),
        )
        failed = jax.jit(step)(np.ones((4 * backend.SIDE, backend.SIDE), np.float32))
        # Any device may be the first to fail, and the others then repeat its failure.
        code = "(DEADLINE_EXCEEDED|ABORTED.*same run failed)"
        for device_get in (fj.device_get, jax.device_get):
            with pytest.raises(jax.errors.JaxRuntimeError, match=f"{code}.*infeed.*stayed empty"):
                device_get(failed)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.effects_barrier()


def test_a_transfer_guard_applies_as_to_jax(moved):
    array = jax.device_put(CUBE, by_rows())
    with jax.transfer_guard("disallow"):
        assert_same(fj.device_get(fj.Bounded(array, 2)), CUBE[:2])
    moved.clear()
    with jax.transfer_guard("disallow_explicit"):
        try:
            jax.device_get(array)
        except jax.errors.JaxRuntimeError:
            assert_fails_like_jax(array)
        else:  # Some releases let it pass on the CPU.
            assert_like_jax(array)
    assert moved == []


def test_a_large_array_needs_no_temporary_and_keeps_no_copy():
    value = sample("u8", (1024, 2048))
    array = jax.device_put(value, on_grid(None, "x"))
    tracemalloc.start()
    try:
        result = fj.device_get(array)
        _, peak = tracemalloc.get_traced_memory()
        assert_same(result, value)
        del result
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert value.nbytes <= peak < 1.1 * value.nbytes
    assert kept < 0.1 * value.nbytes


@pytest.fixture
def between_rounds(moved, monkeypatch):
    """Gives three arrays that take a round each, and has a function called after each round."""

    def arrange(function):
        download = _core.download_blocks
        monkeypatch.setattr(get, "ROUND_BYTES", 1)
        monkeypatch.setattr(_core, "download_blocks", lambda *all: (download(*all), function()))
        return [jax.device_put(CUBE + n, on_grid("x")) for n in range(3)]

    return arrange


@jax.jit
def copy(array):
    return array + 0


donate = jax.jit(lambda array: array + 1, donate_argnums=0)


def test_ctrl_c_ends_it_between_rounds_and_leaves_nothing_held(between_rounds, moved):
    arrays = list(map(copy, between_rounds(lambda: signal.raise_signal(signal.SIGINT))))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job may ignore it.
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            fj.device_get(arrays)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert moved == [CUBE.nbytes]
    assert interrupt.traceback  # Its frames are alive, as they are in a handler.
    for n, array in enumerate(arrays):
        assert_same(np.asarray(donate(array)), CUBE + n + 1)
        assert array.is_deleted()


@pytest.mark.parametrize("end", [donate, lambda array: array.delete()], ids=["donate", "delete"])
def test_an_array_that_goes_midway_gives_jaxs_error(between_rounds, end):
    arrays = list(map(copy, between_rounds(lambda: arrays[2].is_deleted() or end(arrays[2]))))
    with pytest.raises(RuntimeError, match=r"Array has been deleted with shape=int32\[4,8,6\]"):
        fj.device_get(arrays)


def test_another_threads_delete_waits_for_its_own_array_alone(between_rounds):
    deletions = []

    def delete_the_last():
        if not deletions:
            deletions.append(in_thread(arrays[2].delete))
            in_thread(jax.device_put(CUBE).delete).result(WAIT_LIMIT)

    arrays = between_rounds(delete_the_last)
    assert_same(fj.device_get(tuple(arrays)), (CUBE, CUBE + 1, CUBE + 2))
    deletions[0].result(WAIT_LIMIT)
    assert arrays[2].is_deleted()


def test_the_guide():
    page = (pathlib.Path(__file__).parents[3] / "docs" / "jax-transfers.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page.split("## `device_get`")[1], re.DOTALL)
    exec(example, {"fj": fj, "jnp": jnp})
