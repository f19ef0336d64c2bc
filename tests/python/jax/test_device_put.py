"""`device_put` gives what JAX's gives, and raises what it raises."""

import contextlib
import tracemalloc

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry.jax as fj
from ferry.jax._transfers import blanks, filling, repeats, routes
from support import standin
from support.programs import sharding_on
from support.waiting import WAIT_LIMIT, in_thread

GRID = np.arange(8 * 12).reshape(8, 12)
TYPES = [np.bool_, np.uint8, np.int64, np.float16, np.float64, np.complex128, ml_dtypes.bfloat16]
NARROW = [ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn]


@pytest.fixture(autouse=True)
def _always_through_ferry(monkeypatch):
    """So many shapes would soon be left to XLA's copy."""
    monkeypatch.setattr(blanks, "_UPLOADS_PER_COMPILATION", 0)


def arrays():
    """Each can be split four ways on its first axis, and two ways on its second."""
    floats = GRID.astype(np.float32)
    return {
        "types": [(GRID % 4).astype(dtype) for dtype in TYPES + NARROW],
        "views": (
            floats.T,
            floats[::-1, ::2],
            np.broadcast_to(floats[0], (4, 12)),
            GRID[::2, ::-1],
        ),
        "read-only": np.frombuffer(floats.tobytes(), np.float32).reshape(8, 12),
        "unaligned": np.frombuffer(b"." + floats.tobytes(), np.float32, offset=1).reshape(8, 12),
        "subclass": floats.view(np.recarray),
        "wrapping": GRID * 2**31,
        "empty": np.zeros((0, 2)),
        "none": None,
        "placed": jax.device_put(floats, jax.devices()[-1]),
        "unplaced": jnp.asarray(floats),
    }


def others():
    scalars = [True, 3, -2.5, 1j, np.float64(2), np.int8(3), np.array(4.0), ml_dtypes.bfloat16(5)]
    return [*scalars, jax.random.key(1), np.zeros(2, jax.dtypes.float0)]


def describe(array):
    """All that a user can see of a result."""
    data = array
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        data = jax.random.key_data(array)
    if not isinstance(data, jax.Array):
        return data.shape, data.dtype
    shards = [(s.device, s.index, np.asarray(s.data).tolist()) for s in data.addressable_shards]
    return type(array), jax.typeof(array), array.dtype, array.sharding, array.committed, shards


def assert_same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(got), jax.tree.leaves(wanted), strict=True
    ):
        assert describe(ours) == describe(theirs), path


def assert_like_jax(tree, target=None):
    assert_same(fj.device_put(tree, target), jax.device_put(tree, target))


def square(kind=AxisType.Auto):
    return Mesh(np.reshape(jax.devices()[::-1], (2, 2)), ("x", "y"), axis_types=(kind, kind))


@pytest.fixture
def in_small_pieces(monkeypatch):
    """Takes the ways that are meant for large arrays, for a target that is new."""
    monkeypatch.setattr(routes, "SMALL_BYTES", 0)
    monkeypatch.setattr(filling, "_PIECE_BYTES", 40)
    monkeypatch.setattr(filling, "_LEAST_SHARED_BYTES", 0)


@pytest.mark.parametrize("x64", [False, True])
def test_on_one_device(x64):
    last = jax.devices()[-1]
    with jax.enable_x64(x64):
        for target in None, last, sharding_on(last):
            assert_like_jax([arrays(), others()], target)
        with jax.default_device(last):
            assert_like_jax([arrays(), others()])


@pytest.mark.devices(4)
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_on_a_mesh(kind):
    mesh, tree, rest = square(kind), arrays(), others()
    for spec in P(), P("x"), P(None, "y"), P("y", "x"), P(("x", "y")):
        assert_like_jax(tree, NamedSharding(mesh, spec))
    assert_like_jax(rest, NamedSharding(mesh, P()))
    with jax.set_mesh(mesh):
        assert_like_jax((tree, rest), (P("x"), P()))
        assert_like_jax([GRID, 1.0])
    with jax.set_mesh(Mesh(mesh.devices.T, mesh.axis_names, axis_types=mesh.axis_types)):
        assert_like_jax((tree, rest), (P("x"), P()))


@pytest.mark.devices(4)
def test_each_part_of_a_prefix_has_its_own_target():
    rows = NamedSharding(square(), P("x"))
    target = {"a": rows, "b": None, "c": [jax.devices()[2], rows]}
    target["d"] = Format(Layout((1, 0)), sharding_on(jax.devices()[1]))
    assert_like_jax({"a": (GRID, GRID.T), "b": [1, GRID], "c": [GRID, GRID], "d": GRID}, target)


@pytest.mark.devices(4)
@pytest.mark.skipif(bool(standin.NAME), reason="a stand-in refuses JAX 0.10's own copy to there")
def test_another_kind_of_memory():
    for spec in P("x"), P("x", "y"):
        assert_like_jax(GRID, NamedSharding(square(), spec, memory_kind="pinned_host"))


