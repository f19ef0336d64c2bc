"""DLPack's structs, to look inside ferry's capsules and to stand in for other frameworks."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer

import numpy as np
import pytest

needs_new_numpy = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="this NumPy imports arrays read-only"
)

CPU, CUDA, CUDA_HOST, VULKAN, ROCM = 1, 2, 3, 7, 10
DEVICE_TYPES = {"host": CPU, "cuda": CUDA, "rocm": ROCM}
INT, UINT, FLOAT, BFLOAT = 0, 1, 2, 4
READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4

CAPSULE = b"dltensor_versioned"
Deleter = ctypes.CFUNCTYPE(None, pointer)


class Tensor(ctypes.Structure):
    """DLManagedTensorVersioned, with its nested structs spelled out."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", pointer),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("data", pointer),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("dims", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(POINTER(Tensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, c_char_p, pointer)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def export(producer, **options):
    """The tensor in a producer's capsule."""
    capsule = producer.__dlpack__(max_version=(1, 1), **options)
    tensor = _open_capsule(capsule, CAPSULE).contents
    tensor.capsule = capsule
    return tensor


class Producer:
    """A tensor that offers nothing but DLPack. Keep it for as long as its consumer lives."""

    def __init__(self, data, dims, strides=None, **fields):
        self.streams = []
        self.deletions = []
        self.tensor = Tensor(
            **{"major": 1, "device_type": CPU, "code": UINT, "bits": 8, "lanes": 1} | fields,
            data=data,
            rank=len(dims),
            dims=(c_int64 * len(dims))(*dims),
            strides=strides and (c_int64 * len(dims))(*strides),
            deleter=Deleter(self.deletions.append),
        )

    def __dlpack_device__(self):
        return self.tensor.device_type, self.tensor.device_id

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return _new_capsule(ctypes.addressof(self.tensor), CAPSULE, None)
