"""Compiles the small programs that ferry launches for itself, below `jax.jit`."""

from typing import Any

import jax

from ferry.jax._compat import private


def compile_on(devices: tuple[jax.Device, ...], module: str) -> Any:
    """An executable with a replica on each of these local devices, and in no other process."""
    options = private.get_compile_options(
        num_replicas=len(devices),
        num_partitions=1,
        device_assignment=[[device.id] for device in devices],
    )
    return devices[0].client.compile_and_load(module, private.DeviceList(devices), options)
