"""ferry among Python's threads, signals, forks and exit."""

import contextlib
import resource
import sys
import threading
import time

import numpy as np
import pytest

import ferry
from ferry import _core
from support.call_sites import Program
from support.feeds import Infeed, Outfeed
from support.waiting import WAIT_LIMIT, in_thread, once_waiting, run_script, wait_until


@pytest.fixture
def lets_others_run():
    """Tells whether another thread ran during a call. Only a release of the GIL can let it."""
    ticks = []
    ended = threading.Event()

    def tick():
        while not ended.is_set():
            ticks.append(None)
            time.sleep(0.0001)

    def observe(call):
        before = len(ticks)
        call()
        return len(ticks) > before

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    ticker = in_thread(tick)
    yield observe
    ended.set()
    ticker.result(WAIT_LIMIT)
    sys.setswitchinterval(interval)


def test_copies_and_waits_release_the_gil(device, lets_others_run):
    value = np.ones(8 << 20, np.uint8)
    buffer = device.put(value)
    full, empty, unopened = Infeed("s32[]", device, capacity=1), Outfeed(device), Outfeed()
    full.put(1)

    def times_out(call, *args):
        with pytest.raises(ferry.Timeout):
            call(*args, timeout=0.01)

    for call in [
        lambda: device.put(value),
        lambda: buffer.get(value),
        lambda: times_out(full.put, np.array(2, np.int32)),
        lambda: times_out(empty.get),
        lambda: times_out(empty.get_batch, 2),
        lambda: times_out(unopened.get),
    ]:
        wait_until(lambda call=call: lets_others_run(call))


def test_scratch_releases_the_gil_since_it_can_wait_for_earlier_calls(device, lets_others_run):
    def kernel(context, outputs, inputs, constants):
        wait_until(lambda: lets_others_run(lambda: context.scratch("u8[0]")))
        return []

    function = _core.Function("scratch", lambda _: kernel, kernel=True)
    with contextlib.closing(Program(device)) as program:
        program.add("device", "scratch", "((), ())", [], [])()
    del function


def test_ctrl_c_ends_each_wait_and_loses_nothing(device):
    output = run_script("""
        from support.feeds import Infeed, Outfeed

        def interrupt(feed, wait):
            def press(before):
                wait_until(lambda: feed.stats().host_waits > before)
                os.kill(os.getpid(), signal.SIGINT)

            try:
                in_thread(press, feed.stats().host_waits)
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        infeed, outfeed = Infeed("s32[]", ferry.Device(), capacity=1), Outfeed(ferry.Device())
        infeed.put(1)
        interrupt(infeed, lambda: infeed.put(2))
        interrupt(outfeed, outfeed.get)
        interrupt(outfeed, lambda: outfeed.get_batch(2, timeout=1000))
        interrupt(outfeed, lambda: list(outfeed))
        outfeed.write(*infeed.read())
        print(outfeed.get().value, infeed.stats().written)
    """)
    assert output.split() == ["interrupted"] * 4 + ["1", "1"]


def test_a_signal_handler_that_returns_leaves_the_wait_going(device):
    feed = Outfeed()

    def on_signal():
        feed.add(0, device)
        feed.write(5)

    with once_waiting(on_signal):
        assert feed.get(WAIT_LIMIT).value == 5


def test_a_signal_handler_can_wait_on_the_feed_whose_wait_it_interrupted(device):
    infeed, outfeed = Infeed("s32[]", device, capacity=1), Outfeed(device)
    infeed.put(1)

    def take_and_write():
        with pytest.raises(ferry.Timeout):
            outfeed.get(0.001)
        outfeed.write(5)

    with once_waiting(take_and_write):
        assert outfeed.get(WAIT_LIMIT).value == 5

    def put_and_fail():
        with pytest.raises(ferry.Timeout):
            infeed.put(3, timeout=0.001)
        raise KeyError

    with pytest.raises(KeyError), once_waiting(put_and_fail):
        infeed.put(2)
    assert (infeed.read(), infeed.stats().written) == ((1,), 1)


def test_a_thread_that_waits_sleeps_until_something_happens(device):
    def sleeps_of_a_get(feed):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        with pytest.raises(ferry.Timeout):
            feed.get(1)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before

    for feed in (Outfeed(), opened := Outfeed(device)):
        assert in_thread(sleeps_of_a_get, feed).result(WAIT_LIMIT) < 10
    assert opened.stats().host_waits == 1


