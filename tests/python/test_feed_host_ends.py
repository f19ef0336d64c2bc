"""The host ends that front ends build their feeds on."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import ferry
from ferry import _core
from support.c_api import ProgramError
from support.feeds import Infeed, Outfeed
from support.values import assert_same, sample
from support.waiting import WAIT_LIMIT, in_thread, wait_until


def test_an_infeed_keeps_order_and_copies_each_value(device):
    feed = Infeed("(s32[2], s4[7], f32[0])", device)
    pair, odd, empty = np.zeros(2, np.int32), sample("s4", (7,)), sample("f32", (0,))
    for number in range(5):
        pair[:] = number
        feed.put((pair, odd, empty) if number % 2 else [pair.tolist(), odd, []])
    for number in range(5):
        assert_same(feed.read(), (np.full(2, number, np.int32), odd, empty))
    assert feed.stats()[:4] == (5, 5, 0, 0)


def test_a_bounded_leaf_is_read_padded_with_zeros(device):
    feed = Infeed("s32[<=3,2]", device)
    feed.put([[1, 2]])
    data, sizes = feed.read()
    assert (data.tolist(), sizes.tolist()) == ([[1, 2], [0, 0], [0, 0]], [1, 2])


def test_a_wrong_value_is_named_and_takes_no_place(device):
    feed = Infeed("(s8[], s8[])", device, leaf_names=["value['a']", "value['b']"])
    for value, message in [
        ((1, 2.5), r"value\['b'\]: expected int8, got float64"),
        ((1,), "expected 2 leaves, got 1"),
        (1, "'int' object is not iterable"),
    ]:
        with pytest.raises(ferry.InvalidArgument, match=f"^infeed 'x': {message}"):
            feed.put(value)
    with pytest.raises(ferry.InvalidArgument, match="no queue for device 3"):
        feed.put((1, 2), device=3)
    assert feed.stats().written == 0


@pytest.mark.parametrize("end", ["read", "drop", "refuse"])
def test_a_lent_value_is_let_go(device, end):
    feed = Infeed("s64[100000]", device)
    value = np.arange(100_000)
    alive = weakref.ref(value)
    if end == "refuse":
        feed.close()
        with pytest.raises(ferry.Closed):
            feed.put(value, lend=True)
    else:
        feed.put(value, lend=True)
    del value
    if end == "read":
        assert_same(feed.read(), (np.arange(100_000),))
    elif end == "drop":
        del feed
    wait_until(lambda: alive() is None)


@pytest.mark.parametrize("timeout", [0, 0.01, 0.06])
def test_a_timeout_loses_nothing(device, timeout):
    infeed, outfeed = Infeed("s32[]", device, capacity=1), Outfeed(device)
    infeed.put(1, timeout=timeout)
    with pytest.raises(ferry.Timeout, match=f"^infeed 'x': it stayed full for {timeout} s"):
        infeed.put(2, timeout=timeout)
    assert infeed.read() == (1,)
    for get in (outfeed.get, lambda timeout: outfeed.get_batch(5, timeout)):
        with pytest.raises(ferry.Timeout, match=f"^outfeed 'x': no message .* {timeout} s"):
            get(timeout)
    outfeed.write(3)
    assert outfeed.get(WAIT_LIMIT).value == 3


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_a_timeout_must_be_seconds(timeout):
    with pytest.raises(ferry.InvalidArgument, match="timeout"):
        Outfeed().get(timeout)


def test_a_waiting_put_goes_on_when_there_is_space(device):
    feed = Infeed("s32[]", device, capacity=1)
    feed.put(1)
    second = in_thread(feed.put, 2, timeout=float("inf"))
    wait_until(lambda: feed.stats().host_waits)
    assert [feed.read(), feed.read()] == [(1,), (2,)]
    second.result(WAIT_LIMIT)


def test_close_wakes_every_waiter_and_keeps_what_is_queued(device):
    infeed, outfeed = Infeed("s32[]", device, capacity=1), Outfeed(device)
    infeed.put(1)
    waiters = [in_thread(infeed.put, 2), in_thread(outfeed.get), in_thread(outfeed.get_batch, 2)]
    for feed in (infeed, outfeed):
        wait_until(lambda feed=feed: feed.stats().host_waits)
        assert not feed.closed
        feed.close()
        assert feed.closed
    for waiter in waiters:
        assert isinstance(waiter.exception(WAIT_LIMIT), ferry.Closed)
    assert infeed.read() == (1,)
    with pytest.raises(ProgramError, match="closed"):
        infeed.read()


def test_a_reason_for_closing_reaches_the_program_after_the_rest(device):
    feed = Infeed("s32[]", device)
    feed.put(1)
    feed._close(0, "the loader broke")
    assert feed.read() == (1,)
    with pytest.raises(ProgramError, match="the loader broke"):
        feed.read()


def test_messages_come_in_order_until_the_feed_is_drained(device):
    feed = Outfeed()
    feed.add(7, device)
    values = [(sample("s4", (7,), n), sample("f32", (0,)), sample("c64", (n, 2))) for n in range(4)]
    for value in values:
        feed.write(*value, device_id=7)
    feed.close()
    messages = list(feed)
    assert [(message.device, message.sequence) for message in messages] == [
        (7, n) for n in range(4)
    ]
    assert_same(tuple(message.value for message in messages), tuple(values))
    with pytest.raises(ferry.Closed, match="outfeed 'x' is closed"):
        feed.get()


@pytest.mark.parametrize("shape", ["s32[3,2]{0,1}", "s32[<=6,2]{0,1}", "s32[<=6,<=4]"])
def test_a_message_shows_no_layout_or_padding(device, shape):
    feed = Outfeed(device)
    values = sample("s32", (3, 3, 2))
    for value in values:
        feed.write(device.put(value, shape))
    assert_same(feed.get().value, values[0])
    assert_same(feed.get_batch(9).value, values[1:])


def test_a_batch_ends_where_the_shapes_or_tags_change(device):
    feed = Outfeed(device)
    for value, tag in [(0, 0), (1, 0), (2, 0), (3, 1), ([4], 1), ([5], 1)]:
        feed.write(value, tag=tag)
    batches = [feed.get_batch(limit) for limit in (2, 9, 9, 2**62)]
    assert [batch.value.tolist() for batch in batches] == [[0, 1], [2], [3], [[4], [5]]]
    assert (batches[3].device.tolist(), batches[3].sequence.tolist()) == ([0, 0], [4, 5])
    with pytest.raises(ferry.InvalidArgument, match="max_items is 0"):
        feed.get_batch(0)


def test_each_tag_is_resolved_once(device):
    asked = []

    def resolve(tag):
        asked.append(tag)
        return [tuple, list, lambda leaves: {"x": leaves[0]}][tag]

    feed = Outfeed(device, resolve)
    for tag in (0, 1, 2, 0, 1, 2):
        feed.write(5, tag=tag)
    assert [feed.get().value for _ in range(6)] == [(5,), [5], {"x": 5}] * 2
    assert asked == [0, 1, 2]


@pytest.mark.parametrize("size", [4, 1 << 18])
def test_kept_messages_stay_valid_and_never_starve_the_feed(device, size):
    feed = Outfeed(device, capacity=4, capacity_bytes=1 << 20)
    feed._reserve(f"(u8[{size}])")
    kept = []
    for number in range(40):
        feed.write(np.full(size, number, np.uint8))
        kept.append(feed.get().value)
    assert feed.stats().slow_items == 0
    del feed
    device.trim()
    assert all(value.flags.writeable for value in kept)
    assert [np.unique(value).tolist() for value in kept] == [[number] for number in range(40)]


def test_a_full_outfeed_drops_or_fails_as_asked(device):
    dropping, failing = (Outfeed(device, capacity=2, when_full=w) for w in ("drop_oldest", "error"))
    for number in range(5):
        dropping.write(number)
    assert (dropping.stats().dropped, dropping.get_batch(9).sequence.tolist()) == (3, [3, 4])
    failing.write(0)
    failing.write(1)
    with pytest.raises(ProgramError, match="full"):
        failing.write(2)


def test_an_impossible_size_spoils_one_message(device):
    feed = Outfeed(device)
    for size in (77, 1):
        feed.write(device.put(np.array([5, 6, size], np.int32)).view("s32[<=2]"))
    with pytest.raises(ferry.Error, match="77"):
        feed.get()
    assert feed.get().value.tolist() == [5]


@pytest.mark.parametrize("length", [1, 1000])
def test_each_leaf_of_a_message_is_aligned_and_outlives_the_others(device, length):
    feed = Outfeed(device)
    leaves = sample("u8", (3,)), sample("c128", (length,)), sample("s16", (2, 3))
    for _ in leaves:
        feed.write(*leaves[:2], device.put(leaves[2], "s16[2,3]{0,1}"))
    kept = tuple(feed.get().value[index] for index in range(3))
    assert all(leaf.flags.aligned and leaf.flags.writeable for leaf in kept)
    assert_same(kept, leaves)


def test_readers_and_writers_on_many_threads_lose_nothing(device):
    feed = Outfeed(device, capacity=4)

    def write(start):
        for number in range(start, 600, 3):
            feed.write(number)

    readers = [in_thread(lambda: [int(message.value) for message in feed]) for _ in range(3)]
    for writer in [in_thread(write, start) for start in range(3)]:
        writer.result(WAIT_LIMIT)
    feed.close()
    assert sorted(n for reader in readers for n in reader.result(WAIT_LIMIT)) == list(range(600))


def test_a_name_is_free_once_its_feed_is_closed_or_collected(device):
    first = Outfeed(device, name="taken")
    with pytest.raises(ferry.Error, match="taken"):
        Outfeed(device, name="taken")
    first.close()
    second = Outfeed(device, name="taken")
    second.cycle = second
    alive = weakref.ref(second)
    del second
    gc.collect()
    assert alive() is None
    assert not Outfeed(device, name="taken").closed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "é" * 128}, "256 bytes, but the limit is 255"),
        ({"name": "a\0b"}, "null character"),
        ({"name": 3}, "must be a str"),
        ({"capacity": 0}, "capacity is 0"),
        ({"capacity_bytes": -1}, "capacity_bytes is -1"),
        ({"timeout": -1}, "timeout is -1"),
        ({"when_full": "drop"}, "'block', 'drop_oldest' or 'error'"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ferry.InvalidArgument, match=f"^outfeed 'x': .*{message}"):
        Outfeed(**options)


def test_a_feed_is_initialised_exactly_once():
    infeed, outfeed = _core.Infeed.__new__(_core.Infeed), _core.Outfeed.__new__(_core.Outfeed)
    for call in (lambda: infeed.put(1), outfeed.get, lambda: outfeed._add_queue(0, ferry.Device())):
        with pytest.raises(ferry.Error, match="__init__ has not been called"):
            call()
    with pytest.raises(ferry.Error, match="already initialised"):
        Outfeed().__init__()


def test_a_message_prints_and_pickles():
    message = pickle.loads(pickle.dumps(ferry.Message({"x": 1}, 2, 3)))
    assert repr(message) == "Message(value={'x': 1}, device=2, sequence=3)"
