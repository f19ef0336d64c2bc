"""The controls of the stand-in driver that FERRY_STANDIN names. See tests/standin/standin.h."""

import collections
import ctypes
import os
import re
from ctypes import c_char, c_int, c_int64, c_size_t, c_uint64, c_void_p

from support.waiting import TESTS

NAME = os.environ.get("FERRY_STANDIN", "")

ILLEGAL_ADDRESS = 700
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = range(3)
COPY_QUEUED = 0

HEADER = (TESTS.parent / "standin" / "standin.h").read_text()

SIGNATURES = {
    "reset": [None],
    "clear_counters": [None],
    "read_tallies": [c_size_t, c_void_p, c_size_t],
    "read_log": [c_size_t, c_void_p, c_size_t],
    "take_violations": [c_size_t, c_void_p, c_size_t],
    "peek": [None, c_void_p, c_void_p, c_size_t],
    "poke": [None, c_void_p, c_void_p, c_size_t],
    "device_allocate": [c_void_p, c_int, c_size_t],
    "release": [None, c_void_p],
    "stream_create": [c_void_p, c_int],
    "green_stream_create": [c_void_p, c_int],
    "default_stream": [c_void_p, c_int],
    "stream_destroy": [None, c_void_p],
    "launch": [None, c_void_p, c_void_p],
    "synchronize": [None, c_void_p],
    "stall": [None, c_void_p],
    "resume": [None, c_void_p],
    "await_blocked": [None, c_size_t],
    "fail_call": [None, c_uint64, c_int],
    "fault": [None, c_uint64, c_int],
}


class _Controls(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.CFUNCTYPE(*SIGNATURES.get(name, [None])))
        for name in re.findall(r"\(\*(\w+)\)\(", HEADER.split("struct standin_controls {")[1])
    )


class _Violation(ctypes.Structure):
    _fields_ = (("misuse", c_int), ("message", c_char * 512))


class _Entry(ctypes.Structure):
    _fields_ = (
        ("what", c_int),
        ("stream", c_void_p),
        ("copies_pending", c_uint64),
        ("direction", c_int),
        ("destination", c_void_p),
        ("source", c_void_p),
        ("bytes", c_size_t),
        ("bytes_ahead", c_uint64),
    )


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("context", c_void_p),
        ("input", c_void_p),
        ("input_bytes", c_size_t),
        ("output", c_void_p),
        ("output_bytes", c_size_t),
    )


class _Counters(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64 * 4 if directions else c_uint64)
        for name, directions in re.findall(
            r"uint64_t\s+(\w+)(\[\w+\])?;", HEADER.split("standin_counters")[1]
        )
    )


class _Tally(ctypes.Structure):
    _fields_ = (
        ("function", c_char * 48),
        ("thread_name", c_char * 16),
        ("thread", c_int64),
        ("counters", _Counters),
    )


Tally = collections.namedtuple("Tally", "function thread_name thread counters")


def controls():
    """None where no stand-in is named."""
    vendor, _, version = NAME.partition("-")
    if not vendor:
        return None
    soname = "libcuda.so.1" if vendor == "cuda" else f"libamdhip64.so.{version[0]}"
    return _Controls.in_dll(ctypes.CDLL(soname), "standin_exported")


def take_violations():
    """The first few misuses of the driver since the last call, which then no longer fail exit."""
    if not NAME:
        return []
    found = (_Violation * 32)()
    count = controls().take_violations(found, len(found))
    return [violation.message.decode() for violation in found[:count]]


def launch_copy(stream, destination, source, size):
    """Queues a kernel that copies between two addresses on the device, as a consumer's might."""
    controls().launch(stream, ctypes.byref(_Kernel(None, None, source, size, destination, size)))


def tallies():
    """What each thread's calls of each function have counted since `clear_counters`, bar XLA's."""
    found = (_Tally * 4096)()
    count = controls().read_tallies(found, len(found))
    return [
        Tally(each.function.decode(), each.thread_name.decode(), each.thread, each.counters)
        for each in found[:count]
    ]


def bytes_over_the_link():
    """How many have gone up and how many down since `clear_counters`, bar XLA's."""
    moved = [tally.counters.bytes for tally in tallies()]
    return tuple(sum(each[way] for each in moved) for way in (HOST_TO_DEVICE, DEVICE_TO_HOST))


def copies_queued(direction):
    """The latest in this direction, oldest first."""
    log = (_Entry * 4096)()
    count = controls().read_log(log, len(log))
    return [e for e in log[:count] if (e.what, e.direction) == (COPY_QUEUED, direction)]


def stream_of_last_copy(direction, size):
    """The stream on which a copy of `size` bytes was last queued."""
    return [copy.stream for copy in copies_queued(direction) if copy.bytes == size][-1]


def violations_printed(errors):
    """Those that a process has reported at exit, given its standard error."""
    return re.findall(r"stand-in driver: (.*)", errors)
