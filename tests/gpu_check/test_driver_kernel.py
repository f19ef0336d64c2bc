"""A device call whose kernel is the driver's own copy, queued on the program's stream."""

import ctypes
import pathlib
import re

import jax
import numpy as np
from jax import lax

import ferry
import ferry.jax as fj
from support import dlpack

NO_SYNCHRONIZATION = -1


def queue_copy(context, output, source):
    platform = context.device.platform
    stream = None if platform == "host" else NO_SYNCHRONIZATION
    to, start = (dlpack.export(buffer, stream=stream).data for buffer in (output, source))
    size = source.shape.device_nbytes
    if platform == "host":
        ctypes.memmove(to, start, size)
        return
    if platform == "cuda":
        copy = ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2
    else:
        loaded = re.search(r"/.*/libamdhip64\.so.*", pathlib.Path("/proc/self/maps").read_text())
        copy = ctypes.CDLL(loaded[0]).hipMemcpyDtoDAsync
    copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    assert copy(to, start, size, context.stream) == 0


def test_a_kernels_work_is_ordered_with_the_programs():
    def step(_, x):
        return fj.device_call(queue_copy, x, x + 1) * 2 % 1009

    expected = x = np.arange(1 << 20, dtype=np.int32)
    for _ in range(20):
        expected = (expected + 1) * 2 % 1009
    np.testing.assert_array_equal(jax.jit(lambda x: lax.fori_loop(0, 20, step, x))(x), expected)


def test_a_kernel_reports_its_results_live_size():
    def keep_three(context, output, source):
        queue_copy(context, output, source)
        return 3

    result = jax.jit(lambda x: fj.device_call(keep_three, ferry.Shape("s32[<=8]"), x))(
        np.arange(8, dtype=np.int32)
    )
    assert (result.sizes.tolist(), result.data[:3].tolist()) == ([3], [0, 1, 2])
