"""The last stop point follows all of its program, and costs it no fusion and no copy."""

import pathlib
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ferry.jax as fj
import h100
import hlo


def on_each_device(function):
    def run(*values):
        specs = (jax.P(),) * len(values)
        jax.shard_map(function, mesh=h100.line(4), in_specs=specs, out_specs=None)(*values)

    return run


def note(*values):
    fj.debug_callback(print, *values)


def with_an_unused_result(loss):
    fj.io_callback(abs, np.float32(0), loss)


def over_one_axis(loss):
    mesh = jax.sharding.Mesh(np.reshape(h100.devices(), (2, 2)), ("a", "b"))
    jax.shard_map(note, mesh=mesh, axis_names={"a"}, in_specs=jax.P(), out_specs=None)(loss)
    on_each_device(note)(loss)


def in_a_loop(loss):
    lax.fori_loop(0, 3, lambda *_: note(loss), None)


def in_a_function_called_twice(loss):
    inner = jax.jit(note)
    inner(loss)
    inner(2 * loss)


REPORTS = {
    "none": lambda _: None,
    "write": lambda loss: fj.Outfeed().write(loss),
    "write in a shard_map": on_each_device(lambda loss: fj.Outfeed().write(loss)),
    "unordered": on_each_device(note),
    "with no operand": lambda _: on_each_device(note)(),
    "with an unused result": on_each_device(with_an_unused_result),
    "in a loop": on_each_device(in_a_loop),
    "in a branch": on_each_device(lambda loss: lax.cond(loss > 0, note, lambda _: None, loss)),
    "in a shard_map over one axis": over_one_axis,
    "in a function": on_each_device(in_a_function_called_twice),
    "on one device, beside a write": lambda loss: (note(loss), fj.Outfeed().write(loss)),
}


def compile_step(report):
    """The HLO as it was scheduled. Its barriers are removed after that."""

    def step(weights, batch):
        loss = batch.sum()
        REPORTS[report](loss)
        for _ in range(8):
            batch = 2 * jnp.tanh(batch * weights) + 1
        return weights - batch.mean(0)

    mesh = h100.line(4)
    arguments = [
        jax.ShapeDtypeStruct(dims, np.float32, sharding=jax.NamedSharding(mesh, spec))
        for dims, spec in [((256,), jax.P()), ((64, 256), jax.P("x"))]
    ]
    with tempfile.TemporaryDirectory() as folder:
        options = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "remat-pipeline"}
        jax.jit(step, donate_argnums=0).lower(*arguments).compile(options)
        return min(pathlib.Path(folder).glob("*jit_step*remat-pipeline*.txt")).read_text()


@pytest.mark.parametrize("report", list(REPORTS)[1:])
def test_it_depends_on_every_call_and_collective(in_worker, report):
    module = hlo.Module(in_worker(compile_step, report))
    assert module.outline().endswith("stop_point")
    assert "all-reduce" in module.outline()
    assert module.ahead_of_the_end_by_luck() == []


def test_the_step_is_still_fused(in_worker):
    plain, writing = (hlo.Module(in_worker(compile_step, report)) for report in ("none", "write"))
    # The loss takes one or two, and so may the stop point's flag. Unfused, there are over thirty.
    assert writing.count_kernels() <= plain.count_kernels() + 4
