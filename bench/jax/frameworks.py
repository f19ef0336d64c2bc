"""Moving a NumPy array to the device and back: ferry, JAX and, where it is installed, PyTorch.

Every transfer makes a new array, and is complete before the next begins.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from harness import (
    LARGE,
    SMALL,
    UNSHAREABLE_OFFSET,
    Benchmark,
    Case,
    Subject,
    assert_equal,
    has_pytorch,
    on_cpu,
    placed,
)

import ferry

CASES = (SMALL, LARGE, Case("64 MiB", 1, 64 << 20))

# A framework's upload and download.
Transfers = tuple[Callable[[Any], Any], Callable[[Any], Any]]


def by_ferry() -> Transfers:
    return ferry.Device("host" if on_cpu() else None).put, ferry.Buffer.get


def by_jax() -> Transfers:
    def download(array: Any) -> Any:
        if on_cpu():
            return np.array(array)  # np.asarray would only share the memory.
        # An array remembers its value on the host, so each download needs a new one.
        return np.asarray(
            jax.make_array_from_single_device_arrays(array.shape, array.sharding, [array])
        )

    return lambda value: jax.device_put(value).block_until_ready(), download


def by_pytorch() -> Transfers:
    import torch

    device = "cpu" if on_cpu() else "cuda"
    return (
        lambda value: torch.from_numpy(value).to(device, copy=True),
        lambda tensor: tensor.to("cpu", copy=True).numpy(),
    )


def repeat(transfer: Callable[[Any], Any], source: Any) -> Callable[[int], Any]:
    def run(steps: int) -> Any:
        for _ in range(steps - 1):
            transfer(source)
        return transfer(source)

    return run


def uploading(name: str, transfers: Transfers, value: Any) -> Subject:
    upload, download = transfers
    return Subject(name, repeat(upload, value), lambda _, last: assert_equal(download(last), value))


def downloading(name: str, transfers: Transfers, value: Any) -> Subject:
    upload, download = transfers
    return Subject(name, repeat(download, upload(value)), lambda _, last: assert_equal(last, value))


def main() -> None:
    """Measure each size in both directions."""
    bench = Benchmark("frameworks", "the time to move a NumPy array to the device, and back")
    frameworks = {"ferry": by_ferry(), "JAX": by_jax()}
    if has_pytorch():
        frameworks["PyTorch"] = by_pytorch()
    for direction, subject_for in (("upload", uploading), ("download", downloading)):
        for case in CASES:
            name = f"{direction} {case.name}"
            if bench.wants(name):
                value = placed(case.value(), UNSHAREABLE_OFFSET)
                subjects = [subject_for(*framework, value) for framework in frameworks.items()]
                if on_cpu() and subject_for is uploading:
                    subjects.append(uploading("JAX, aligned", frameworks["JAX"], placed(value, 0)))
                bench.measure(name, case.bytes, subjects)
    bench.note(
        f"The input starts {UNSHAREABLE_OFFSET} bytes into a cache line, which makes JAX copy it "
        "on the CPU. An aligned one it shares, and copies nothing."
    )
    bench.note("ferry shares a large copy among its copy threads, and JAX copies on one.")
    bench.finish()


if __name__ == "__main__":
    main()