@pytest.mark.devices(4)
def test_large_arrays_are_converted_and_shared_in_pieces(in_small_pieces):
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("pieces", "copies"))
    tree = GRID, GRID[::-1].T / 3, GRID.reshape(2, 8, 6), GRID.astype(ml_dtypes.int4)
    assert_like_jax(tree, NamedSharding(mesh, P("pieces")))


def test_a_mapped_file_is_sent_with_no_whole_copy(tmp_path):
    mapped = np.memmap(tmp_path / "array", np.float64, "w+", shape=(5, 1 << 20))
    mapped[:, -1] = range(5)
    fj.device_put(mapped[0, :1])
    tracemalloc.start()
    try:
        array = fj.device_put(mapped)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < mapped.nbytes / 10
    np.testing.assert_array_equal(array, mapped)


def test_under_a_trace_it_is_jaxs():
    def function(put):
        return lambda x: put({"x": x, "constant": GRID}, jax.devices()[0])

    ours, theirs = (jax.make_jaxpr(function(put))(1.0) for put in (fj.device_put, jax.device_put))
    assert str(ours) == str(theirs)
    assert jax.grad(lambda x: 2 * fj.device_put(x))(1.0) == 2


@pytest.mark.devices(4)
def test_it_raises_what_jax_raises():
    rows = NamedSharding(square(), P("x"))
    for tree, target in [
        ([GRID, "text"], None),
        (GRID.astype(">f4"), None),
        (GRID.astype(object), None),
        (np.ma.masked_array(GRID), None),
        (2**40, None),
        (2**70, None),
        (GRID[:3], rows),
        (1.0, rows),
        (GRID, P("x")),
        (GRID, NamedSharding(rows.mesh.abstract_mesh, P())),
        (GRID, "gpu"),
        (GRID, {1}),
        ({"a": GRID}, {"b": rows}),
    ]:
        with pytest.raises((TypeError, ValueError, OverflowError, NotImplementedError)) as theirs:
            jax.device_put(tree, target)
        with pytest.raises(theirs.type) as ours:
            fj.device_put(tree, target)
        assert str(ours.value)[:200] == str(theirs.value)[:200]  # JAX may go on to name its caller.


def test_it_is_an_explicit_transfer():
    with jax.transfer_guard("disallow"):
        sent = fj.device_put((GRID, 1.0, fj.Bounded(GRID, 3)))
    np.testing.assert_array_equal(sent[0], GRID)
    with jax.transfer_guard("disallow_explicit"), pytest.raises(Exception, match="Disallowed"):
        fj.device_put(GRID)


