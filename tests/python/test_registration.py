"""Device.pin, which pins memory that the caller has."""

import gc
import mmap
import weakref
from multiprocessing import shared_memory

import ml_dtypes
import numpy as np
import pytest

import ferry
from support.values import assert_same
from support.waiting import run_script

BYTES = 1 << 17


def registered(device):
    return device.pinned_stats().registered_bytes


def test_a_loaders_shared_memory_is_copied_without_staging(new_device):
    device = new_device()
    shared = shared_memory.SharedMemory(create=True, size=BYTES)
    try:
        with device.pin(shared.buf) as registration:
            assert (registration.nbytes, registered(device)) == (BYTES, BYTES)
            first, second = np.frombuffer(shared.buf, np.int32).reshape(2, -1)
            first[:] = np.arange(first.size)
            device.put(first, lend=True).get(out=second)
            assert_same(second, np.arange(first.size, dtype=np.int32))
            assert device.pinned_stats().acquisitions == 0
            del first, second
        assert (registration.closed, registered(device)) == (True, 0)
        registration.close()
        shared.close()
    finally:
        shared.unlink()


class Tensor:
    """Offers DLPack alone."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize(
    ("make", "nbytes"),
    [
        (lambda: np.zeros((3, 5), ml_dtypes.bfloat16).T, 30),
        (lambda: np.zeros(100, np.uint8)[90:9:-10], 81),
        (lambda: np.zeros((0, 5)), 0),
        (lambda: bytearray(77), 77),
        (lambda: mmap.mmap(-1, 5000), 5000),
        (lambda: Tensor(np.zeros(9, np.float32)), 36),
    ],
)
def test_the_range_runs_from_the_lowest_element_to_the_highest(new_device, make, nbytes):
    device = new_device()
    with device.pin(make()) as registration:
        assert registration.nbytes == registered(device) == nbytes


def test_a_reversed_view_pins_its_own_memory(new_device):
    device = new_device()
    array = np.zeros(BYTES, np.uint8)
    with device.pin(array[::-1]), device.pin(array):
        assert registered(device) == BYTES


@pytest.mark.parametrize("value", [[1, 2], 3, None, "text"])
def test_what_has_no_memory_of_its_own_is_refused(device, value):
    with pytest.raises(ferry.InvalidArgument, match=r"pin: .* no plain memory"):
        device.pin(value)


def test_an_array_of_objects_is_refused(device):
    with pytest.raises(ferry.InvalidArgument, match=r"pin: .* dtype object .* astype"):
        device.pin(np.array([None]))


def test_a_closed_mapping_is_refused_as_such(device):
    mapping = mmap.mmap(-1, BYTES)
    mapping.close()
    with pytest.raises(ferry.InvalidArgument, match=r"pin: mmap closed"):
        device.pin(mapping)


def test_a_closed_registration_cannot_be_entered(device):
    with device.pin(bytearray(BYTES)) as registration:
        pass
    with pytest.raises(ferry.Closed, match="call pin again"), registration:
        pass


def test_an_overlap_is_refused(device):
    array = np.zeros(BYTES, np.uint8)
    with device.pin(array[:100]), pytest.raises(ferry.Error, match="overlap"):
        device.pin(array)


def test_a_mapping_cannot_be_closed_while_it_is_pinned(device):
    mapping = mmap.mmap(-1, BYTES)
    with device.pin(mapping), pytest.raises(BufferError):
        mapping.close()
    mapping.close()


@pytest.mark.parametrize(
    "later", [lambda d: d.trim(), lambda d: d.pin(b""), lambda d: ferry.Device(d.platform)]
)
def test_dropping_it_leaves_the_unpinning_to_a_later_call(new_device, later):
    device = new_device()
    array = np.zeros(BYTES, np.uint8)
    alive = weakref.ref(array)
    device.pin(array)
    del array
    gc.collect()
    assert alive() is not None
    assert registered(device) == BYTES
    later(device)
    assert alive() is None
    assert registered(device) == 0


def test_the_statistics_unpack_as_before(device):
    assert len(device.pinned_stats()) == 9


def test_only_a_gpu_has_a_pci_address(device):
    assert (device.pci_address is None) == (device.platform == "host")
    assert device.numa_node is None or device.numa_node >= 0


def test_the_host_needs_no_leave_to_lock_memory():
    output = run_script("""
        import os, resource

        device = ferry.Device("host")
        array = np.ones(1 << 20, np.uint8)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        if os.getuid() == 0:
            os.setuid(65534)  # The limit does not bind root.
        with device.pin(array) as registration:
            print(registration.nbytes)
    """)
    assert output.split() == [str(1 << 20)]
