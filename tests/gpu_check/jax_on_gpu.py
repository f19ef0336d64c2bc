"""A pytest plugin that moves the JAX tests from their four CPU devices to this machine's GPUs.

In a rehearsal it leaves them one CPU device that works as a GPU does, on the caller's thread.
"""

import inspect
import os
from collections.abc import Iterator
from typing import NoReturn

import jax
import pytest

DEVICES_IN_TESTS = 4


def pytest_configure() -> None:
    jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"])
    jax.config.update("jax_num_cpu_devices", 1)
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        name = item.path.name
        calls_kernel = "fj.device_call" in inspect.getsource(item.function)
        if name == "test_device_calls.py" or (calls_kernel and name != "test_driver_kernel.py"):
            item.add_marker(pytest.mark.skip("its kernel is NumPy, which cannot reach a GPU"))


@pytest.fixture(autouse=True)
def _skip_tests_of_several_devices() -> Iterator[None]:
    def skip(*_: object, **__: object) -> NoReturn:
        pytest.skip(f"it needs exactly {DEVICES_IN_TESTS} devices")

    with pytest.MonkeyPatch.context() as patch:
        if jax.device_count() != DEVICES_IN_TESTS:
            patch.setattr(jax, "devices", skip)
            patch.setattr(jax, "make_mesh", skip)
        yield
