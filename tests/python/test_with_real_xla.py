"""Buffers that jaxlib's XLA made or reads, on the CPU."""

import ctypes

import numpy as np
import pytest

import ferry
from support.values import assert_same, sample


@pytest.fixture(scope="module")
def jax():
    pytest.importorskip("jaxlib")
    import jax

    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


# JAX has no function for this, and refuses to lower a dynamic result.
PROGRAM = """
func.func @main(%x: tensor<6x5xi32>, %size: tensor<i32>) -> {result} {{
  %twice = stablehlo.add %x, %x : tensor<6x5xi32>
  %result = stablehlo.set_dimension_size %twice, %size, dim = {axis}
      : (tensor<6x5xi32>, tensor<i32>) -> {result}
  return %result : {result}
}}
"""


@pytest.mark.parametrize(
    ("shape", "axis", "result_type"),
    [
        ("s32[<=6,5]", 0, "tensor<?x5xi32, #stablehlo.bounds<6, ?>>"),
        ("s32[6,<=5]", 1, "tensor<6x?xi32, #stablehlo.bounds<?, 5>>"),
    ],
)
def test_reading_a_dynamic_buffer_that_xla_made(jax, shape, axis, result_type):
    shape, value = ferry.Shape(shape), np.arange(30, dtype=np.int32).reshape(6, 5)
    cpu = jax.devices("cpu")[0]
    program = cpu.client.compile_and_load(PROGRAM.format(axis=axis, result=result_type), [cpu])
    for size in (0, 3, 5):
        (result,) = program.execute([jax.device_put(x, cpu) for x in (value, np.int32(size))])
        result.block_until_ready()
        # JAX reports only the bounds, so its own DLPack tensor stops short of the sizes.
        memory = (ctypes.c_uint8 * shape.device_nbytes).from_address(result.unsafe_buffer_pointer())
        buffer = ferry.from_dlpack(np.ctypeslib.as_array(memory)).view(shape)
        expected = (2 * value).take(range(size), axis)
        assert buffer.read_shape().dims == expected.shape
        assert_same(buffer.get(), expected)


@pytest.mark.parametrize("name", ["pred", "s32", "f32", "bf16", "f8e4m3fn", "c64"])
def test_sharing_memory_with_jax(jax, name):
    value = sample(name, (16, 33))
    array = jax.numpy.array(value)
    imported = ferry.from_dlpack(array)
    assert_same(imported.get(), value)
    assert np.from_dlpack(imported.view("u8[1]")).ctypes.data == array.unsafe_buffer_pointer()

    buffer = ferry.Device("host").put(value)
    exported = jax.numpy.from_dlpack(buffer)
    assert_same(np.asarray(exported), value)
    assert np.from_dlpack(buffer.view("u8[1]")).ctypes.data == exported.unsafe_buffer_pointer()


def test_a_jax_array_is_an_array_like(jax):
    host = ferry.Device("host")
    for name in ("f32", "bf16", "s4"):
        value = sample(name, (7,))
        assert_same(host.put(jax.numpy.array(value)).get(), value)
    assert host.put(jax.numpy.arange(3), "u8[3]").get().tolist() == [0, 1, 2]


def test_a_handler_reads_the_text_of_xlas_own_error(jax):
    """XLA's CPU has no stream to give a handler that was meant for a GPU."""
    handlers = {(target, platform): run for target, platform, run in ferry._core.xla_handlers()}
    jax.ffi.register_ffi_target("misplaced", handlers["ferry_outfeed_write", "cuda"], "cpu")
    call = jax.ffi.ffi_call("misplaced", jax.ShapeDtypeStruct((), np.int32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="right platform. XLA says: .*GPU context"):
        call().block_until_ready()
