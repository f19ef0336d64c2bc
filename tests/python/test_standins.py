"""The device tests again, on each stand-in GPU driver, and what only a stand-in can provoke."""

import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import ferry
from support import dlpack, standin
from support.feeds import Infeed, Outfeed
from support.values import assert_same
from support.waiting import TESTS, WAIT_LIMIT, in_thread, run_script

BUILD = pathlib.Path(ferry.__file__).parents[2]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("personality", "library", "schedule"),
    [("cuda-13.0", "cuda", "late"), ("hip-6.3", "hip-6.3", "random")],
)
def test_on_a_standin(personality, library, schedule):
    folder = BUILD / "standin" / library
    if not folder.is_dir():
        pytest.skip(f"ferry was not imported from a build with the {library} stand-in")
    if not any(folder.glob("*.so")) and os.environ.get("CI") != "true":
        pytest.skip(f"the target standin_{library} has not been built")
    path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    environment = os.environ | {
        "FERRY_STANDIN": personality,
        "FERRY_STANDIN_SCHEDULE": schedule,
        "LD_LIBRARY_PATH": os.pathsep.join(path),
    }
    options = ["-q", "-m", "on_device", "-p", "no:cacheprovider", "--ignore", TESTS / "jax"]
    # A stand-in fails the process at exit if it has seen any misuse.
    assert subprocess.call([sys.executable, "-m", "pytest", *options, TESTS], env=environment) == 0


@pytest.fixture
def controls(device):
    return standin.controls()


def only_on_a_standin(test):
    """Elsewhere the test is not collected, since test_on_a_standin runs it."""
    test.__test__ = standin.controls() is not None
    return test


needs_two_devices = pytest.mark.skipif(
    os.environ.get("FERRY_STANDIN_DEVICES") == "1", reason="the stand-in has one device"
)


class Busy(dlpack.Producer):
    """A GPU tensor that is still being computed."""

    def __init__(self, device, controls):
        device.put(0).get()  # Growing the pinned pool would wait for the whole device.
        self.controls = controls
        self.memory = controls.device_allocate(0, 4)
        super().__init__(self.memory, (4,), device_type=dlpack.DEVICE_TYPES[device.platform])

    def __dlpack__(self, *, stream=None, max_version=None):
        self.controls.stall(stream)
        return super().__dlpack__(stream=stream)

    def finish(self):
        self.controls.poke(self.memory, b"done", 4)
        self.controls.resume(self.streams[0])


@only_on_a_standin
def test_an_import_returns_at_once_and_reading_waits_for_the_producer(device, controls):
    producer = Busy(device, controls)
    buffer = ferry.from_dlpack(producer)
    reader = in_thread(buffer.get)
    with pytest.raises(TimeoutError):
        reader.result(0.1)
    producer.finish()
    assert reader.result(WAIT_LIMIT).tobytes() == b"done"


@only_on_a_standin
def test_ctrl_c_and_exit_do_not_wait_for_a_busy_gpu(device):
    output = run_script("""
        from support import standin
        from test_standins import Busy

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        producer = Busy(ferry.Device(), standin.controls())
        buffer = ferry.from_dlpack(producer)
        for wait in (buffer.get, buffer.read_shape, buffer.__dlpack__):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert output.split() == ["interrupted"] * 3


@only_on_a_standin
@pytest.mark.parametrize("call", ["put", "pinned_empty", "trim"])
def test_a_driver_call_that_waits_for_the_device_releases_the_gil(new_device, controls, call):
    device = new_device()
    value = np.ones(32 << 20, np.uint8)
    device.put(value[:1000])
    arguments = {"put": [value], "pinned_empty": [value.shape, value.dtype], "trim": []}[call]
    stream = controls.stream_create(0)
    controls.stall(stream)
    waiter = in_thread(getattr(device, call), *arguments)
    controls.await_blocked(1)
    controls.resume(stream)
    waiter.result(WAIT_LIMIT)
    controls.stream_destroy(stream)


@only_on_a_standin
def test_dropping_objects_never_waits_for_the_device(device, new_device, controls):
    own = new_device()
    objects = [own, own.put(np.ones(1 << 20)), own.pinned_empty(1 << 20, np.uint8)]
    objects += [Infeed("u8[100000]", device), Outfeed(device)]
    objects[-1].write(np.ones(100_000))
    del own
    stream = controls.stream_create(0)
    controls.stall(stream)
    try:
        in_thread(objects.clear).result(WAIT_LIMIT)
    finally:
        controls.resume(stream)
    controls.stream_destroy(stream)


@only_on_a_standin
def test_a_gpu_tensor_is_not_taken_for_a_host_value(device):
    with pytest.raises(ferry.InvalidArgument, match=f"on {device.platform} device 0.*from_dlpack"):
        device.put(device.put([1]))


@only_on_a_standin
@needs_two_devices
def test_dlpack_keeps_or_changes_the_gpu(device):
    value = np.arange(5)
    buffer = device.sibling(1).put(value)
    shared = ferry.from_dlpack(buffer)
    assert shared.device == device.sibling(1)
    assert_same(shared.get(), value)
    moved = dlpack.export(buffer, dl_device=(dlpack.DEVICE_TYPES[device.platform], 0))
    assert (moved.device_id, moved.flags) == (0, dlpack.IS_COPIED)


@only_on_a_standin
@needs_two_devices
def test_a_reader_serves_devices_in_turn_and_notices_new_ones(device):
    feed = Outfeed()
    for device_id, place in [(5, device), (9, device.sibling(1))]:
        reader = in_thread(feed.get)
        feed.add(device_id, place)
        feed.write(0, device_id=device_id)
        assert reader.result(WAIT_LIMIT).device == device_id
    for device_id in (5, 5, 9, 9):
        feed.write(0, device_id=device_id)
    first, second, *rest = [feed.get().device for _ in range(4)]
    assert ({first, second}, rest) == ({5, 9}, [first, second])
    reader = in_thread(feed.get)
    feed.close()
    assert isinstance(reader.exception(WAIT_LIMIT), ferry.Closed)


@only_on_a_standin
def test_where_pinning_is_refused_the_bytes_still_arrive(device):
    script = """
        import logging

        logging.basicConfig(stream=sys.stdout, format="%(name)s")
        device, value = ferry.Device(), np.arange(1 << 20)
        for lend in (False, True):
            assert np.array_equal(device.put(value, lend=lend).get(), value)
        assert device.pinned_stats().fallbacks > 0
        try:
            ferry.Device(strict_pinning=True).put(value)
        except ferry.Error as error:
            print(error.code)
    """
    assert run_script(script, FERRY_STANDIN_FAIL_PINNING="1").split() == ["ferry", "8"]


@only_on_a_standin
def test_a_device_fault_reaches_every_waiter(device):
    output = run_script("""
        from support import standin
        from support.feeds import Outfeed

        device = ferry.Device()
        feed, buffer, large = Outfeed(device), device.put(1), np.ones(1 << 20)
        reader = in_thread(feed.get)
        wait_until(lambda: feed.stats().host_waits)
        standin.controls().fault(0, standin.ILLEGAL_ADDRESS)
        for call in (buffer.get, reader.result, lambda: device.put(large, lend=True).get()):
            try:
                call()
            except ferry.Error as error:
                print("illegal" in str(error).lower())
    """)
    assert output.split() == ["True"] * 3