@pytest.mark.parametrize("size", [16, 1 << 18])
def test_the_caller_may_change_its_array_at_once(size):
    """JAX shares an array that is aligned like this one with its result, on the CPU."""
    block = np.ones(size + 16, np.float32)
    source = block[-block.ctypes.data % 64 // 4 :][:size]
    targets = [None, Format(None, sharding_on(jax.devices()[0]))]
    sent = fj.device_put([source, source], targets)
    source[:] = 2
    assert [np.asarray(array).max() for array in sent] == [1, 1]


def test_a_result_is_xlas_own_to_donate():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    for number in range(4):
        array = fj.device_put(np.full(1024, number, np.float32))
        address = array.unsafe_buffer_pointer()
        result = step(array)
        assert array.is_deleted()
        assert result.unsafe_buffer_pointer() == address
        np.testing.assert_array_equal(result, number + 1)


def padded(data, sizes):
    live = tuple(map(slice, sizes))
    result = np.zeros_like(data)
    result[live] = data[live]
    return result


@pytest.mark.parametrize("sizes", [(8, 12), (3, 12), (3, 5), (0, 5)])
def test_a_bounded_has_zeros_for_padding(sizes):
    sent = fj.device_put({"x": fj.Bounded(GRID, sizes), "y": GRID})
    assert_same(sent, jax.device_put({"x": fj.Bounded(padded(GRID, sizes), sizes), "y": GRID}))


def test_a_bounded_of_narrow_elements_has_them_too():
    data = (GRID % 7).astype(ml_dtypes.int4)
    sent = fj.device_put(fj.Bounded(data, (3, 5)))
    assert np.asarray(sent.data).tolist() == padded(data, (3, 5)).tolist()


def test_a_bounded_whose_sizes_the_host_cannot_use_is_sent_whole():
    stacked = jax.tree.map(lambda x: np.stack([x, x]), fj.Bounded(GRID, 2))
    on_device = fj.Bounded(jnp.asarray(GRID), 2)
    assert_like_jax([fj.Bounded(GRID, 9), fj.Bounded(GRID, jnp.int32(2)), stacked, on_device])


@pytest.mark.devices(4)
def test_the_sizes_of_a_sharded_bounded_are_replicated_if_they_cannot_be_split():
    mesh = square(AxisType.Explicit)
    spec = P(("x", "y"))
    for target, context in (
        (NamedSharding(mesh, spec), contextlib.nullcontext),
        (spec, lambda: jax.set_mesh(mesh)),
    ):
        with context():
            sent = fj.device_put(fj.Bounded(GRID, (3, 5)), target)
        wanted = fj.Bounded(padded(GRID, (3, 5)), (3, 5))
        shardings = NamedSharding(mesh, spec), NamedSharding(mesh, P())
        assert_same(sent, jax.device_put(wanted, fj.Bounded.tree_unflatten(None, shardings)))


def test_static_data_that_cannot_be_compared_is_kept():
    @jax.tree_util.register_pytree_node_class
    class Node:
        def __init__(self, child, static):
            self.child, self.static = child, static

        def tree_flatten(self):
            return [self.child], self.static

        @classmethod
        def tree_unflatten(cls, static, children):
            return cls(*children, static)

    for static in np.arange(2), np.arange(2), 1, True:
        assert fj.device_put(Node(GRID, static)).static is static


def test_shapes_that_keep_changing_stop_compiling(monkeypatch):
    modules, compile_on = [], blanks._replicas.compile_on

    def note(*arguments):
        modules.append(arguments)
        return compile_on(*arguments)

    monkeypatch.setattr(blanks._replicas, "compile_on", note)
    monkeypatch.setattr(blanks, "_FREE_COMPILATIONS", 3)
    monkeypatch.setattr(blanks, "_UPLOADS_PER_COMPILATION", 256)
    monkeypatch.setattr(blanks, "_stock", blanks._Stock())
    for size in range(1, 50):
        source = np.ones(size << 10, np.int32)
        sent = fj.device_put(source)
        source[:] = 2
        assert np.asarray(sent).max() == 1
    assert len(modules) == (0 if jax.default_backend() == "cpu" else 3)


@pytest.fixture
def read_by_program(monkeypatch):
    """A list that grows by one for each tree that takes the short cut, which soon opens."""
    trees, send = [], repeats._Reader.send

    def note(reader, leaves):
        if (arrays := send(reader, leaves)) is not None:
            trees.append(leaves)
        return arrays

    monkeypatch.setattr(repeats, "_REPEATS_TO_COMPILE", 1)
    monkeypatch.setattr(repeats._Reader, "send", note)
    return trees


on_cpu = pytest.mark.cpu_only("only the CPU reads repeated shapes with a program")


@on_cpu
@pytest.mark.parametrize("is_placed", [False, True])
def test_repeated_shapes_give_the_same(read_by_program, is_placed):
    target = jax.devices()[-1] if is_placed else None
    floats = GRID.astype(np.float32)
    tree = {"narrow": [(GRID % 4).astype(dtype) for dtype in [np.bool_, *NARROW]]}
    for step in range(5):
        tree["repeated"] = (floats + step).T, np.array(step, np.int32)
        assert_like_jax(tree, target)
    assert len(read_by_program) == 3
    for other in floats, floats.T.astype(np.int32), jnp.asarray(floats.T), 1.0:
        assert_like_jax(tree | {"repeated": (other, tree["repeated"][1])}, target)
    assert len(read_by_program) == 3
    assert_like_jax(tree, target)
    assert len(read_by_program) == 4

    for _ in range(4):
        assert_like_jax({"converted": [GRID * 2**31] * 4}, target)
    assert len(read_by_program) == 4


@on_cpu
def test_threads_that_repeat_a_shape_get_their_own_values(read_by_program):
    def send(numbers):
        sent = [fj.device_put({"thread": [np.full(2, n, np.int32)] * 4}) for n in numbers]
        return [np.asarray(tree["thread"][1])[0] for tree in sent]

    ranges = [range(start, start + 300) for start in (0, 1000, 2000)]
    threads = [in_thread(send, numbers) for numbers in ranges]
    assert [thread.result(WAIT_LIMIT) for thread in threads] == list(map(list, ranges))
    assert read_by_program


@on_cpu
@pytest.mark.asynchronous
def test_repeated_shapes_do_not_wait_for_the_threads_programs(read_by_program):
    tree = {"waiting": (np.ones(2, np.int32),) * 4}
    with fj.Infeed(tree, timeout=WAIT_LIMIT) as feed:
        heavy = jax.jit(lambda x: (x @ x).sum() * feed.read()["waiting"][0])
        result = heavy(jnp.ones((64, 64)))
        feed.put([fj.device_put(tree) for _ in range(3)][-1])
    assert result.tolist() == [64**3] * 2
    assert len(read_by_program) == 1


@on_cpu
def test_repeated_shapes_still_arrive_at_exit(run_python):
    script = """
        import atexit, numpy as np
        tree = [np.ones(2, np.int32)] * 4
        atexit.register(lambda: print(fj.device_put(tree)[0], fj.device_put(tree)[0]))
        import ferry.jax as fj
        for _ in range(300):
            fj.device_put(tree)
        print(fj.Outfeed()._name)
    """
    assert run_python(script, imports=False).splitlines() == ["#0", "[1 1] [1 1]"]
