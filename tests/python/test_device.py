import gc
import os

import numpy as np
import pytest

import ferry
from support.values import assert_same


def test_the_default_is_the_first_gpu_or_else_the_host(device):
    gpus = []
    for platform in ("cuda", "rocm"):
        try:
            gpus.append(ferry.Device(platform))
        except ferry.Error as error:
            unavailable = error
        else:
            continue
        assert unavailable.code == 14
        assert "driver" in str(unavailable).lower() or "device" in str(unavailable).lower()
    assert device == (gpus[0] if gpus else ferry.Device("host"))
    if standin := os.environ.get("FERRY_STANDIN"):
        assert device.platform == ("cuda" if standin.startswith("cuda") else "rocm")


def test_a_device_describes_itself(device):
    assert device.ordinal == 0
    assert device.name
    assert eval(repr(device)) == device
    assert {device: 1}[ferry.Device(device.platform, 0)] == 1
    assert device != device.platform


@pytest.mark.parametrize(
    "option", [{"pinned_limit": 1 << 30}, {"subbyte_order": "lsb"}, {"strict_pinning": False}]
)
def test_an_option_gives_it_a_manager_of_its_own(device, option):
    before = device.pinned_stats()
    own = ferry.Device(device.platform, **option)
    array = own.pinned_empty(1 << 16, np.uint8)
    assert own != device
    assert own.pinned_stats().in_use_bytes >= array.nbytes
    assert device.pinned_stats().acquisitions == before.acquisitions


def test_siblings_share_a_manager():
    first = ferry.Device("host", host_device_count=3)
    last = first.sibling(2)
    assert (last.ordinal, last.sibling(0)) == (2, first)
    array = first.pinned_empty(1 << 16, np.uint8)
    assert last.pinned_stats().in_use_bytes >= array.nbytes
    assert last.put(1).device == last
    with pytest.raises(ferry.Error, match="3"):
        first.sibling(3)


def test_what_a_device_made_outlives_it(new_device):
    device = new_device()
    value = np.arange(100_000)
    buffer, pinned = device.put(value), device.pinned_empty(value.shape, value.dtype)
    view = device.put(value).view(buffer.shape)
    del device
    gc.collect()
    new_device().trim()
    assert_same(buffer.get(pinned), value)
    del buffer
    new_device().trim()
    assert_same(view.get(), value)
    del view
    new_device().trim()
    assert_same(pinned, value)


def test_dropped_managers_are_destroyed(new_device):
    def threads_after_using_one():
        new_device().put(np.zeros(1 << 20, np.uint8), lend=True).get()
        return len(os.listdir("/proc/self/task"))

    first = threads_after_using_one()
    # A thread that has been joined can stay in the list a moment longer.
    assert min([threads_after_using_one() for _ in range(20)][10:]) <= first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"platform": "gpu"}, "platform is 'gpu', but must be 'host', 'cuda' or 'rocm'"),
        ({"platform": 0}, "platform is 0"),
        ({"ordinal": -1}, "ordinal is -1, but must be at least 0"),
        ({"ordinal": 2**40}, "ordinal is .* at most"),
        ({"ordinal": "0"}, "ordinal"),
        ({"platform": "host", "ordinal": 1}, "1"),
        ({"pinned_limit": 0}, "pinned_limit is 0"),
        ({"pinned_limit": 1e9}, "pinned_limit"),
        ({"subbyte_order": "big"}, "must be 'lsb' or 'msb'"),
        ({"platform": "host", "host_device_count": 2**40}, "1099511627776"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ferry.Error, match=message):
        ferry.Device(**arguments)
