"""Memory that another library was given outlasts the work that it has queued on it.

On the stand-ins' late schedule that work runs only once somebody waits for it.
"""

import ctypes

import numpy as np
import pytest

from support import dlpack, standin

# Only a stand-in can play the consumer, and test_standins.py runs this file on those.
__test__ = bool(standin.NAME)

BYTES = 4096

_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
USED = b"used_dltensor_versioned"


class Consumer:
    """Queues a copy of each batch to its own memory, and lets go of the batch at once."""

    def __init__(self, steps):
        self.controls = standin.controls()
        self.stream = self.controls.stream_create(0)
        self.results = self.controls.device_allocate(0, steps * BYTES)
        self.steps = 0

    def read(self, address):
        standin.launch_copy(self.stream, self.results + self.steps * BYTES, address, BYTES)
        self.steps += 1

    def step(self, buffer, **options):
        tensor = dlpack.export(buffer, **options)
        _rename(tensor.capsule, USED)
        self.read(tensor.data)
        tensor.deleter(ctypes.addressof(tensor))

    def finish(self):
        """The first byte of each batch, as its kernel saw it."""
        self.controls.stream_destroy(self.stream)
        seen = np.empty((self.steps, BYTES), np.uint8)
        self.controls.peek(seen.ctypes.data, self.results, seen.nbytes)
        self.controls.release(self.results)
        return seen[:, 0].tolist()


@pytest.mark.parametrize(
    "step",
    [
        lambda consumer, buffer: consumer.step(buffer, stream=consumer.stream),
        lambda consumer, buffer: consumer.step(buffer, stream=-1),
        lambda consumer, buffer: consumer.step(buffer.view("s32[1024]").view("u8[4096]")),
        lambda consumer, buffer: consumer.step(buffer, copy=True),
    ],
    ids=["named stream", "unnamed stream", "view", "copy"],
)
def test_a_loop_never_computes_on_the_next_batch(new_device, step):
    device = new_device()
    consumer = Consumer(20)
    for number in range(20):
        step(consumer, device.put(np.full(BYTES, number, np.uint8)))
    assert consumer.finish() == list(range(20))


def test_a_capsule_that_nobody_took_holds_nothing(new_device):
    device = new_device()
    addresses = {dlpack.export(device.put(np.zeros(BYTES, np.uint8))).data for _ in range(5)}
    assert len(addresses) == 1


@pytest.mark.parametrize("exported", [False, True])
def test_a_pinned_array_is_held_only_on_request(new_device, exported):
    device = new_device()
    addresses = {
        device.pinned_empty(BYTES, np.uint8, exported=exported).ctypes.data for _ in range(5)
    }
    assert len(addresses) == (5 if exported else 1)
    assert device.pinned_stats().in_use_bytes == 0
    device.trim()
    assert device.pinned_stats().reserved_bytes == 0
