"""One device or a mesh of four, for benchmarks that run on both. Import it before JAX starts."""

import collections
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from harness import Benchmark
from jax import lax
from jax.sharding import Mesh, NamedSharding, Sharding

import ferry.jax as fj

jax.config.update("jax_num_cpu_devices", 4)
# With only a thread for each CPU device, JAX before 0.12.1 can deadlock when a loop gets far ahead
# of steps that have a collective, even if nothing calls the host.
os.environ.setdefault("PJRT_NPROC", str(max(8, len(os.sched_getaffinity(0)))))

COUNTS = {"one device": 1, "four devices": 4}
SPLIT, WHOLE = jax.P("x"), jax.P()
ARRIVAL_SECONDS, POLL_SECONDS = 60, 50e-6


class Devices:
    """The first few devices."""

    def __init__(self, count: int) -> None:
        self.all = jax.devices()[:count]
        self._mesh = Mesh(self.all, ("x",))

    def sharding(self, spec: Any) -> Sharding:
        """How an array with that spec lies on these devices."""
        if len(self.all) == 1:
            return jax.device_put(0, self.all[0]).sharding
        return NamedSharding(self._mesh, spec)

    def put(self, tree: Any, spec: Any) -> Any:
        """The arrays on these devices."""
        return jax.device_put(tree, self.sharding(spec))

    def map(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Any:
        """The function, for each device to run on its shard."""
        if len(self.all) == 1:
            return function
        specs = {"in_specs": in_specs, "out_specs": out_specs}
        return jax.shard_map(function, mesh=self._mesh, check_vma=False, **specs)

    def mean(self, tree: Any) -> Any:
        """Inside such a function, the mean over the devices."""
        return tree if len(self.all) == 1 else lax.pmean(tree, "x")

    def assert_each_sent(
        self, values: dict[int, list[Any]], expected: Any, rtol: float = 0
    ) -> None:
        """Raise unless every device, by its id, has the expected values in order."""
        for device in self.all:
            np.testing.assert_allclose(np.ravel(values[device.id]), expected, rtol=rtol)


class Receiver:
    """A `consume` block that ends off the clock, since a program pays for its end only once."""

    def __init__(self, outfeed: fj.Outfeed, count: int) -> None:
        self._count = count
        self._values = values = collections.defaultdict[int, list[Any]](list)
        self._block = contextlib.ExitStack()
        # Thousands of whole messages would give Python's collector work that callbacks do not.
        consuming = outfeed.consume(lambda message: values[message.device].append(message.value))
        self._block.enter_context(consuming)

    def wait(self) -> None:
        """Poll for `count` messages, so that the consumer need do no more than keep them."""
        deadline = time.monotonic() + ARRIVAL_SECONDS
        while (count := sum(map(len, self._values.copy().values()))) < self._count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"only {count} of {self._count} messages arrived")
            time.sleep(POLL_SECONDS)

    def end(self) -> dict[int, list[Any]]:
        """End the block, and give the values that it received from each device."""
        self._block.close()
        return self._values


def each_count(bench: Benchmark) -> Iterator[tuple[Devices, str]]:
    """One device, and four where there are as many, each with its name."""
    for where, count in COUNTS.items():
        if count <= jax.device_count():
            yield Devices(count), where
        else:
            bench.note(f"The cases on {where} are left out: JAX has {jax.device_count()}.")
