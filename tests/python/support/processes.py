"""Two processes under `jax.distributed`, on loopback, that call the functions of a test module."""

import ast
import functools
import inspect
import runpy
import socket
import sys
import traceback

import jax
from jaxlib import _jax

from support.children import Child
from support.waiting import WAIT_LIMIT

_DONE = "The function has ended:"


def in_both(function):
    """Makes a test of a function that both processes are to call. It needs the fixture `pair`."""

    def test(pair, **arguments):
        pair.call(function.__name__, **arguments)

    own = inspect.Parameter("pair", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([own, *inspect.signature(function).parameters.values()])
    test.in_child = function
    return test


class Pair:
    """Each has two devices. They start on first use, and again after a failure."""

    def __init__(self, path):
        self._path = path
        self._children = []

    def call(self, name, **arguments):
        """Has both call the function of that name, with arguments that are Python literals."""
        self._children = self._children or self._start()
        for child in self._children:
            print((name, arguments), file=child.stdin, flush=True)
        try:
            for child in self._children:
                _check_call(child)
        except BaseException:  # The other may be in a collective for good.
            for child in self._children:
                child.end()
            self._children = []
            raise

    def close(self):
        """Lets both exit, which they must do cleanly."""
        for child in self._children:
            print(file=child.stdin, flush=True)
        try:
            for child in self._children:
                errors = child.communicate(timeout=WAIT_LIMIT)[1]
                assert child.returncode == 0, errors
        finally:
            faults = [fault for child in self._children for fault in child.end()]
        assert not faults

    def _start(self):
        port = find_port()
        script = "from support import processes; processes.serve(*sys.argv[1:])"
        options = {"devices": 2, "NCCL_SOCKET_IFNAME": "lo"}
        return [Child(script, (self._path, rank, port), **options) for rank in range(2)]


def _check_call(child):
    printed = ""
    for line in child.stdout:
        if _DONE in line:
            assert line.split()[-1] == "well", printed
            return
        printed += line
    raise AssertionError(f"the process has ended:\n{printed}{child.stderr.read()}")


def find_port():
    """A free one on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def join(rank, port, **options):
    """Makes a child one of the two processes."""
    # Gloo would listen on the address of the machine's name.
    on_loopback = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = on_loopback
    address, rank = f"127.0.0.1:{port}", int(rank)
    jax.distributed.initialize(
        address,
        2,
        rank,
        local_device_ids=[2 * rank, 2 * rank + 1],
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        **options,
    )


def serve(path, rank, port):
    """The whole life of a `Pair`'s child."""
    join(rank, port)
    functions = runpy.run_path(path)
    while call := sys.stdin.readline().strip():
        try:
            name, arguments = ast.literal_eval(call)
            functions[name].in_child(**arguments)
        except BaseException:
            print(traceback.format_exc(), _DONE, "badly", flush=True)
        else:
            print(_DONE, "well", flush=True)
