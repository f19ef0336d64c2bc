"""JAX's arrays enter an infeed on their own GPU without visiting the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ferry
import ferry.jax as fj
from support import standin
from support.values import assert_same, sample
from support.waiting import WAIT_LIMIT

ROW = np.arange(6, dtype=np.float32)


@pytest.fixture(autouse=True)
def _no_misuse():
    yield
    assert standin.take_violations() == []


def read(infeed):
    return jax.tree.map(np.asarray, jax.jit(infeed.read)())


def test_no_byte_crosses_the_link():
    tree = tuple(sample(xla, (3, 5)) for xla in ("f32", "pred", "bf16", "s8", "c64"))
    tree += (sample("s32", ()), sample("u8", (0, 2)), sample("u16", (200_000,)))
    arrays = jax.device_put(tree)
    with fj.Infeed(tree, timeout=WAIT_LIMIT) as infeed:
        program = jax.jit(infeed.read)
        standin.controls().clear_counters()
        with jax.transfer_guard_device_to_host("disallow_explicit"):  # XLA's copies go uncounted.
            infeed.put(arrays)
        infeed.feed([arrays])
        values = jax.block_until_ready([program(), program()])
    assert standin.bytes_over_the_link() == (0, 0)
    for value in values:
        assert_same(jax.tree.map(np.asarray, value), tree)


def test_an_array_may_be_unfinished_before_put_and_donated_after_it():
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    with fj.Infeed(ROW, timeout=WAIT_LIMIT) as infeed:
        x = jnp.array(ROW)
        for _ in range(3):
            x = increment(earlier := x)
            assert earlier.is_deleted()
            infeed.put(x)
        for step in range(3):
            assert_same(read(infeed), ROW + step + 1)


@pytest.mark.parametrize(
    "place",
    [
        lambda: jax.device_put(ROW, jax.devices()[1]),
        lambda: jax.device_put(ROW, jax.devices("cpu")[0]),
        lambda: jax.device_put(ROW, jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))),
        lambda: jax.device_put(ROW.astype(np.int8)),
    ],
    ids=["another GPU", "the CPU", "sharded", "another type"],
)
def test_any_other_array_goes_through_the_host(place):
    with fj.Infeed(ROW, timeout=WAIT_LIMIT) as infeed:
        infeed.put(place())
        assert_same(read(infeed), ROW)


def test_the_checks_are_those_of_a_host_value():
    deleted = jnp.array(ROW)
    deleted.delete()
    with fj.Infeed({"x": np.zeros(6, np.int8)}) as infeed:
        for value, complaint in [
            (np.zeros(5, np.int8), r"expected s8\[6\].*shape \(5,\)"),
            (ROW, "fractional"),
            (np.full(6, 300), "300, which does not fit"),
        ]:
            with pytest.raises(ferry.InvalidArgument, match=rf"value\['x'\].*{complaint}"):
                infeed.put({"x": jax.device_put(value)})
        with pytest.raises(ferry.InvalidArgument, match="deleted"):
            infeed.put({"x": deleted})
        assert infeed.stats().written == 0


def test_an_array_whose_computation_failed_gives_that_failure():
    def fail(_):
        raise ValueError("no such row")

    program = jax.jit(lambda x: fj.pure_callback(fail, x, x))
    with fj.Infeed(ROW) as infeed, pytest.raises(ferry.Error, match="no such row"):
        infeed.put(program(ROW))
    assert infeed.stats().written == 0