def test_a_reader_with_no_queue_wakes_for_the_first_one_or_for_close(device):
    feeds = Outfeed(), Outfeed()
    served, closed = (in_thread(feed.get) for feed in feeds)
    with pytest.raises(TimeoutError):
        served.result(0.1)
    feeds[0].add(0, device)
    feeds[0].write(5)
    assert served.result(WAIT_LIMIT).value == 5
    assert not closed.done()
    feeds[1].close()
    assert isinstance(closed.exception(WAIT_LIMIT), ferry.Closed)


def test_ctrl_c_ends_a_wait_if_another_thread_imported_ferry_or_forked():
    script = """
        import os, signal, threading, warnings

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

        def wait():
            from ferry import _core

            signal.signal(signal.SIGALRM, signal.default_int_handler)
            feed = _core.Outfeed(print, name="x", label="x")
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                feed.get()
            except KeyboardInterrupt:
                print("interrupted", flush=True)

        def fork():
            if (child := os.fork()) == 0:
                wait()
                os._exit(0)
            os.waitpid(child, 0)

        for target in (lambda: __import__("ferry"), fork):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
        wait()
    """
    assert run_script(script, prelude="").split() == ["interrupted"] * 2


def test_exit_with_everything_in_flight(device):
    output = run_script("""
        from support.feeds import Infeed, Outfeed

        device = ferry.Device()
        own = ferry.Device(device.platform, pinned_limit=1 << 28)
        value = np.ones(4 << 20, np.uint8)
        infeed, outfeed = Infeed(f"u8[{value.size}]", device, capacity=1), Outfeed(device)
        outfeed.write(value)
        kept = outfeed.get(), own.pinned_empty(1 << 20, np.uint8), own.put(value).__dlpack__()
        imported = ferry.from_dlpack(value), ferry.from_dlpack(own.put(value))
        infeed.put(value, lend=True)
        trips = []

        def keep_busy():
            while True:
                trips.append(own.put(value, lend=True).get().size)

        in_thread(keep_busy)
        in_thread(outfeed.get)
        in_thread(infeed.put, value, lend=True)
        wait_until(lambda: trips and infeed.stats().host_waits and outfeed.stats().host_waits)
        buffers = [place.put(value.copy(), lend=True) for place in [device, own] * 4]
        print("leaving")
    """)
    assert output == "leaving"


def test_ferry_works_in_an_exit_hook_that_runs_after_its_own():
    script = """
        import atexit

        atexit.register(lambda: print(device.put(np.ones(1 << 20), lend=True).get().sum()))

        import ferry, numpy as np

        device = ferry.Device()
    """
    assert run_script(script, prelude="") == "1048576.0"


def test_a_forked_child_works_before_first_use_and_gets_errors_after_it(device):
    output = run_script("""
        import warnings
        from support.feeds import Infeed, Outfeed

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

        def in_child(function):
            if (child := os.fork()) == 0:
                function()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0

        in_child(lambda: print(ferry.Device().put(0, "u8[]").get()))

        device = ferry.Device()
        own = ferry.Device(device.platform, pinned_limit=1 << 28)
        infeed, outfeed = Infeed("s32[]", device), Outfeed(device)
        outfeed.write(3)
        pinned, small = own.pinned_empty(100, np.uint8), own.put(1)
        in_flight = own.put(np.broadcast_to(np.uint8(2), (2, 16 << 20)).T, lend=True)

        def child():
            for call in [
                ferry.Device,
                lambda: device.put(1),
                lambda: device.pinned_empty(1, np.uint8),
                device.pinned_stats,
                device.trim,
                small.get,
                small.read_shape,
                small.__dlpack__,
                in_flight.get,
                lambda: ferry.from_dlpack(np.ones(1)),
                lambda: infeed.put(1),
                outfeed.get,
                outfeed.stats,
            ]:
                try:
                    call()
                except ferry.Error as error:
                    assert "fork" in str(error), error
                else:
                    raise AssertionError(call)
            infeed.close()
            outfeed.close()
            print(ferry.Shape("u8[]"))

        in_child(child)
        print(small.get(), in_flight.get()[-1, -1], outfeed.get().value)
    """)
    assert output.split() == ["0", "u8[]", "1", "2", "3"]


def test_the_package_needs_neither_jax_nor_llvm():
    output = run_script("""
        ferry.Device("host").put(1).get()
        maps = open("/proc/self/maps")
        with maps:
            print("jax" in sys.modules, "LLVM" in maps.read())
    """)
    assert output == "False False"
