"""The types that XLA and JAX treat unlike the rest: the 6-bit floats, float8_e5m3fnu and int1."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry.jax._compat.versions import Versions
from support import backend, jax_types
from support.programs import sharding_on
from support.values import assert_same

FLOAT6 = ["float6_e2m3fn", "float6_e3m2fn"]


@pytest.fixture(params=[*FLOAT6, "float8_e5m3fnu"])
def every(request):
    """Every bit pattern of the type, in eight rows."""
    dtype = jax_types.NAMED.get(request.param)
    if dtype is None or not jax_types.is_in_programs(dtype):
        pytest.skip(f"this JAX has no {request.param} in programs")
    return (
        np.arange(64 if request.param in FLOAT6 else 256, dtype=np.uint8).view(dtype).reshape(8, -1)
    )


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return jax.jit if request.param == "jit" else lambda function: function


def by_rows():
    return NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("rows",)), P("rows"))


def test_feeds_carry_every_pattern_among_small_leaves(every, outfeed, wrap):
    """On a GPU the other leaves share a buffer, in which these may or may not be."""
    value = [every, np.int32([1]), np.float32([2]), every[0, :3], every[1], np.int8([3])] * 3

    def program():
        outfeed.write(seen := infeed.read())
        return seen

    with fj.Infeed(value) as infeed:
        infeed.put([jax.device_put(every), *value[1:]])
        assert_same(tuple(map(np.asarray, wrap(program)())), tuple(value))
    assert_same(tuple(outfeed.get().value), tuple(value))


def test_the_host_gets_the_numbers_that_a_program_made(every, outfeed):
    numbers = np.float32([0, 0.25, 0.75, 1, 1.5, 3, 7])
    jax.jit(lambda x: outfeed.write(x.astype(every.dtype)))(numbers)
    assert outfeed.get().value.astype(np.float32).tolist() == numbers.tolist()


def test_a_bounded_value_keeps_its_live_part(every, outfeed):
    with fj.Infeed(fj.Bounded(every, every.shape)) as infeed:
        infeed.put(every[:3, :5])
        jax.jit(lambda: outfeed.write(infeed.read()))()
    assert_same(outfeed.get().value, every[:3, :5])


def test_a_poll_of_nothing_gives_zeros(every):
    with fj.Infeed(every) as infeed:
        value, ok = jax.jit(infeed.poll)()
    assert not ok
    assert_same(np.asarray(value), np.zeros_like(every))


@pytest.mark.parametrize("callback", [fj.pure_callback, fj.io_callback])
def test_a_callback_takes_and_gives_them(every, wrap, callback):
    result = wrap(lambda x: callback(np.transpose, every.T, x))(every)
    assert_same(np.asarray(result), every.T)


def test_a_debug_callback_takes_them(every, wrap):
    seen = []
    wrap(lambda x: fj.debug_callback(seen.append, x))(every)
    jax.effects_barrier()
    assert_same(tuple(seen), (every,))


def test_a_callback_for_each_lane(every):
    def flip(row):
        return fj.pure_callback(np.flip, row, row, vmap_method="sequential")

    if every.dtype.name in FLOAT6 and Versions(before="0.12.2").include_installed():
        with pytest.raises(ferry.InvalidArgument, match=f"cannot stack {every.dtype}.*expand_dims"):
            jax.jit(jax.vmap(flip))(every)
    else:
        assert_same(np.asarray(jax.jit(jax.vmap(flip))(every)), every[:, ::-1])


def test_an_empty_array_is_refused_if_xla_would_crash(every, outfeed):
    if every.dtype.name in FLOAT6:
        with pytest.raises(ferry.InvalidArgument, match=r"value\[1\] is an empty array of float6"):
            outfeed.write([every, every[:0]])
    else:
        outfeed.write([every, every[:0]])
        assert_same(tuple(outfeed.get().value), (every, every[:0]))


@pytest.mark.devices(4)
def test_feeds_on_a_mesh(every, outfeed):
    with fj.Infeed(every, sharding=by_rows()) as infeed:
        infeed.put(every)
        rows = jax.jit(infeed.read)()
    assert rows.sharding.is_equivalent_to(by_rows(), 2)
    jax.jit(outfeed.write)(rows)
    assert_same(outfeed.get().value, every)


@pytest.mark.devices(4)
def test_a_sharded_jit_shares_a_callbacks_result(every):
    if every.dtype.name in FLOAT6 and not backend.ON_CPU:
        pytest.skip("XLA has no collective for the 6-bit floats on a GPU")
    for caller in (None, sharding_on(jax.devices()[-1])):
        program = jax.jit(lambda x, at=caller: fj.pure_callback(np.flip, x, x, sharding=at))
        result = program(jax.device_put(every, by_rows()))
        shards = tuple(np.asarray(shard.data) for shard in result.addressable_shards)
        assert_same(shards, (np.flip(every),) * 4)


@pytest.mark.devices(4)
def test_transfers(every):
    large = np.tile(every, (256, 128))  # On the CPU `device_get` leaves smaller ones to JAX.
    tree = every, every.T, every[:0], large
    for target in (None, by_rows(), by_rows().update(spec=P())):
        assert_same(jax.device_get(placed := fj.device_put(tree, target)), tree)
        assert_same(fj.device_get(placed), tree)
        with fj.prefetch([tree] * 2, target) as items:
            assert_same(jax.device_get(tuple(items)), (tree, tree))
    assert_same(fj.device_get(fj.device_put(fj.Bounded(every, (3, 5)))), every[:3, :5])


needs_int1 = pytest.mark.skipif(not hasattr(jnp, "int1"), reason="this JAX has no int1")


@needs_int1
@pytest.mark.parametrize("callback", [fj.pure_callback, fj.io_callback])
def test_int1_in_a_callback_is_as_in_jaxs(callback):
    def run(callback):
        seen = []

        def invert(bits):
            seen.append(np.asarray(bits))
            return (~seen[0]).astype(jnp.int1)

        def program(x):
            return callback(invert, bits := x.astype(jnp.int1), bits).astype(np.float32)

        return np.asarray(jax.jit(program)(np.float32([0, 1, 1]))), seen[0]

    assert_same(run(callback), run(jax.pure_callback))
    assert_same(run(callback), (np.float32([1, 0, 0]), np.array([False, True, True])))


@needs_int1
def test_int1_keeps_its_type_in_feeds_and_outside_jit(outfeed):
    bits = np.array([0, -1, -1, 0, -1, 0, 0, 0, -1], jnp.int1)

    def program():
        outfeed.write(seen := infeed.read())
        assert seen.dtype == jnp.int1
        return seen.astype(bool)

    with fj.Infeed(bits) as infeed:
        for value in (bits, jax.device_put(bits)):
            infeed.put(value)
            assert jax.jit(program)().tolist() == [bit != 0 for bit in bits.tolist()]
            assert_same(outfeed.get().value, bits)
    outfeed.write(bits)
    assert_same(outfeed.get().value, bits)
    seen = []
    fj.debug_callback(seen.append, bits)
    assert_same(tuple(seen), (bits,))
    inverse = fj.pure_callback(lambda x: x.astype(np.int8) == 0, bits, bits)
    assert (inverse.dtype, inverse.astype(bool).tolist()) == (bits.dtype, (bits == 0).tolist())
