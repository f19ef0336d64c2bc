"""put, get and view, for static shapes."""

import collections
import re
import sys
import weakref

import numpy as np
import pytest

import ferry
from support import golden
from support.values import DTYPES, assert_same, sample
from support.waiting import WAIT_LIMIT, in_thread, wait_until


@pytest.mark.parametrize("name", DTYPES)
def test_every_type_comes_back_bit_for_bit(device, name):
    for dims in [(), (0,), (7,), (3, 0, 2), (3, 5, 7)]:
        value = sample(name, dims)
        buffer = device.put(value)
        assert (buffer.shape.dtype, buffer.shape.dims) == (value.dtype, dims)
        assert_same(buffer.get(), value)
    assert_same(device.put(value, f"{name}[3,5,7]{{1,0,2}}").get(), value)


# Around the sizes at which a transfer changes its path.
@pytest.mark.parametrize("size", [(16 << 10) - 1, 256 << 10, (9 << 20) + 1, (64 << 20) + 1])
def test_every_size_comes_back(device, size):
    value = np.resize(sample("u8", (65_521,)), size)
    assert np.array_equal(device.put(value).get(), value)
    assert np.array_equal(device.put(value, lend=True).get(np.empty_like(value)), value)


def test_device_bytes_are_those_of_xla(new_device):
    devices = {order: new_device(subbyte_order=order) for order in ("lsb", "msb")}
    for text, dims, host, stored, order, _ in golden.rows("buffers.tsv"):
        device, shape = devices.get(order, devices["lsb"]), ferry.Shape(text)
        value = np.frombuffer(bytes.fromhex(host.strip("-")), shape.dtype)
        value = value.reshape([int(dim) for dim in dims.strip("-").split(",") if dim])
        buffer = device.put(value, shape)
        ours = buffer.view(f"u8[{shape.device_nbytes}]").get().tobytes().hex()
        assert re.fullmatch(stored.strip("-"), ours), text
        assert_same(buffer.get(), value)


def test_the_shape_is_inferred_as_a_device_shape(device):
    buffer = device.put((np.zeros((2, 3), np.float32).T, sample("s4", (7,)), 1, [1.0], True, 1j))
    expected = "(f32[3,2], s4[7]{0:E(4)}, s64[], f64[1], pred[], c128[])"
    assert buffer.shape == buffer.read_shape() == ferry.Shape(expected)
    assert buffer.device == device
    assert repr(buffer) == f"<ferry.Buffer {buffer.shape} on {device!r}>"


def test_nested_tuples_with_empty_leaves_and_tokens(device):
    value = (sample("f32", (2, 3)), ((), (sample("s8", (0,)), None), sample("s4", (7,))), ((),))
    buffer = device.put(value)
    assert_same(buffer.get(), value)
    assert_same(device.put(value, buffer.shape).get(), value)
    assert_same(device.put(()).get(), ())
    assert device.put(None).shape == ferry.Shape("token[]")


def test_many_leaves(device):
    value = tuple(np.array(number, np.int32) for number in range(5000))
    assert_same(device.put(value).get(), value)


def test_the_shape_decides_what_is_a_tuple(device):
    pair = collections.namedtuple("Pair", "x y")(1, 2)
    assert device.put(pair).shape == ferry.Shape("(s64[], s64[])")
    assert device.put([1, 2]).shape == ferry.Shape("s64[2]")
    assert device.put(pair, "u8[2]").get().tolist() == [1, 2]
    assert device.put([1, 2], "(u8[], u8[])").get() == (1, 2)


def test_the_limits_of_rank_and_depth(device):
    rank = 64 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 32
    value = np.ones((1,) * rank, np.uint8)
    for _ in range(256):
        value = (value,)
    assert_same(device.put(value).get(), value)
    with pytest.raises(ferry.InvalidArgument, match="limit of 256"):
        device.put((value,))


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_a_value_is_copied_before_put_returns(device, size):
    value = np.ones(size, np.uint8)
    buffer = device.put(value)
    value[:] = 2
    first = buffer.get()
    first[:] = 3
    assert (buffer.get() == 1).all()


def test_a_lent_value_is_held_until_it_has_been_used(device):
    value = np.arange(1 << 20)
    alive = weakref.ref(value)
    buffer = device.put(value, lend=True)
    del value
    assert_same(buffer.get(), np.arange(1 << 20))
    assert alive() is None


def test_a_loan_ends_although_nobody_reads_the_buffer(device):
    value = np.arange(1 << 20)
    alive = weakref.ref(value)
    device.put(value, lend=True)
    del value
    wait_until(lambda: alive() is None)


@pytest.mark.parametrize("wait", ["get", "read_shape"])
def test_a_lent_value_may_change_once_the_buffer_has_been_read(device, wait):
    value = np.ones(8 << 20, np.uint8)
    buffer = device.put(value, lend=True)
    getattr(buffer, wait)()
    value[:] = 2
    assert (buffer.get() == 1).all()


def test_get_fills_any_writable_array(device):
    value = sample("s16", (4, 6))
    buffer = device.put(value)
    room = np.zeros((8, 12), np.int16)
    unaligned = np.zeros(49, np.uint8)[1:].view(np.int16).reshape(4, 6)
    for out in [
        np.empty((4, 6), np.int16),
        np.empty((6, 4), np.int16).T,
        unaligned,
        room[::-2, ::2],
    ]:
        assert buffer.get(out=out) is out
        assert_same(out, value)
    assert not room[::2].any()
    assert not room[:, 1::2].any()


