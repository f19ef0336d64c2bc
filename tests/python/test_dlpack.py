import gc
import weakref

import numpy as np
import pytest

import ferry
from support import dlpack
from support.values import DTYPES, assert_same, sample
from support.waiting import wait_until


@pytest.fixture
def host():
    return ferry.Device("host")


@dlpack.needs_new_numpy
def test_numpy_writes_to_a_buffer(host):
    buffer = host.put(np.zeros((2, 3), np.float32))
    shared = np.from_dlpack(buffer)
    shared[1, 2] = 7
    assert buffer.get()[1, 2] == 7
    assert np.from_dlpack(buffer.view("f32[6]"))[5] == 7


@dlpack.needs_new_numpy
def test_a_buffer_shares_numpys_memory_writably():
    array = np.zeros((2, 3), np.float32)
    buffer = ferry.from_dlpack(array)
    assert (buffer.device, buffer.shape) == (ferry.Device("host"), ferry.Shape("f32[2,3]"))
    array[0, 0] = 1
    np.from_dlpack(buffer)[1, 1] = 2
    assert buffer.get().tolist() == array.tolist() == [[1, 0, 0], [0, 2, 0]]


@dlpack.needs_new_numpy
def test_read_only_memory_stays_read_only():
    buffer = ferry.from_dlpack(np.frombuffer(b"abc", np.uint8))
    assert not np.from_dlpack(buffer).flags.writeable
    assert not np.from_dlpack(buffer.view("u8[2]")).flags.writeable
    assert np.from_dlpack(buffer, copy=True).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "f8e5m3fnu"])
def test_every_type_goes_out_and_in(device, name):
    value = sample(name, (3, 5))
    buffer = device.put(value)
    shared = ferry.from_dlpack(buffer)
    assert (shared.device, shared.shape) == (device, buffer.shape)
    assert dlpack.export(shared).data == dlpack.export(buffer).data
    assert_same(shared.get(), value)


@pytest.mark.parametrize(("name", "code"), [("f6e2m3fn", 15), ("f6e3m2fn", 16)])
def test_a_6_bit_float_is_padded_to_a_byte(device, name, code):
    value = sample(name, (3, 5))
    buffer = device.put(value)
    tensor = dlpack.export(buffer)
    assert (tensor.code, tensor.bits, tensor.flags) == (code, 6, dlpack.IS_PADDED)
    assert dlpack.export(buffer, copy=True).flags == dlpack.IS_PADDED | dlpack.IS_COPIED
    with pytest.raises(BufferError, match="take a byte each, which only DLPack 1 can say"):
        buffer.__dlpack__()

    fields = {"code": code, "bits": 6, "flags": dlpack.IS_PADDED}
    producer = dlpack.Producer(value.ctypes.data, (5, 3), (1, 5), **fields)
    assert_same(ferry.from_dlpack(producer).get(), value.T)
    assert_same(device.put(producer).get(), value.T)


@pytest.mark.skipif("f8e5m3fnu" not in DTYPES, reason="this ml_dtypes has no float8_e5m3fnu")
def test_a_type_with_no_code_is_shared_as_bytes(device):
    value = sample("f8e5m3fnu", (7,))
    buffer = device.put(value)
    with pytest.raises(BufferError, match="no code for float8_e5m3fnu; share a view of bytes"):
        ferry.from_dlpack(buffer)
    assert_same(ferry.from_dlpack(buffer.view("u8[7]")).get(), value.view(np.uint8))


@pytest.mark.parametrize(
    ("shape", "dims", "strides"),
    [
        ("f32[]", [], []),
        ("f32[2,3,4]{0,2,1}", [2, 3, 4], [1, 8, 2]),
        ("f32[<=6,<=9]{1,0}", [2, 3], [3, 1]),
        ("f32[<=6,<=9]{0,1}", [2, 3], [1, 2]),
        ("f32[2,<=9]", [2, 0], [1, 1]),
    ],
)
def test_a_tensor_has_the_layout_and_the_live_dimensions(device, shape, dims, strides):
    value = sample("f32", dims)
    buffer = device.put(value, shape)
    tensor = dlpack.export(buffer)
    place = (dlpack.DEVICE_TYPES[device.platform], 0)
    assert (tensor.device_type, tensor.device_id) == buffer.__dlpack_device__() == place
    assert (tensor.major, tensor.flags, tensor.code, tensor.bits) == (1, 0, dlpack.FLOAT, 32)
    assert (tensor.dims[: tensor.rank], tensor.strides[: tensor.rank]) == (dims, strides)
    assert_same(ferry.from_dlpack(buffer).get(), value)


def test_a_lent_value_has_arrived_by_the_time_it_is_shared(device):
    value = np.arange(1 << 21)
    assert_same(ferry.from_dlpack(device.put(value, lend=True)).get(), value)


def test_a_dense_array_in_any_order_becomes_a_layout():
    value = sample("s16", (2, 1, 3, 4))
    for axes in [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)]:
        assert_same(ferry.from_dlpack(value.transpose(axes)).get(), value.transpose(axes))
    assert ferry.from_dlpack(value).shape == ferry.Shape("s16[2,1,3,4]")
    assert ferry.from_dlpack(value[0, 0].T).shape == ferry.Shape("s16[4,3]{0,1}")
    assert_same(ferry.from_dlpack(value[1:]).get(), value[1:])
    assert_same(ferry.from_dlpack(value[:0, :, ::2]).get(), value[:0, :, ::2])


