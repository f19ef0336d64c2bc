"""The JAX back end that the tests and their children run on.

FERRY_TEST_PLATFORM is host (the default), cuda or rocm. FERRY_TEST_DEVICES says how many devices to
use, by default four on the CPU and all the GPUs. FERRY_TEST_DISPATCH is synchronous if every call
is to wait for its program's handlers, as is the default on a GPU, or else asynchronous.

This imports nothing of ferry's, and starts no back end, since a child may be testing just that.
"""

import atexit
import os
import re
import sys

import jax
from jax._src import xla_bridge

PLATFORM = os.environ.get("FERRY_TEST_PLATFORM", "host")
NAME = {"host": "cpu", "cuda": "cuda", "rocm": "rocm"}[PLATFORM]
ON_CPU = PLATFORM == "host"

DEVICES = int(os.environ.get("FERRY_TEST_DEVICES", 4 if ON_CPU else 0)) or None
IS_ASYNCHRONOUS = {"asynchronous": True, "synchronous": False, None: ON_CPU}[
    os.environ.get("FERRY_TEST_DISPATCH")
]

# The side of a matrix whose product is costly, so that the CPU runs its program after the call has
# returned. On a GPU the cost makes no such difference, and a stand-in has to interpret it.
SIDE = 256 if ON_CPU else 8


def choose():
    """Makes this process use that back end."""
    # JAX's own callbacks need the CPU beside a GPU.
    jax.config.update("jax_platforms", "cpu" if ON_CPU else f"{NAME},cpu")
    if ON_CPU:
        jax.config.update("jax_num_cpu_devices", DEVICES)
        jax.config.update("jax_cpu_enable_async_dispatch", IS_ASYNCHRONOUS)
        return
    if DEVICES:
        jax.config.update(f"jax_{NAME}_visible_devices", ",".join(map(str, range(DEVICES))))
    os.environ["PJRT_GPU_ENABLE_ASYNC_DISPATCH"] = str(int(IS_ASYNCHRONOUS))
    # Several processes share the GPU, and the tests expect exact products.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_default_matmul_precision", "highest")


def find_fault():
    """Why JAX is not on that back end, or None. JAX silently passes over a GPU that it misses."""
    device = jax.local_devices()[0]
    if device.platform == "cpu" if ON_CPU else NAME in device.client.platform_version.lower():
        return None
    return f"FERRY_TEST_PLATFORM is {PLATFORM}, but JAX runs on {device!r}"


def choose_in_child():
    """Chooses the back end now, and fails the process at exit if it has run on another."""

    def check():
        if xla_bridge.backends_are_initialized() and (fault := find_fault()):
            print(fault, file=sys.stderr, flush=True)
            os._exit(1)

    choose()
    atexit.register(check)


def without_plugin_logs(errors):
    """A child's standard error, less what the CUDA plugin logs with or without ferry.

    That of JAX 0.11 complains where NVML is absent, and that of 0.12.2 of each call with a token.
    """
    errors = re.sub(r"(?ms)^E[^\n]*cuda_executor[^\n]*NVML library doesn't.*?^ \]\n", "", errors)
    return re.sub(r"(?m)^W.*DynamicSliceFusionRewriterV2: skipping .* not an array\n", "", errors)