def test_get_fills_a_tree(device):
    value = (sample("f32", (3,)), (None, sample("s4", (7,))))
    out = (np.zeros_like(value[0]), [None, np.zeros_like(value[1][1])])
    result = device.put(value).get(out)
    assert_same(result, value)
    assert result[0] is out[0]
    assert result[1][1] is out[1][1]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (np.zeros(3, np.float64), "leaf 1: expected float32, got float64"),
        (np.zeros(3, np.int32), "expected float32, got int32"),
        (np.zeros(3, ">f4"), "expected float32, got >f4"),
        (np.zeros(4, np.float32), r"expected f32\[3\]\{0\}, got an array of shape \(4,\)"),
        (np.frombuffer(bytes(12), np.float32), "read-only"),
        ([0, 0, 0], "expected a NumPy array"),
        (None, "expected a NumPy array"),
    ],
)
def test_a_wrong_out_is_refused_and_nothing_is_written(device, last, message):
    buffer = device.put(([1, 2, 3],) * 2, "(f32[3], f32[3])")
    first = np.zeros(3, np.float32)
    with pytest.raises(ferry.InvalidArgument, match=f"get: out: .*{message}"):
        buffer.get((first, last))
    assert not first.any()


@pytest.mark.parametrize(
    ("value", "shape", "message"),
    [
        ([1, 2], "f32[3]", r"expected f32\[3\]\{0\}, got an array of shape \(2,\)"),
        (1, "f32[3]", r"expected f32\[3\]\{0\}, got a single int"),
        ({"x": 1}, "f32[3]", "got a single dict"),
        (np.zeros(6), "f32[2,3]", r"got an array of shape \(6,\)"),
        (np.zeros(2), "(f32[], f32[])", "expected a tuple for .* got <class 'numpy.ndarray'>"),
        ((1,), "(f32[], f32[])", "got a tuple of length 1"),
        ((1, (2, 3.5)), "(s8[], (s8[], s8[]))", "leaf 2: expected int8, got float64"),
        ((1, (2, "3")), None, "leaf 2: the dtype <U1"),
        (1, "token[]", "expected None for a token"),
        (1, (2, 3), "neither a ferry.Shape nor its text"),
    ],
)
def test_a_value_that_is_not_of_its_shape_is_refused(device, value, shape, message):
    with pytest.raises(ferry.InvalidArgument, match=f"^put: .*{message}"):
        device.put(value, shape)


def test_more_than_the_device_holds_is_an_error(device):
    with pytest.raises(ferry.Error, match="put") as caught:
        device.put(np.broadcast_to(np.uint8(0), (1 << 60,)))
    assert caught.value.code == 8
    assert device.put(1).get() == 1


def test_a_view_shows_the_same_bytes(device):
    value = sample("f32", (2, 3))
    buffer = device.put(value, "f32[2,3]{0,1}")
    assert_same(buffer.view("f32[3,2]").get(), value.T)
    assert_same(buffer.view(shape=ferry.Shape("u8[4]")).get(), value[0, :1].view(np.uint8))
    assert buffer.view("u8[0]").device == device
    for shape, message in [("u8[25]", "25.*24|24.*25"), ("(u8[1])", "is a tuple")]:
        with pytest.raises(ferry.InvalidArgument, match=f"^view: .*({message})"):
            buffer.view(shape)


def test_a_view_of_a_tuple_shows_its_index_table(device):
    table = device.put((np.zeros(3), np.zeros(5))).view("u64[2]").get()
    assert len(set(table.tolist()) - {0}) == 2


def test_a_long_chain_of_views_is_no_burden(device):
    buffer = device.put(np.arange(3, dtype=np.uint8))
    for _ in range(300_000):
        buffer = buffer.view(buffer.shape)
    assert buffer.get().tolist() == [0, 1, 2]


def test_threads_share_a_device(device):
    def round_trips(seed):
        for size in [1, 1000, 100_000, 1_000_000] * 3:
            value = sample("u8", (size,), seed)
            assert_same(device.put(value, lend=seed % 2).get(), value)

    for future in [in_thread(round_trips, seed) for seed in range(4)]:
        future.result(WAIT_LIMIT)


def test_no_reference_is_kept_on_success_or_failure(device):
    value, shape = np.zeros(1 << 16, np.float32), ferry.Shape("(f32[65536], s8[])")
    # A newer Python has immortal dtypes, whose counts mean nothing.
    watched = [x for x in (value, shape, device, value.dtype) if sys.getrefcount(x) < 1 << 30]
    before = list(map(sys.getrefcount, watched))
    for lend in (False, True):
        buffer = device.put((value, 1), shape, lend)
        buffer.get()
        with pytest.raises(ferry.InvalidArgument):
            buffer.get((value, None))
        with pytest.raises(ferry.InvalidArgument):
            device.put((value, 1000), shape, lend)
    del buffer
    assert list(map(sys.getrefcount, watched)) == before


def test_numpy_does_not_take_a_buffer_for_an_object(device):
    buffer = device.put([1, 2])
    for convert in (np.asarray, np.sum):
        with pytest.raises(ferry.InvalidArgument, match=r"get\(\).*from_dlpack"):
            convert(buffer)
    assert device.put(ferry.Device("host").put([1, 2])).get().tolist() == [1, 2]
