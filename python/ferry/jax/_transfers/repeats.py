"""A quicker way to one CPU device, for a small tree whose shapes keep coming.

XLA makes a program's results in a third of the time that it takes to copy as many arrays in. So the
tree goes through a private infeed, to a program that only reads it. That runs on the caller's
thread, apart from the user's programs, and has ended when the call returns.
"""

import itertools
import threading
from typing import Any

import jax
import numpy as np

from ferry import _core
from ferry.jax import _devices, _names, _replicas
from ferry.jax._compat import private
from ferry.jax._transfers.routes import Route, Routes

# Compiling costs about as much as this many calls save.
_REPEATS_TO_COMPILE = 256
# For fewer, launching the program costs more than is saved.
_LEAST_LEAVES = 4
# Above this the infeed's extra copy costs more than is saved.
_MAX_LEAF_BYTES, _MAX_BYTES = 32 << 10, 1 << 20

_numbers = itertools.count()  # The user's feeds have their own, which the persistent cache sees.


class Repeats:
    """Watches the trees of one structure, and takes over those whose shapes it has seen enough."""

    def __init__(self, plan: list[Routes]) -> None:
        self.is_possible = len(plan) >= _LEAST_LEAVES
        self._plan = plan
        self._latest: list[Any] = []
        self._count = 0
        self._reader: _Reader | None = None

    def send(self, leaves: list[Any]) -> list[Any] | None:
        """The arrays, or None if the leaves have to go the usual way."""
        types = [(leaf.shape, leaf.dtype) for leaf in leaves if type(leaf) is np.ndarray]
        reader = self._reader
        if reader is not None and types == reader.types:
            return reader.send(leaves)
        self._count = self._count + 1 if types == self._latest else 0
        self._latest = types
        if self._count == _REPEATS_TO_COMPILE:
            found = [routes[key] for routes, key in zip(self._plan, types, strict=False)]
            routes = [route for route in found if route is not None]
            if len(routes) == len(leaves) and _suits(routes, types):
                self._reader = _Reader(routes, types)
            self.is_possible = self._reader is not None
        return None


def _suits(routes: list[Route], types: list[Any]) -> bool:
    """A program for several devices runs on XLA's threads, and that costs more than it saves."""
    device = routes[0].devices[0]
    sizes = [route.aval.size * route.aval.dtype.itemsize for route in routes]
    return (
        device.platform == "cpu"
        and all(route.can_fill and route.devices == (device,) for route in routes)
        and all(route.aval.dtype == dtype for route, (_, dtype) in zip(routes, types, strict=True))
        and max(sizes) <= _MAX_LEAF_BYTES
        and sum(sizes) <= _MAX_BYTES
    )


class _Reader:
    """An infeed, and the program that turns its item into arrays."""

    def __init__(self, routes: list[Route], types: list[Any]) -> None:
        self.types = types
        device, name = routes[0].devices[0], _names.automatic(f"put {next(_numbers)}")
        shape = _core.Shape.tuple([_core.Shape.array(dtype, dims) for dims, dtype in types])
        self._feed = _core.Infeed(shape, list, name=name, label="device_put", plain_type=list)
        self._feed._add_queue(device.id, _devices.bound(device))
        tensors = ", ".join(_replicas.name_tensors(types))
        values = ", ".join(f"%item#{index}" for index in range(len(types)))
        body = f"""
            %item:{len(types)} = stablehlo.custom_call @ferry_infeed_read() {{
                api_version = 4 : i32, has_side_effect = true,
                backend_config = {{version = 1 : i64, feed = "{name}", shape = "{shape}"}}
            }} : () -> ({tensors})
            return {values} : {tensors}
        """
        self._executable = _replicas.compile_on((device,), "ferry_device_put", tensors, body)
        self._handlers = [route.make_handler() for route in routes]
        # A call that fails keeps this for good, since its item may still be in the feed.
        self._turn = threading.Lock()

    def send(self, leaves: list[Any]) -> list[Any] | None:
        if not self._turn.acquire(False):
            return None
        own_stream = private.get_execution_stream_id()
        try:
            # XLA keeps a stream's programs in order, and the user's may be waiting for this.
            private.set_execution_stream_id(id(self))
            self._feed.put(leaves)
            results = self._executable.execute_sharded([])
            arrays: list[Any] = results.consume_with_handlers(self._handlers)
            arrays[0].block_until_ready()
        except (_core.Error, jax.errors.JaxRuntimeError):  # At exit ferry's calls are refused.
            return None
        finally:
            private.set_execution_stream_id(own_stream)
        self._turn.release()
        return arrays
