"""Each device has its own queue, under shard_map and in a sharded jit."""

import contextlib
import inspect
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry.jax import _devices

pytestmark = pytest.mark.devices(4)

ROWS = np.arange(16, dtype=np.float32).reshape(8, 2)


def by_device(outfeed):
    with outfeed:
        pass
    messages = {}
    for message in outfeed:
        assert message.sequence == len(messages.setdefault(message.device, []))
        messages[message.device].append(message.value.tolist())
    return messages


def test_four_chains_are_told_apart(outfeed):
    chain = jax.jit(lambda start: lax.map(outfeed.write, start + jnp.arange(3)))
    for device in jax.devices():
        chain(jax.device_put(10 * device.id, device))
    assert by_device(outfeed) == {n: [10 * n, 10 * n + 1, 10 * n + 2] for n in range(4)}


@pytest.mark.parametrize("compile_", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_uses_each_devices_queues(mesh, outfeed, compile_, check_vma):
    infeed = fj.Infeed(np.zeros(1, np.int32), timeout=20)

    @compile_
    @jax.shard_map(mesh=mesh, in_specs=(), out_specs=P("x"), check_vma=check_vma)
    def program():
        value = infeed.read()
        outfeed.write(value + 100)
        return value

    for device in jax.devices():
        infeed.put([device.id * 2], device=device)
    assert program().tolist() == [0, 2, 4, 6]
    assert by_device(outfeed) == {n: [[100 + 2 * n]] for n in range(4)}
    with pytest.raises(ferry.InvalidArgument, match="read on 4 devices.*device="):
        infeed.put([0])


def test_pmap_uses_each_devices_queues(outfeed):
    infeed = fj.Infeed(np.int32(0), timeout=20)
    for device in jax.devices():
        infeed.put(10 * device.id, device=device)
    jax.pmap(lambda x: outfeed.write(x + infeed.read()))(np.arange(4))
    assert by_device(outfeed) == {n: [11 * n] for n in range(4)}


def test_a_read_is_not_taken_to_be_the_same_on_all_devices(mesh, numbers):
    with pytest.raises(ValueError, match="replicat"):
        jax.eval_shape(jax.shard_map(numbers.read, mesh=mesh, in_specs=(), out_specs=P()))


def test_each_shard_arrives_once_with_no_gather(mesh, outfeed):
    rows = jax.device_put(ROWS, NamedSharding(mesh, P("x")))
    snapshot = jax.shard_map(outfeed.write, mesh=mesh, in_specs=P("x"), out_specs=None)
    program = jax.jit(snapshot).lower(rows).compile()
    program(rows)
    assert "all-" not in program.as_text()
    assert by_device(outfeed) == {n: [ROWS[2 * n : 2 * n + 2].tolist()] for n in range(4)}


def test_grad_of_a_scan_under_shard_map(mesh):
    infeed = fj.Infeed(np.float32(0), timeout=20)
    for device in jax.devices():
        infeed.feed([device.id + 1, 2, 3], device=device)

    @jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P())
    def loss(x):
        return lax.psum(lax.scan(lambda c, _: (c * infeed.read(), None), x, length=3)[0].sum(), "x")

    assert jax.jit(jax.grad(loss))(np.ones(4, np.float32)).tolist() == [6, 12, 18, 24]


def test_put_follows_the_default_device():
    infeed = fj.Infeed(np.int32(0), timeout=20)
    infeed.put(1)
    with jax.default_device(jax.devices()[2]):
        infeed.put(2)
        assert infeed.read() == 2


@pytest.mark.devices(1)
def test_put_refuses_what_is_no_device(numbers):
    with pytest.raises(ferry.InvalidArgument, match="jax.Device"):
        numbers.put(1, device=1)


@pytest.mark.parametrize(
    "axis_types",
    [(AxisType.Auto,) * 2, (AxisType.Explicit,) * 2, (AxisType.Auto, AxisType.Explicit)],
    ids=["auto", "explicit", "mixed"],
)
@pytest.mark.parametrize("in_context", [False, True])
def test_a_sharded_jit_writes_the_whole_value_once(outfeed, axis_types, in_context):
    mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types)
    rows = jax.device_put(ROWS, NamedSharding(mesh, P("x", "y")))

    def step(rows, count):
        outfeed.write(rows)
        outfeed.write(fj.Bounded(rows, count))
        return rows + 1, None

    program = jax.jit(lambda rows: lax.scan(step, rows, jnp.arange(1, 3))[0])
    with jax.set_mesh(mesh) if in_context else contextlib.nullcontext():
        result = program(rows)
    assert result.sharding.is_equivalent_to(rows.sharding, 2)
    expected = [ROWS, ROWS[:1], ROWS + 1, ROWS[:2] + 1]
    assert by_device(outfeed) == {0: [value.tolist() for value in expected]}


def test_an_eager_write_of_a_sharded_array_comes_from_its_first_device(outfeed):
    mesh = jax.sharding.Mesh(jax.devices()[:0:-2], ("x",))
    outfeed.write(jax.device_put(ROWS, NamedSharding(mesh, P("x"))))
    assert by_device(outfeed) == {3: [ROWS.tolist()]}


def test_a_partial_shard_map_writes_once_for_each_shard(outfeed):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    write = jax.shard_map(
        outfeed.write, mesh=mesh, axis_names={"x"}, in_specs=P("x"), out_specs=None
    )
    jax.jit(write)(jax.device_put(ROWS, NamedSharding(mesh, P("x", "y"))))
    assert by_device(outfeed) == {0: [ROWS[:4].tolist()], 2: [ROWS[4:].tolist()]}


ABORTS = jax.__version_info__ < (0, 11, 2)


