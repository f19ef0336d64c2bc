"""What `device_get` asks of the driver, beside JAX's own function."""

import contextlib

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from support import standin
from support.values import assert_same, sample
from support.waiting import WAIT_LIMIT, in_thread, wait_until

CHUNK_BYTES = 4 << 20
MATRIX = sample("f32", (64, 1024))


@pytest.fixture(autouse=True)
def _no_misuse():
    yield
    assert standin.take_violations() == []


def put(value, *spec):
    sharding = NamedSharding(Mesh(jax.devices(), ("x",)), P(*spec))
    return jax.block_until_ready(jax.device_put(value, sharding))


def downloads_of(get, tree):
    """The result, and the size of each copy to the host that ferry or XLA queued for it."""
    standin.controls().clear_counters()
    return get(tree), [copy.bytes for copy in standin.copies_queued(standin.DEVICE_TO_HOST)]


def count(counter):
    return sum(getattr(tally.counters, counter) for tally in standin.tallies())


def test_every_byte_crosses_once_in_chunks_of_pinned_memory():
    values = (sample("u8", (5 * CHUNK_BYTES,)), MATRIX, MATRIX, MATRIX[0, 0, ...])
    tree = (put(values[0]), put(MATRIX, "x"), put(MATRIX, None, "x"), put(values[3]))
    result, copies = downloads_of(fj.device_get, tree)
    assert_same(result, values)
    assert count("copies") == len(copies)  # So none is XLA's.
    assert count("pageable_copies") == 0
    assert sum(copies) == sum(value.nbytes for value in values)
    assert max(copies) <= CHUNK_BYTES
    assert max(downloads_of(jax.device_get, tree)[1]) == values[0].nbytes


def test_small_leaves_take_one_submission_and_one_wait_on_each_device():
    tree = [put(row, "x") for row in MATRIX]
    fj.device_get(tree)
    result, _ = downloads_of(fj.device_get, tree)
    assert_same(np.stack(result), MATRIX)
    assert count("copy_submissions") == count("host_waits") == jax.device_count()


@pytest.mark.parametrize("spec", [(), ("x",), (None, "x")], ids=str)
@pytest.mark.parametrize("sizes", [(0, 1024), (19, 1024), (19, 300)], ids=str)
def test_a_bounded_sends_only_its_live_bytes_and_its_sizes(spec, sizes):
    value = fj.Bounded(put(MATRIX, *spec), put(np.int32(sizes)))
    live = MATRIX[: sizes[0], : sizes[1]]
    result, copies = downloads_of(fj.device_get, value)
    assert_same(result, live)
    assert sum(copies) == live.nbytes + value.sizes.nbytes
    assert count("pageable_copies") == 0
    assert sum(downloads_of(jax.device_get, value)[1]) == MATRIX.nbytes + value.sizes.nbytes


@contextlib.contextmanager
def held_up(stream):
    standin.controls().stall(stream)
    try:
        yield
    finally:
        standin.controls().resume(stream)


def test_a_ready_array_does_not_queue_behind_later_compute():
    streams = []

    def note_stream(context, *_):
        streams.append(context.stream)

    step = jax.jit(lambda x: x + 1)
    array = step(jax.device_put(np.zeros_like(MATRIX)))
    jax.block_until_ready(
        [step(array), jax.jit(lambda x: fj.device_call(note_stream, x, x))(array)]
    )
    fj.device_get(array)  # The pool grows now, since that can wait for the whole device.
    with held_up(streams[0]):
        later = in_thread(step, array).result(WAIT_LIMIT)
        assert_same(in_thread(fj.device_get, array).result(WAIT_LIMIT), np.ones_like(MATRIX))
        assert not later.is_ready()
        unready = in_thread(fj.device_get, later)
    assert_same(unready.result(WAIT_LIMIT), np.full_like(MATRIX, 2))


@contextlib.contextmanager
def downloading(array):
    """Gives the future of a download, whose copies are all queued and held up."""
    standin.controls().clear_counters()
    fj.device_get(array)
    streams = {copy.stream for copy in standin.copies_queued(standin.DEVICE_TO_HOST)}
    with contextlib.ExitStack() as stalls:
        for stream in streams:
            stalls.enter_context(held_up(stream))
        standin.controls().clear_counters()
        result = in_thread(fj.device_get, array)
        wait_until(lambda: count("copy_submissions") == len(streams))
        yield result


def test_shards_that_are_deleted_under_their_download_keep_their_memory():
    array = put(MATRIX, "x")
    with downloading(array) as result:
        for shard in array.addressable_shards:
            shard.data.delete()
        put(np.zeros_like(MATRIX), "x")
    assert_same(result.result(WAIT_LIMIT), MATRIX)


@pytest.mark.parametrize("spec", [("x",), ()], ids=["held on all devices", "held on one"])
def test_donating_an_array_under_its_download_is_refused_and_loses_nothing(spec):
    ones = np.ones((4, 8), np.float32)
    array, rows = put(ones, *spec), put(ones, "x")
    program = jax.jit(lambda x, y: x * y.sum(), donate_argnums=0, out_shardings=array.sharding)
    step = lambda x: program(x, rows)  # noqa: E731
    step(put(ones, *spec)).block_until_ready()
    refusal = (ValueError, jax.errors.JaxRuntimeError)
    with downloading(array) as result, pytest.raises(refusal, match="external reference"):
        step(array)
    assert_same(result.result(WAIT_LIMIT), ones)
    # JAX 0.12.2 can raise the refusal before each of the other devices has given its shard back.
    wait_until(lambda: not array.is_deleted())
    assert_same(fj.device_get(step(array)), ones * 32)


def test_a_failure_of_the_driver_is_raised_and_the_next_call_works():
    array = put(MATRIX, "x")
    fj.device_get(array)
    downloads_of(fj.device_get, array)
    failures = 0
    for call in range(1, count("calls") + 1):
        standin.controls().fail_call(call, 0)
        try:
            assert_same(fj.device_get(array), MATRIX)
        except ferry.Error:
            failures += 1
        finally:
            standin.controls().fail_call(0, 0)
    assert failures >= jax.device_count()
    assert_same(fj.device_get(array), MATRIX)
