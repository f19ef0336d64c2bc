"""Python functions called on a stream, as a GPU's programs call them."""

import ctypes
import logging
import re
import threading

import numpy as np
import pytest

import ferry
from ferry import _core
from support import c_api, dlpack, standin
from support.call_sites import Program
from support.feeds import Outfeed
from support.values import assert_same
from support.waiting import WAIT_LIMIT, in_thread, once_waiting

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def program(device):
    program = Program(device)
    yield program
    program.close()


@pytest.fixture
def register():
    """Names a host callback of flat arguments, or a kernel's plan, for the length of the test."""
    functions = []

    def register(name, fn, *, kernel=False):
        plan = fn if kernel else (fn, None, tuple, tuple)
        functions.append(_core.Function(name, lambda _: plan, kernel=kernel))
        return name

    yield register
    functions.clear()


def test_a_callback_gets_the_live_part_and_returns_any_strides(device, program, register):
    rows = device.put(GRID), device.put(np.int32([2, 3]))
    result = device.put(np.ones((4, 3), np.float32)), device.put(np.int32([0, 0]))
    shapes = "(f32[<=3,<=4], f32[<=4,<=3])"
    program.add("host", register("transpose", np.transpose), shapes, [rows], [result])()
    program.wait()
    assert_same(result[0].get(), np.pad(GRID[:2, :3].T, ((0, 1), (0, 1))))
    assert result[1].get().tolist() == [3, 2]


def test_a_deferred_call_holds_nothing_up_and_each_failure_is_told_once(
    device, program, register, caplog
):
    gate, seen = threading.Event(), []

    def note(x):
        assert gate.wait(WAIT_LIMIT)
        seen.append(x)
        if len(seen) >= 2:
            raise KeyError(len(seen))

    x = device.put(GRID)
    call = program.add("deferred", register("note", note), "(f32[3,4], ())", [x], [])
    for _ in range(3):
        call()
    program.wait()
    gate.set()
    _core.wait_for_calls(device)
    assert_same(tuple(seen), (GRID,) * 3)
    assert re.search("note.*KeyError: 2", _core.take_call_failure())
    assert _core.take_call_failure() is None
    (logged,) = caplog.messages
    assert "KeyError: 3" in logged


def test_a_wait_for_deferred_calls_leaves_out_those_made_after_it_began(device, program, register):
    gates, ended = [threading.Event(), threading.Event()], []

    def hold():
        gates[len(ended)].wait(WAIT_LIMIT)
        ended.append(None)

    call = program.add("deferred", register("hold", hold), "((), ())", [], [])

    def call_again():
        call()
        program.wait()
        gates[0].set()

    call()
    program.wait()
    try:
        with once_waiting(call_again):
            _core.wait_for_calls(device)
        assert len(ended) == 1
    finally:
        gates[1].set()
        _core.wait_for_calls(device)


def test_a_deferred_calls_own_deadline_exceeded_is_not_taken_for_a_timeout(device, program):
    late = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)(lambda *_: ferry.Timeout.code)
    function = _core.Function("late", late, address=ctypes.cast(late, ctypes.c_void_p).value)
    call = program.add("deferred", "late", "((), ())", [], [])
    # With no hook, the failure is the result of the wait itself.
    c_api.call("ferry_calls_set_failure_hook", c_api.find_device(device), None, None)
    call()
    program.wait()
    with pytest.raises(ferry.Timeout, match="deferred call.*late"):
        _core.wait_for_calls(device)
    del function


def test_a_waiting_thread_logs_a_warning_while_the_main_one_cannot(device, program, register):
    gate, logged = threading.Event(), threading.Event()
    handler = logging.Handler()
    handler.emit = lambda _: logged.set()

    def fail():
        assert gate.wait(WAIT_LIMIT)
        raise KeyError

    call = program.add("deferred", register("fail", fail), "((), ())", [], [])
    for _ in range(2):  # The first failure is kept, and the second is logged.
        call()
    program.wait()
    feed = Outfeed()
    in_thread(feed.get)
    logging.getLogger("ferry").addHandler(handler)
    try:
        gate.set()
        assert logged.wait(WAIT_LIMIT)
    finally:
        logging.getLogger("ferry").removeHandler(handler)
        feed.close()
        _core.wait_for_calls(device)
        _core.take_call_failure()


def test_a_kernel_is_lent_the_devices_memory_and_the_stream(device, program, register):
    x, y, sizes = device.put(GRID), device.put(GRID), device.put(np.int32([0, 0]))

    def kernel(context, outputs, inputs, constants):
        assert (context.device, context.stream) == (device, program.stream.value)
        assert context.scratch("f32[4]", pinned=True).device.platform == "host"
        for lent, own in ((*inputs, x), (*outputs, y)):
            assert dlpack.export(lent, stream=context.stream).data == dlpack.export(own).data
        return [(3, 1)]

    name = register("kernel", kernel, kernel=True)
    program.add("device", name, "(f32[3,4], f32[3,<=4])", [x], [(y, sizes)])()
    program.wait()
    assert sizes.get().tolist() == [3, 1]


@pytest.mark.parametrize("use", ["get", "dlpack"])
def test_only_a_use_outside_the_stream_waits_for_it(device, program, register, use):
    controls = standin.controls()
    if controls is None:
        pytest.skip("only a stand-in can stall a stream")
    x, shared = device.put(GRID), threading.Event()

    def kernel(context, outputs, inputs, constants):
        for stream in (context.stream, -1):
            inputs[0].__dlpack__(stream=stream, max_version=(1, 1))
        shared.set()
        inputs[0].get() if use == "get" else inputs[0].__dlpack__(max_version=(1, 1))
        return []

    call = program.add("device", register("look", kernel, kernel=True), "(f32[3,4], ())", [x], [])
    controls.stall(program.stream)
    try:
        running = in_thread(call)
        assert shared.wait(WAIT_LIMIT)
        with pytest.raises(TimeoutError):
            running.result(0.1)
    finally:
        controls.resume(program.stream)
    running.result(WAIT_LIMIT)


def test_driver_calls_on_one_thread_while_100000_callbacks_fire(device, program, register):
    calls, x = [], device.put(np.int32(7))
    name = register("count", lambda x: calls.append(int(x)))
    call = program.add("deferred", name, "(s32[], ())", [x], [])

    def fire():
        for _ in range(100_000):
            call()
        _core.wait_for_calls(device)

    firing = in_thread(fire)
    while not firing.done():
        assert_same(device.put(GRID).get(), GRID)
        device.trim()
    firing.result()
    assert calls == [7] * 100_000
