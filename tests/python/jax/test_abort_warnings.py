"""What XLA may turn into an abort is logged first. What cannot become one is not logged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import ferry.jax as fj
from support import backend

pytestmark = pytest.mark.devices(4)

WARNING = "XLA can abort"


def on_each(mesh, function):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=(), out_specs=P("x")))


def warnings_in(caplog):
    return [record.message for record in caplog.records if WARNING in record.message]


def test_only_programs_that_may_leave_a_device_waiting_have_calls_that_warn(mesh, outfeed):
    infeed = fj.Infeed(np.zeros(1, np.float32))
    whole = fj.Infeed(np.zeros(4, np.float32), sharding=jax.NamedSharding(mesh, P("x")))
    square = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)

    def warns(mesh, function):
        return "awaited" in on_each(mesh, function).lower().as_text()

    def with_jaxs_callback():
        jax.debug.callback(lambda: None)
        return lax.psum(infeed.read(), "x")

    def loop_over(axes):
        def step(_):
            return lax.psum(infeed.read(), axes)[0]

        return lambda: lax.while_loop(lambda total: total > 0, step, step(0))[None]

    assert not warns(mesh, lambda: lax.psum(infeed.read(), "x"))
    assert not warns(mesh, lambda: outfeed.write(infeed.read()))
    assert not warns(mesh, whole.read)
    assert not warns(square, loop_over(("x", "y")))
    assert warns(square, loop_over("y"))
    assert warns(mesh, with_jaxs_callback)
    assert warns(mesh, infeed.read) == backend.ON_CPU


def test_the_usual_loader_left_on_one_device_is_an_exception_and_no_warning(mesh, caplog):
    infeed = fj.Infeed(np.zeros(2, np.float32), name="rows", timeout=0.2)
    infeed.feed([np.ones(2)] * 8)
    with infeed, pytest.raises(jax.errors.JaxRuntimeError, match=r'"rows" stayed empty.*another d'):
        on_each(mesh, lambda: infeed.read() * lax.psum(infeed.read(), "x"))().block_until_ready()
    assert not warnings_in(caplog)


def test_a_callback_that_fails_where_there_are_no_stop_points_is_named(mesh, caplog):
    def lookup():
        raise KeyError("no such row")

    def step():
        jax.debug.callback(lambda: None)
        return fj.io_callback(lookup, jnp.zeros(1))

    with pytest.raises(jax.errors.JaxRuntimeError, match="no such row"):
        on_each(mesh, step)().block_until_ready()
    (warning,) = warnings_in(caplog)  # Though several devices may have failed.
    assert "lookup" in warning
    assert "KeyError: 'no such row'" in warning


# One device is left behind, and the other goes on into the collective of the next program.
LEFT_BEHIND = """
    import ctypes, threading
    mesh = jax.sharding.Mesh(jax.devices(), ("x",))
    rows = fj.Infeed(np.zeros(2, np.float32), name="rows", timeout=float(sys.argv[1]))
    read = jax.jit(jax.shard_map(rows.read, mesh=mesh, in_specs=(), out_specs=P("x")))
    rows.put(np.ones(2), device=jax.devices()[0])
"""


def next_warning(child):
    return next(line for line in child.stderr if WARNING in line)


@pytest.mark.cpu_only("on a GPU the launch itself would wait, and raise")
@pytest.mark.asynchronous
def test_a_long_wait_and_a_short_batch_are_logged_while_the_main_thread_is_in_xla(start_python):
    rest = """
    def load():
        is_loading.set()
        sys.stdin.readline()
        yield np.ones(1)

    is_loading = threading.Event()
    ferry._core.xla_warn_of_aborts(None)
    total = read().sum()  # With a loader at work, the launch would be held until it had an item.
    rows.feed(load(), device=jax.devices()[1])
    is_loading.wait()
    ferry._core.xla_warn_of_aborts(0)
    total.block_until_ready()
    """
    child = start_python(LEFT_BEHIND + rest, 300, devices=2)
    warning = next_warning(child)
    assert 'on device 1: infeed "rows" stayed empty for the last' in warning
    assert "Its loader is slow or stuck at <string>" in warning
    print(file=child.stdin, flush=True)
    warning = next_warning(child)
    assert "on device 1: reading the infeed 'rows'" in warning
    assert "got an array of shape (1,)" in warning


@pytest.mark.cpu_only("on a GPU the launch itself would wait, and raise")
@pytest.mark.asynchronous
def test_a_warning_reaches_stderr_though_the_gil_is_never_released(start_python):
    rest = """
    result = read()
    ctypes.PyDLL(None).pause()
    """
    child = start_python(LEFT_BEHIND + rest, 0.5, devices=2)
    assert 'infeed "rows" stayed empty for its timeout' in next_warning(child)
