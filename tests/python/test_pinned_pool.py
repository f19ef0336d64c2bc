import random

import ml_dtypes
import numpy as np
import pytest

import ferry
from support.values import assert_same, sample

MIB = 1 << 20


def test_an_array_lives_in_the_pool_for_as_long_as_any_view_of_it(new_device):
    device = new_device(pinned_limit=64 * MIB)
    idle = device.pinned_stats().in_use_bytes
    array = device.pinned_empty((1000, 300), ml_dtypes.bfloat16)
    assert (array.shape, array.dtype) == ((1000, 300), ml_dtypes.bfloat16)
    assert array.flags.carray
    assert array.ctypes.data % 64 == 0
    row = array[3]
    del array
    stats = device.pinned_stats()
    assert (stats.limit_bytes, stats.fallbacks) == (64 * MIB, 0)
    assert stats.reserved_bytes >= stats.in_use_bytes >= idle + 600_000
    del row
    assert device.pinned_stats().in_use_bytes == idle


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(5, "u1"), (np.int64(5), float), ((), ">i4"), ([0, 3], "c8"), (np.array([2, 3]), "u1,f4")],
)
def test_the_arguments_are_those_of_numpys_empty(device, shape, dtype):
    array, expected = device.pinned_empty(shape=shape, dtype=dtype), np.empty(shape, dtype)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)


def test_transfers_to_and_from_pinned_arrays_take_no_staging(new_device):
    device = new_device(pinned_limit=64 * MIB)
    source, target = (device.pinned_empty(4 * MIB, np.uint8) for _ in range(2))
    source[:] = sample("u8", source.shape)
    before = device.pinned_stats().peak_in_use_bytes
    assert_same(device.put(source).get(target), source)
    assert device.pinned_stats().peak_in_use_bytes < before + MIB


def test_a_lent_block_is_not_reused_before_its_copy_ends(new_device):
    device = new_device()
    buffers = []
    for number in range(8):
        array = device.pinned_empty(MIB, np.uint8)
        array[:] = number
        buffers.append(device.put(array, lend=True))
        del array
    assert [set(np.unique(buffer.get())) for buffer in buffers] == [{n} for n in range(8)]


def test_waste_is_at_most_an_eighth(new_device):
    device = new_device(pinned_limit=256 * MIB)
    idle = device.pinned_stats().in_use_bytes
    for power in range(12, 27):
        array = device.pinned_empty((1 << power) + 1, np.uint8)
        assert array.size <= device.pinned_stats().in_use_bytes - idle <= array.size * 1.125
        del array


def test_the_pool_keeps_to_its_limit_and_trim_empties_it(new_device):
    device = new_device(pinned_limit=32 * MIB)
    device.trim()
    idle = device.pinned_stats()
    chance, held = random.Random(0), [None] * 16
    for _ in range(10_000):
        held[chance.randrange(16)] = device.pinned_empty(int(2 ** chance.uniform(0, 22)), np.uint8)
    assert 0 < device.pinned_stats().peak_reserved_bytes <= 32 * MIB
    del held
    device.trim()
    assert device.pinned_stats().reserved_bytes == idle.reserved_bytes


def test_a_block_is_never_smaller_than_the_request(new_device):
    device = new_device(pinned_limit=64 * MIB)
    device.pinned_empty(15 * MIB, np.uint8)
    larger, neighbour = device.pinned_empty(20 * MIB, np.uint8), device.pinned_empty(MIB, np.uint8)
    neighbour[:] = 1
    larger[:] = 2
    assert (neighbour == 1).all()


def test_small_transfers_pin_nothing_after_the_first(new_device):
    device = new_device()
    value = np.arange(100)
    device.put(value).get()
    before = device.pinned_stats().driver_allocations
    for _ in range(1000):
        device.put(value).get()
    assert device.pinned_stats().driver_allocations == before


def test_past_the_limit_memory_is_unpinned_and_counted_with_one_warning(new_device, caplog):
    device = new_device(pinned_limit=4 * MIB)
    arrays = [device.pinned_empty(8 * MIB, np.uint8) for _ in range(3)]
    assert device.pinned_stats().fallbacks == 3
    arrays[0][:] = sample("u8", (8 * MIB,))
    assert_same(device.put(arrays[0]).get(arrays[1]), arrays[0])
    # The host has nothing to pin, and so loses nothing.
    warnings = [] if device.platform == "host" else [("ferry", "WARNING")]
    assert [(record.name, record.levelname) for record in caplog.records] == warnings


def test_strict_pinning_fails_instead(new_device):
    device = new_device(pinned_limit=4 * MIB, strict_pinning=True)
    with pytest.raises(ferry.Error, match=f"^pinned_empty: .*{4 * MIB}") as caught:
        device.pinned_empty(8 * MIB, np.uint8)
    assert caught.value.code == 8
    assert device.pinned_empty(1024, np.uint8).size == 1024


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        (-1, "u1", "shape is -1"),
        ((2, -1), "u1", "an entry is -1"),
        (1.5, "u1", "shape"),
        ((1,) * 65, "u1", "limit on rank"),
        ((2**40, 2**40), "u1", r"2\^63"),
        (2**60, "u1", str(2**60)),
        (1, object, "not plain bytes"),
        (1, "u1,O", "not plain bytes"),
        (1, str, "not plain bytes"),
        (1, "nonsense", "nonsense"),
    ],
)
def test_mistakes_are_named(new_device, shape, dtype, message):
    with pytest.raises(ferry.Error, match=f"^pinned_empty: .*{message}"):
        new_device().pinned_empty(shape, dtype)
