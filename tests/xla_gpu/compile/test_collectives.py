"""On four devices the compiler keeps each collective, and each call around it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ferry.jax as fj
import h100
import hlo
from support.rewrites import MATRIX, OPERANDS, Mapped, sum_over_devices

ZERO = np.float32(0)

COLLECTIVES = {
    "all-reduce": lambda x: lax.pmax(x, "x"),
    "all-gather": lambda x: lax.all_gather(x, "x"),
    "reduce-scatter": lambda x: lax.psum_scatter(x, "x"),
    "all-to-all": lambda x: lax.all_to_all(x, "x", 0, 0),
    "collective-permute": lambda x: lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 3), (3, 0)]),
}


def compile_exchange(collective):
    matrices, log = fj.Infeed(MATRIX), fj.Outfeed()

    def loop():
        lax.fori_loop(0, 3, lambda *_: log.write(COLLECTIVES[collective](matrices.read())), None)

    mapped = Mapped("cuda", h100.devices(), loop)
    return h100.compile_to_text(mapped.no_operand, ZERO, mapped.mesh)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_collective_stays_between_its_read_and_its_write(in_worker, collective):
    module = hlo.Module(in_worker(compile_exchange, collective))
    assert module.outline() == f"while(stop_point read {collective} write) stop_point"


def compile_sum(operand, call):
    one = fj.register("one", lambda: np.float32(1))
    with fj.Infeed(ZERO, name="numbers") as numbers:
        source = {
            "read": numbers.read,
            "host_callback": functools.partial(fj.io_callback, one, ZERO, ordered=True),
        }[call]
        mapped = Mapped("cuda", h100.devices(), lambda: sum_over_devices(source))
        return h100.compile_to_text(getattr(mapped, operand), ZERO, mapped.mesh)


@pytest.mark.parametrize("call", ["read", "host_callback"])
@pytest.mark.parametrize("operand", OPERANDS)
def test_a_loop_of_sums_is_kept_once_whatever_its_operands(in_worker, operand, call):
    module = hlo.Module(in_worker(compile_sum, operand, call))
    loops = f"while(stop_point {call} all-reduce)", f"while(stop_point {call}) all-reduce"
    assert module.outline() in [f"{loop} stop_point" for loop in loops]


class ShardedJit:
    """Calls outside `shard_map`. One device makes a callback for all."""

    def __init__(self):
        self._log = fj.Outfeed()

    def write_of_a_slice(self, matrix):
        self._log.write(matrix[1])

    def write_of_a_constant(self, _):
        self._log.write(1)

    def write_with_an_empty_leaf(self, matrix):
        self._log.write((jnp.zeros(0), matrix))

    def write_of_shards(self, matrix):
        rows = lax.with_sharding_constraint(matrix, jax.NamedSharding(h100.line(4), jax.P("x")))
        self._log.write([rows + i for i in range(6)])

    def callback_with_no_operand(self, _):
        fj.debug_callback(print, ordered=True)

    def callback_with_a_result(self, matrix):
        return fj.io_callback(np.negative, matrix[0], matrix[1], ordered=True)


def compile_sharded_loop(name):
    step = getattr(ShardedJit(), name)

    def program(matrix):
        return lax.scan(lambda *_: (None, step(matrix)), None, length=3)[1]

    return h100.compile_to_text(program, MATRIX, h100.line(4))


@pytest.mark.parametrize(
    "name",
    ["write_of_a_slice", "write_of_a_constant", "write_with_an_empty_leaf", "write_of_shards"],
)
def test_a_write_adds_no_collective_and_no_branch(in_worker, name):
    module = hlo.Module(in_worker(compile_sharded_loop, name))
    assert module.outline() == "while(stop_point write_shard) stop_point"


def test_one_device_calls_and_all_get_its_status(in_worker):
    module = hlo.Module(in_worker(compile_sharded_loop, "callback_with_no_operand"))
    assert module.outline() == "while(conditional(host_callback) all-gather raise)"
    assert module.calls_in_order_by_luck() == []


def test_one_device_calls_and_all_get_its_result(in_worker):
    module = hlo.Module(in_worker(compile_sharded_loop, "callback_with_a_result"))
    assert module.outline() in [
        f"while(conditional(host_callback) {sharing} conditional(raise))"
        for sharing in ("all-gather all-reduce", "all-reduce all-gather")
    ]
    assert module.calls_in_order_by_luck() == []