def test_null_strides_an_offset_and_pinned_host_memory():
    value = np.arange(8, dtype=np.uint8)
    producer = dlpack.Producer(
        value.ctypes.data, (2, 3), byte_offset=2, device_type=dlpack.CUDA_HOST, device_id=3
    )
    assert_same(ferry.from_dlpack(producer).get(), value[2:].reshape(2, 3))
    assert producer.streams == [None]


def test_both_sides_of_dlpack_0(device):
    class Old:
        def __dlpack__(self, stream=None):
            capsule = buffer.__dlpack__(stream=stream)
            assert '"dltensor"' in repr(capsule)
            return capsule

        def __dlpack_device__(self):
            return buffer.__dlpack_device__()

    buffer = device.put([1, 2, 3])
    assert ferry.from_dlpack(Old()).get().tolist() == [1, 2, 3]


def test_the_producers_memory_is_held_until_the_last_use_ends():
    array = np.arange(4, dtype=np.uint8)
    alive = weakref.ref(array)
    last_use = np.from_dlpack(ferry.from_dlpack(array).view("u8[2]"))
    del array
    gc.collect()
    assert alive() is not None
    assert last_use.tolist() == [0, 1]
    del last_use
    wait_until(lambda: alive() is None)


def test_a_capsule_that_nobody_takes_lets_go():
    producer = dlpack.Producer(None, (0,))
    capsules = [ferry.from_dlpack(producer).__dlpack__(max_version=v) for v in (None, (1, 0))]
    assert producer.deletions == []
    del capsules
    wait_until(lambda: len(producer.deletions) == 2)


def test_a_shared_array_outlives_its_manager():
    shared = np.from_dlpack(ferry.Device("host", pinned_limit=1 << 20).put(np.arange(1 << 16)))
    gc.collect()
    ferry.Device("host").trim()
    assert_same(shared, np.arange(1 << 16))


def test_a_copy_on_request(device):
    buffer = device.put(np.arange(3, dtype=np.uint8))
    copy = dlpack.export(buffer, copy=True)
    assert copy.flags == dlpack.IS_COPIED
    assert copy.data != dlpack.export(buffer, copy=False).data
    assert (copy.device_type, copy.device_id) == buffer.__dlpack_device__()


@dlpack.needs_new_numpy
def test_a_copy_to_the_host_on_request(device):
    value = sample("s32", (2, 3))
    assert_same(np.from_dlpack(device.put(value, "s32[<=4,3]{0,1}"), device="cpu"), value)


def test_what_cannot_be_exported_is_a_buffer_error(device, new_device):
    array = device.put([1])
    for export, message in [
        (device.put((1, 2)).__dlpack__, "shares one array"),
        (device.put(None).__dlpack__, "shares one array"),
        (new_device(subbyte_order="msb").put([1], "s4[1]").__dlpack__, "no sub-byte order 'msb'"),
        (lambda: array.__dlpack__(dl_device=(dlpack.VULKAN, 0)), "device type 7"),
        (lambda: array.__dlpack__(dl_device=(dlpack.CUDA, 1), copy=False), "without a copy"),
    ]:
        with pytest.raises(BufferError, match=message) as caught:
            export()
        assert isinstance(caught.value, ferry.Error)
    with pytest.raises(ferry.InvalidArgument, match="max_version"):
        array.__dlpack__(max_version=1)


@pytest.mark.parametrize(
    ("dims", "fields", "message"),
    [
        ((2, 2), {"strides": (4, 1)}, "gaps, repeats or reversals"),
        ((2, 2), {"strides": (0, 1)}, "gaps, repeats or reversals"),
        ((2,), {"strides": (-1,)}, "gaps, repeats or reversals"),
        ((2,), {"lanes": 4}, "4 lanes"),
        ((2,), {"bits": 24}, "24 bits"),
        ((2,), {"bits": 4, "flags": dlpack.IS_PADDED}, "take a byte each"),
        ((2,), {"code": 15, "bits": 6}, "float6_e2m3fn elements are packed"),
        ((2,), {"code": 15, "bits": 8}, "code 15 with 8 bits"),
        ((2,), {"code": 255}, "code 255"),
        ((2,), {"major": 2}, "DLPack 2"),
        ((2,), {"device_type": dlpack.VULKAN}, "device type 7"),
        ((1,) * 65, {}, "the limit is 64"),
    ],
)
def test_what_cannot_be_imported_is_a_buffer_error(dims, fields, message):
    memory = np.zeros(64, np.uint8)
    producer = dlpack.Producer(memory.ctypes.data, dims, **fields)
    with pytest.raises(BufferError, match=f"^from_dlpack: .*{message}") as caught:
        ferry.from_dlpack(producer)
    assert isinstance(caught.value, ferry.Error)


def test_what_is_no_producer_is_refused():
    with pytest.raises(ferry.InvalidArgument, match="'list' object has no .*__dlpack_device__"):
        ferry.from_dlpack([1])
