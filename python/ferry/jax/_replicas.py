"""Compiles the small programs that ferry launches for itself, below `jax.jit`."""

from collections.abc import Sequence
from typing import Any

import jax

from ferry.jax._compat import private


def compile_on(devices: tuple[jax.Device, ...], name: str, results: str, body: str) -> Any:
    """An executable with a replica on each of these local devices, and in no other process.

    Its function takes nothing. `results` and `body` are in MLIR's syntax.
    """
    module = f"module @{name} {{ func.func @main() -> ({results}) {{ {body} }} }}"
    options = private.get_compile_options(
        num_replicas=len(devices),
        num_partitions=1,
        device_assignment=[[device.id] for device in devices],
    )
    return devices[0].client.compile_and_load(module, private.DeviceList(devices), options)


def name_tensors(types: Sequence[tuple[tuple[int, ...], Any]]) -> list[str]:
    """MLIR's type for each shape and dtype."""
    with private.ir.Context():
        names = {dtype: str(private.dtype_to_ir_type(dtype)) for _, dtype in types}
    return [f"tensor<{'x'.join([*map(str, shape), names[dtype]])}>" for shape, dtype in types]
