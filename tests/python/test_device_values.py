"""Buffers and other libraries' tensors enter an infeed on their GPU without visiting the host."""

import os

import numpy as np
import pytest

import ferry
from support import dlpack, standin
from support.feeds import Infeed
from support.values import assert_same, sample
from support.waiting import WAIT_LIMIT, in_thread

__test__ = bool(standin.NAME)  # Elsewhere test_on_a_standin runs these.

MATRIX = sample("u8", (3, 4))


def tensor_over(buffer, dims, strides=None):
    """Another library's tensor. It needs no wait, since exporting the buffer has made one."""
    source = dlpack.export(buffer)
    fields = {"device_type": source.device_type, "device_id": source.device_id}
    tensor = dlpack.Producer(source.data, dims, strides, **fields)
    tensor.source = source
    return tensor


def bytes_moved_by_put(feed, value, **options):
    standin.controls().clear_counters()
    feed.put(value, **options)
    return standin.bytes_over_the_link()


@pytest.mark.parametrize("lend", [False, True])
def test_no_byte_crosses_the_link(device, lend):
    nibbles, large = sample("s4", (7,)), sample("f32", (100_000,))
    feed = Infeed("(u8[3,4], s4[7], f32[100000], u8[1,12])", device)
    buffers = device.put(MATRIX), device.put(nibbles), device.put(large)
    buffers[2].read_shape()  # The uploads are over.
    tensor = tensor_over(buffers[0], (1, 12), (99, 1))
    assert bytes_moved_by_put(feed, (*buffers, tensor), lend=lend) == (0, 0)
    assert len(tensor.deletions) == 1
    standin.controls().poke(tensor.tensor.data, bytes(12), 12)  # The put has copied it.
    assert_same(feed.read(), (MATRIX, nibbles, large, MATRIX.reshape(1, 12)))


def test_a_mixed_tree_uploads_only_its_host_leaves(device):
    feed = Infeed("(s32[], u8[3,4], f32[<=2,<=3], u8[3,4]{0,1})", device)
    buffer = device.put(MATRIX)
    columns = tensor_over(device.put(MATRIX.T), (3, 4), (1, 3))
    up, down = bytes_moved_by_put(feed, (7, buffer, [[1], [2]], columns))
    assert (up, down) == (4 + 4 * 6 + 4 * 2, 0)
    padded, sizes = np.float32([[1, 0, 0], [2, 0, 0]]), np.int32([2, 1])
    raw_columns = MATRIX.T.reshape(3, 4)
    assert_same(feed.read(), (np.array(7, np.int32), MATRIX, padded, sizes, raw_columns))


def test_a_put_waits_for_the_producers_work(device):
    feed = Infeed("u8[3,4]", device)
    tensor = tensor_over(device.put(MATRIX), (3, 4))
    feed.put(tensor)
    controls, (stream,) = standin.controls(), tensor.streams
    controls.stall(stream)
    try:
        put = in_thread(feed.put, tensor)
        controls.await_blocked(1)
        assert feed.stats().written == 1
    finally:
        controls.resume(stream)
    put.result(WAIT_LIMIT)
    assert feed.stats().written == 2


def test_a_put_that_times_out_lets_go_of_the_tensor(device):
    feed = Infeed("u8[3,4]", device, capacity=1)
    feed.put(MATRIX)
    tensor = tensor_over(device.put(MATRIX), (3, 4))
    with pytest.raises(ferry.Timeout):
        feed.put(tensor, timeout=0)
    assert len(tensor.deletions) == 1


def test_an_array_that_can_wait_for_itself_is_asked_to_since_that_answers_ctrl_c(device):
    def interrupted():
        raise KeyboardInterrupt

    feed = Infeed("u8[3,4]", device)
    tensor = tensor_over(device.put(MATRIX), (3, 4))
    tensor.block_until_ready = interrupted
    with pytest.raises(KeyboardInterrupt):
        feed.put(tensor)
    assert (feed.stats().written, tensor.streams) == (0, [])


def refusal_of(feed, value):
    with pytest.raises(ferry.InvalidArgument) as refusal:
        feed.put(value)
    assert feed.stats().written == 0
    return str(refusal.value)


def test_what_would_need_converting_is_refused(device):
    feed = Infeed("u8[3,4]", device)
    for value, found in [
        (device.put(MATRIX.astype(np.int8)), "s8[3,4]{1,0}"),
        (device.put(MATRIX.T), "u8[4,3]{1,0}"),
        (device.put(MATRIX, "u8[3,4]{0,1}"), "u8[3,4]{0,1}"),
        (device.put(MATRIX, "u8[<=3,4]"), "u8[<=3,4]{1,0}"),
        (tensor_over(device.put(MATRIX), (3, 4), (0, 1)), "uint8 [3, 4] with strides [0, 1]"),
        (tensor_over(device.put(MATRIX), (12,)), "uint8 [12] with strides [1]"),
    ]:
        message = refusal_of(feed, value)
        assert f"leaf 0: expected u8[3,4]{{1,0}}, but the value on the GPU is {found};" in message
        assert "from_dlpack" not in message


def test_a_leaf_with_bounds_must_come_from_the_host(device):
    feed, buffer = Infeed("u8[<=3,4]", device), device.put(MATRIX, "u8[<=3,4]")
    for value in (buffer, tensor_over(device.put(MATRIX), (3, 4))):
        assert "u8[<=3,4]{1,0} has bounds" in refusal_of(feed, value)
    feed.put(buffer.get())


@pytest.mark.skipif(os.environ.get("FERRY_STANDIN_DEVICES") == "1", reason="it needs two devices")
def test_a_value_on_another_gpu_is_refused(device):
    feed, buffer = Infeed("u8[3,4]", device), device.sibling(1).put(MATRIX)
    gpu = f"{device.platform} device"
    for value in (buffer, tensor_over(buffer, (3, 4))):
        message = refusal_of(feed, value)
        assert f"leaf 0: the value is on {gpu} 1, but the queue is on {gpu} 0;" in message
        assert "from_dlpack" not in message
    feed.put(buffer.get())


def test_memory_on_a_gpu_cannot_be_pinned(device):
    with pytest.raises(ferry.InvalidArgument, match="device 0, but only host memory can be pinned"):
        device.pin(device.put(MATRIX))
