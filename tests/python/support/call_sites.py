"""Calls a registered function through libferry's call sites, as an XLA handler does."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

import ferry
from ferry import _core
from support import c_api, dlpack

KINDS = {"host": 0, "deferred": 1, "device": 2}


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("function", c_char_p),
        ("operand_shape", c_void_p),
        ("result_shape", c_void_p),
        ("kind", c_uint64),
        ("unused", c_uint64 * 5),
    )


class _Region(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size_bytes", c_size_t), ("padded_sizes", c_void_p))


def _regions(leaves):
    """A leaf is a Buffer, or a padded one and its sizes."""
    regions = (_Region * len(leaves))()
    for region, leaf in zip(regions, leaves, strict=True):
        data, sizes = leaf if isinstance(leaf, tuple) else (leaf, None)
        region.data, region.size_bytes = dlpack.export(data).data, data.shape.device_nbytes
        region.padded_sizes = sizes and dlpack.export(sizes).data
    return regions


class Program:
    """A stream on a device of the shared manager, and the calls that are made on it."""

    def __init__(self, device):
        self._owner = device
        self._device = c_api.find_device(device)
        self.stream = c_api.make("ferry_stream_create", self._device)
        self._sites = []

    def add(self, kind, name, shapes, operands, results):
        """Gives a function that makes the call. `shapes` is a tuple of both sides' shapes."""
        sides = ferry.Shape(shapes).children
        _core.reserve_calls(self._owner, kind, *sides)
        texts = [str(side).encode() for side in sides]
        parsed = [c_api.make("ferry_shape_parse", text, c_size_t(len(text))) for text in texts]
        options = _Options(ctypes.sizeof(_Options), name.encode(), *parsed, KINDS[kind])
        self._sites.append(site := c_api.make("ferry_call_site_create", byref(options)))
        for shape in parsed:
            c_api.library.ferry_shape_release(shape)
        regions = [x for side in (operands, results) for x in (_regions(side), c_size_t(len(side)))]
        return lambda: c_api.call("ferry_call_site_run", site, self._device, self.stream, *regions)

    def wait(self):
        c_api.call("ferry_stream_synchronize", self._device, self.stream)

    def close(self):
        self.wait()
        for site in self._sites:
            c_api.library.ferry_call_site_destroy(site)
        c_api.library.ferry_stream_destroy(self._device, self.stream)
