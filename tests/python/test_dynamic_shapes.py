import struct

import numpy as np
import pytest

import ferry
from support.values import assert_same, sample


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ("s32[<=6,2]{1,0}", (3, 2)),
        ("s32[<=6,2]{0,1}", (3, 2)),
        ("s32[2,<=6]", (2, 3)),
        ("s32[2,<=6]", (2, 6)),
        ("s32[2,<=6]", (2, 0)),
        ("c64[<=4,3,<=5]{0,2,1}", (2, 3, 4)),
        ("s4[<=16]{0:E(4)}", (7,)),
        ("u2[<=5,<=5]{0,1:E(2)}", (3, 3)),
        ("f32[<=3000,<=1000]", (1000, 999)),
    ],
)
def test_the_host_sees_the_live_elements_alone(device, shape, dims):
    value = sample(shape.split("[")[0], dims)
    buffer = device.put(value, shape)
    assert buffer.shape == ferry.Shape(shape)
    assert (buffer.read_shape().dims, buffer.read_shape().dynamic_axes) == (dims, ())
    assert_same(buffer.get(), value)

    room = np.zeros([bound + 1 for bound in buffer.shape.dims], value.dtype)
    out = room[tuple(map(slice, buffer.shape.dims))]
    assert_same(buffer.get(out), value)
    expected = np.zeros_like(room)
    expected[tuple(map(slice, dims))] = value
    assert_same(room, expected)


def test_a_result_does_not_keep_the_room_for_the_bounds(device):
    result = device.put([1, 2], f"u8[<={64 << 20}]").get()
    assert result.tolist() == [1, 2]
    assert result.flags.owndata


def test_a_tree_of_static_and_dynamic_leaves(device):
    value = (sample("f32", (2, 3)), (sample("u8", ()), None, sample("s16", (4, 1))))
    buffer = device.put(value, "(f32[<=5,3], (u8[], token[], s16[4,<=9]))")
    assert buffer.read_shape() == ferry.Shape("(f32[2,3], (u8[], token[], s16[4,1]))")
    assert_same(buffer.get(), value)


def test_out_needs_room_for_the_live_elements_only(device):
    buffer = device.put([1, 2, 3], "u8[<=100]")
    for room in (3, 5, 200):
        out = np.zeros(room, np.uint8)
        result = buffer.get(out)
        assert result.tolist() == [1, 2, 3]
        assert np.shares_memory(result, out)
    out = np.zeros(2, np.uint8)
    with pytest.raises(ferry.Error, match="3"):
        buffer.get(out)
    assert not out.any()


@pytest.mark.parametrize("dims", [(7, 2), (3, 1), (3,)])
def test_a_value_outside_the_bounds_is_refused(device, dims):
    with pytest.raises(ferry.InvalidArgument, match=r"expected s32\[<=6,2\]"):
        device.put(np.zeros(dims, np.int32), "s32[<=6,2]")


@pytest.mark.parametrize(("sizes", "wrong"), [((-1, 2), "-1"), ((77, 2), "77"), ((3, 55), "55")])
def test_an_impossible_stored_size_is_an_error(device, sizes, wrong):
    buffer = device.put(bytearray(12) + struct.pack("<2i", *sizes)).view("u8[<=6,2]")
    out = np.ones((6, 2), np.uint8)
    for read in (buffer.read_shape, buffer.get, buffer.__dlpack__, lambda: buffer.get(out)):
        with pytest.raises(ferry.Error, match=wrong):
            read()
    assert out.all()


def test_a_buffer_with_no_room_for_its_sizes_is_refused(device):
    with pytest.raises(ferry.InvalidArgument, match="1208"):
        device.put(np.zeros((100, 3), np.float32)).view("f32[<=100,3]")