# Later releases do not abort, but report that they cannot compile it beside an axis of size 1.
@pytest.mark.parametrize("sizes", [(2, 2), (4, 1), (1, 4)] if ABORTS else [(2, 2)])
@pytest.mark.parametrize("form", ["result", "loop", "nested"])
def test_a_partial_shard_map_that_xla_would_abort_on_is_refused(outfeed, form, sizes):
    mesh = jax.make_mesh(sizes, ("x", "y"), (AxisType.Auto,) * 2)

    def echo(rows):
        outfeed.write(rows)
        return rows + 1

    body = {
        "result": echo,
        "loop": lambda rows: lax.map(outfeed.write, rows),
        "nested": jax.shard_map(echo, axis_names={"y"}, in_specs=P("y"), out_specs=P("y")),
    }[form]
    program = jax.shard_map(body, mesh=mesh, axis_names={"x"}, in_specs=P("x"), out_specs=P("x"))
    rows = jax.device_put(ROWS, NamedSharding(mesh, P("x")))
    if sizes == (2, 2) and ABORTS:
        with pytest.raises(ferry.InvalidArgument, match=r"leaves out the axes \['y'\]"):
            jax.jit(program)(rows)
    else:
        jax.jit(program)(rows)
        written = jax.tree.leaves(by_device(outfeed))
        assert sorted(written) == ROWS.ravel().tolist()


def test_nested_shard_maps_use_each_devices_queues(outfeed):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    infeed = fj.Infeed(np.float32(0), timeout=20)
    for device in jax.devices():
        infeed.put(100 * device.id, device=device)

    @jax.shard_map(mesh=mesh, axis_names={"x"}, in_specs=P("x"), out_specs=None)
    @jax.shard_map(axis_names={"y"}, in_specs=P("y"), out_specs=None)
    def program(rows):
        outfeed.write(rows[0, 0] + infeed.read())

    jax.jit(program)(ROWS)
    assert by_device(outfeed) == {n: [104 * n] for n in range(4)}


def test_a_sharded_jit_cannot_read(mesh, numbers):
    rows = jax.device_put(ROWS, NamedSharding(mesh, P("x")))
    with pytest.raises(ferry.InvalidArgument, match="jit over 4 devices.*sharding=.*shard_map"):
        jax.jit(lambda rows: rows * numbers.read()).lower(rows)


def test_a_sharding_on_a_spec_is_ignored_with_a_warning_at_the_callers_line(mesh):
    class Batches(fj.Infeed):
        def __init__(self, spec):
            super().__init__({"x": spec})

    rows, whole = NamedSharding(mesh, P("x")), NamedSharding(mesh, P())
    sharded = jax.device_put(ROWS, rows)
    structs = [jax.ShapeDtypeStruct(ROWS.shape, ROWS.dtype, sharding=s) for s in (rows, whole)]
    for spec in *structs, sharded, jax.device_put(ROWS, whole), fj.Bounded(sharded, 3):
        with pytest.warns(UserWarning, match=r"spec\['x'\] is ignored.*sharding=") as caught:
            feed, line = Batches(spec), inspect.currentframe().f_lineno
        assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]
        with feed:
            feed.put({"x": ROWS}, device=jax.devices()[1])


@pytest.mark.filterwarnings("error")
def test_an_ordinary_spec_gets_no_warning_and_nor_does_a_feed_with_a_sharding(mesh):
    rows = NamedSharding(mesh, P("x"))
    fj.Infeed(jax.device_put(ROWS, rows), sharding=rows).close()
    fj.Infeed([ROWS, jnp.asarray(ROWS), "f32[2]", jax.ShapeDtypeStruct((), bool)]).close()
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (AxisType.Explicit,))):
        fj.Infeed([jnp.zeros(2), jax.eval_shape(lambda: jnp.zeros(2))]).close()


def test_a_failed_write_in_a_sharded_jit_fails_all_devices_together(mesh):
    outfeed = fj.Outfeed(capacity=2, when_full="error")

    def step(rows, _):
        outfeed.write(rows)
        return rows / rows.sum(), None

    program = jax.jit(lambda rows: lax.scan(step, rows, length=5)[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="full"):
        program(jax.device_put(ROWS, NamedSharding(mesh, P("x")))).block_until_ready()
    assert outfeed.stats().written == 2


@pytest.mark.devices(1)
@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_a_process_that_sees_some_gpus_numbers_them_as_the_driver_does(monkeypatch, vendor):
    client = types.SimpleNamespace(platform_version=f"PJRT C API\n{vendor} 13000")
    gpus = [
        types.SimpleNamespace(platform="gpu", client=client, id=8 + n, local_hardware_id=1 + n)
        for n in range(2)
    ]
    client.local_devices = lambda: gpus
    monkeypatch.setattr(_devices, "Device", lambda *arguments: arguments)
    assert list(map(_devices._identify, gpus)) == [((vendor, 1), 1), ((vendor, 2), 2)]


@pytest.mark.devices(1)
@pytest.mark.parametrize("every_device", [False, True])
def test_a_transfer_guard_objects_only_to_the_users_transfers(outfeed, every_device):
    count = jax.device_count() if every_device else 1
    mesh = jax.sharding.Mesh(jax.devices()[-count:], ("x",))
    rows = jax.device_put(np.arange(count), NamedSharding(mesh, P("x")))
    program = jax.jit(jax.shard_map(outfeed.write, mesh=mesh, in_specs=P("x"), out_specs=None))
    with jax.transfer_guard("disallow"):
        program(rows)
        program(rows)
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
            jax.jit(outfeed.write)(ROWS)
    assert sum(map(len, by_device(outfeed).values())) == 2 * count
