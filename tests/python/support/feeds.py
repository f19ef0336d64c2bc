"""Feeds without JAX: the extension's host ends, and the device ends through the C API."""

import contextlib
import ctypes
import itertools
from ctypes import c_int64, c_size_t, c_uint64, c_void_p

import numpy as np

import ferry
from ferry import _core
from support import c_api, dlpack
from support.waiting import WAIT_LIMIT

_names = (f"feed {number}" for number in itertools.count())

_TIMEOUT_NS = c_int64(WAIT_LIMIT * 10**9)


class _Region(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size_bytes", c_size_t), ("padded_sizes", c_void_p))


def _address(buffer):
    return dlpack.export(buffer.view("u8[0]")).data


@contextlib.contextmanager
def _parsed(shape):
    text = str(shape).encode()
    handle = c_api.make("ferry_shape_parse", text, c_size_t(len(text)))
    try:
        yield handle
    finally:
        c_api.library.ferry_shape_release(handle)


class _DeviceEnd:
    def __init__(self, kind, name, device):
        handle = c_api.find_device(device)
        self.device = device
        self.handle = c_api.make(f"ferry_{kind}_find", handle, name.encode())
        self._release = c_api.library[f"ferry_{kind}_release"]

    def __del__(self):
        self._release(self.handle)


class Infeed(_core.Infeed):
    """Its values are an array, or a tuple of them. `read` is the program."""

    def __init__(self, shape, device, **options):
        self.shape = ferry.Shape(shape)
        is_tuple = self.shape.dtype is None
        defaults = {"name": next(_names), "label": "infeed 'x'"}
        defaults["plain_type"] = tuple if is_tuple else np.ndarray
        options = defaults | options
        super().__init__(self.shape, list if is_tuple else lambda value: [value], **options)
        self._add_queue(0, device)
        self._end = _DeviceEnd("infeed", options["name"], device)

    def read(self):
        """The next item's leaves, each as its padded data and, if it is dynamic, its sizes."""
        put = self._end.device.put
        buffers, regions = [], []
        for leaf in self.shape.leaves:
            data = put(np.ones(leaf.dims, leaf.dtype))
            sizes = put(np.ones(len(leaf.dims), np.int32)) if leaf.dynamic_axes else None
            buffers += [data, sizes] if sizes else [data]
            regions.append((_address(data), data.shape.device_nbytes, sizes and _address(sizes)))
        array = (_Region * len(regions))(*regions)
        with _parsed(self.shape) as shape:
            item = shape, array, c_size_t(len(regions))
            c_api.call("ferry_infeed_read", self._end.handle, None, *item, _TIMEOUT_NS, None)
        return tuple(buffer.get() for buffer in buffers)


class Outfeed(_core.Outfeed):
    """A message is an array, or a tuple of several. `write` is the program."""

    def __init__(self, device=None, resolve=lambda tag: None, **options):
        options = {"name": next(_names), "label": "outfeed 'x'"} | options
        super().__init__(resolve, **options)
        self._name = options["name"]
        self._ends = {}
        if device is not None:
            self.add(0, device)

    def add(self, device_id, device):
        self._add_queue(device_id, device)
        self._ends[device_id] = _DeviceEnd("outfeed", self._name, device)

    def write(self, *leaves, device_id=0, tag=0):
        """A leaf is an array or a Buffer."""
        end = self._ends[device_id]
        buffers = [x if isinstance(x, ferry.Buffer) else end.device.put(x) for x in leaves]
        regions = [(_address(buffer), buffer.shape.device_nbytes) for buffer in buffers]
        array = (_Region * len(regions))(*regions)
        with _parsed(ferry.Shape.tuple([buffer.shape for buffer in buffers])) as shape:
            item = shape, array, c_size_t(len(regions)), c_uint64(tag)
            c_api.call("ferry_outfeed_write", end.handle, None, *item, _TIMEOUT_NS, None)
