"""How `device_put` and `prefetch` use the link, the streams and the devices' memory."""

import contextlib
import gc

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry.jax._transfers import blanks
from support import standin
from support.waiting import WAIT_LIMIT, in_thread, wait_until

LARGE = np.arange(1 << 18, dtype=np.float32).reshape(256, -1)
SMALL = np.arange(64, dtype=np.int32)


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    """Earlier tests' shapes would count against the compilations that these may have."""
    monkeypatch.setattr(blanks, "_stock", blanks._Stock())


@pytest.fixture(params=["device_put", "prefetch"])
def put(request):
    def through_prefetch(tree, target=None):
        with fj.prefetch([tree], target) as items:
            return next(items)

    standin.controls().clear_counters()
    yield fj.device_put if request.param == "device_put" else through_prefetch
    assert standin.take_violations() == []


def over_all(*spec):
    return NamedSharding(Mesh(jax.devices(), ("x",)), P(*spec))


def bytes_up():
    return standin.bytes_over_the_link()[0]


def pageable_copies():
    return sum(tally.counters.pageable_copies for tally in standin.tallies())


def test_no_copy_is_pageable(put):
    tree = SMALL, LARGE, LARGE.T, LARGE.astype(np.float64)
    sent = put(tree, over_all("x"))
    assert bytes_up() == SMALL.nbytes + 3 * LARGE.nbytes
    assert pageable_copies() == 0
    for array, source in zip(sent, tree, strict=True):
        np.testing.assert_array_equal(array, source)

    ferry.Device("cuda", pinned_limit=1).put(LARGE)  # The stand-in does not count XLA's copies.
    assert pageable_copies() > 0


@contextlib.contextmanager
def busy_compute_stream():
    streams = []
    fj.device_call(
        lambda context, *_: streams.append(context.stream), SMALL, SMALL
    ).block_until_ready()
    standin.controls().stall(streams[0])
    try:
        yield
    finally:
        standin.controls().resume(streams[0])


@pytest.mark.parametrize("source", [SMALL, LARGE], ids=["small", "large"])
def test_an_upload_does_not_queue_behind_compute(put, source):
    def upload(put, value):
        return put(value).block_until_ready()

    upload(put, source)
    with busy_compute_stream():
        ours = [in_thread(upload, put, source + n).result(WAIT_LIMIT) for n in range(2)]
        for n, array in enumerate(ours):
            arrived = np.empty_like(source)
            address = array.unsafe_buffer_pointer()
            standin.controls().peek(arrived.ctypes.data, address, arrived.nbytes)
            np.testing.assert_array_equal(arrived, source + n)
        theirs = in_thread(upload, jax.device_put, source)
        with pytest.raises(TimeoutError):
            theirs.result(0.2)
    theirs.result(WAIT_LIMIT)


def test_nor_behind_a_launch_on_all_devices_that_waits_on_the_host(put):
    with fj.Infeed(SMALL, sharding=over_all("x"), timeout=None) as infeed:
        result = in_thread(lambda: np.asarray(jax.jit(infeed.read)()))
        wait_until(lambda: infeed.stats().program_waits)
        try:
            sent = in_thread(put, SMALL, over_all("x")).result(WAIT_LIMIT)
        finally:
            infeed.put(SMALL)
        np.testing.assert_array_equal(result.result(WAIT_LIMIT), sent)


def test_it_writes_no_memory_that_a_queued_kernel_has_yet_to_read(put):
    double, source = jax.jit(lambda x: 2 * x), put(SMALL)
    double(source).block_until_ready()
    fj.trim()
    with busy_compute_stream():
        result = in_thread(double, source).result(WAIT_LIMIT)
        source.delete()
        sent = in_thread(put, -SMALL)
        with pytest.raises(TimeoutError):
            sent.result(0.2)
    np.testing.assert_array_equal(sent.result(WAIT_LIMIT), -SMALL)
    np.testing.assert_array_equal(result, 2 * SMALL)


@pytest.mark.parametrize(("sizes", "spec"), [((5, 64), ()), ((5, 7), ()), ((20, 7), ("x",))])
def test_a_bounded_sends_only_its_live_bytes(put, sizes, spec):
    data, devices = LARGE[:64, :64], len(jax.devices())
    sent = put(fj.Bounded(data, sizes), over_all(*spec))
    live = data[: sizes[0], : sizes[1]]
    # Each device also gets the whole's sizes, and those of its own part.
    assert bytes_up() == live.nbytes * (1 if spec else devices) + 2 * 8 * devices
    np.testing.assert_array_equal(sent.data, np.pad(live, [(0, 64 - size) for size in sizes]))

    standin.controls().clear_counters()
    put(data, over_all(*spec))
    assert bytes_up() == data.nbytes * (1 if spec else devices)


def test_a_replicated_leaf_is_staged_once(put):
    sent = put(LARGE, over_all())
    copies = standin.copies_queued(standin.HOST_TO_DEVICE)
    assert len(copies) == len(jax.devices())
    assert {(copy.source, copy.bytes) for copy in copies} == {(copies[0].source, LARGE.nbytes)}
    for shard in sent.addressable_shards:
        np.testing.assert_array_equal(shard.data, LARGE)


def test_a_checkpoint_takes_no_more_memory_than_its_own():
    def in_use():
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    tree = [np.full(3 << 20, n, np.float32) for n in range(2)]
    fj.device_put(SMALL)
    fj.trim()
    before = in_use()
    standin.controls().clear_counters()
    sent = fj.device_put(tree)
    # One of ferry's threads may hold the shards for a moment longer.
    wait_until(lambda: in_use() - before == sum(array.nbytes for array in tree))
    assert sum(tally.counters.device_allocations for tally in standin.tallies()) == 0

    del sent
    fj.device_put(tree)  # One that comes again is a batch.
    assert in_use() > before
    fj.trim()
    wait_until(lambda: in_use() == before)


def test_a_device_that_is_nearly_full_is_asked_for_nothing_ahead(monkeypatch):
    stats = {**jax.devices()[0].memory_stats()}
    stats["bytes_in_use"] = stats["bytes_limit"] - 2 * LARGE.nbytes
    with monkeypatch.context() as patch:
        patch.setattr(jax.Device, "memory_stats", lambda _: stats)
        fj.device_put(LARGE)
    (maker,) = blanks._stock._makers.values()
    assert not maker.spares
    fj.device_put(LARGE)
    assert maker.spares


def test_an_array_that_xla_had_no_memory_for_earlier_fails_no_upload():
    class Refused:
        """XLA takes ten seconds to make a real one."""

        is_deleted = bool

        def block_until_ready(self):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    fj.device_put(SMALL)
    (maker,) = blanks._stock._makers.values()
    maker.spares[0] = [[Refused()]]
    np.testing.assert_array_equal(fj.device_put(SMALL + 1), SMALL + 1)


def test_arrays_that_were_asked_for_ahead_may_be_deleted():
    earlier = jax.live_arrays()
    fj.device_put(SMALL)
    spares = [array for array in jax.live_arrays() if not any(array is each for each in earlier)]
    assert spares
    for array in spares:
        array.delete()
    np.testing.assert_array_equal(fj.device_put(SMALL), SMALL)
