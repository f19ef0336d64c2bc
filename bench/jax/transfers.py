"""Whole trees to and from one device or four, beside JAX's own ways and PyTorch's.

Batches go to a Python loop over a small step, a checkpoint comes back, and a sharded `jit` writes.
"""

import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from devices import SPLIT, WHOLE, Devices, Receiver, each_count
from harness import (
    UNSHAREABLE_OFFSET,
    Benchmark,
    Case,
    Subject,
    assert_equal,
    has_pytorch,
    on_cpu,
    on_standin,
    placed,
)
from jax import lax
from jax.experimental import io_callback

import ferry.jax as fj

PREFETCH, PUT, GET, WRITE = "ferry, prefetch", "ferry, device_put", "ferry", "ferry, write"
JAX_PUT, THREAD, JAX_GET = "jax.device_put", "the same on a thread", "jax.device_get"
PLAIN, DEBUG_CALLBACK, IO_CALLBACK = "no host call", "jax.debug.callback", "io_callback"
INFEED, PYTORCH = "ferry, Infeed", "PyTorch"

LARGE_BATCH = Case("2 leaves of 1 MiB", 2, 1 << 20)
# The speed that `prefetch` must have over `jax.device_put`, by the number of devices.
SPEEDUPS = {
    Case("2 leaves of 2 KiB", 2, 2 << 10): {1: 4, 4: 1.3},
    Case("16 leaves of 8 KiB", 16, 8 << 10): {1: 5, 4: 2.5},
    LARGE_BATCH: {1: 1, 4: 1},
}
ROWS, DISTINCT_BATCHES, AHEAD = 8, 5, 2
SAMPLES = 9

# A layer of the checkpoint has a square matrix for each of these specs, and a replicated vector.
MATRICES = {"rows": SPLIT, "columns": jax.P(None, "x"), "replicated": WHOLE}
LAYERS, SIDE = (1, 8) if on_standin() else (16, 1024) if on_cpu() else (16, 2048)
WRITTEN = 16 if on_standin() else 16 << 10  # The elements of the sharded array that is written.


def on_a_thread(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The function's result for each item, worked out a few items ahead."""
    results = queue.Queue[Any](AHEAD)

    def work() -> None:
        try:
            for item in items:
                results.put(function(item))
        finally:
            results.put(None)

    threading.Thread(target=work, daemon=True).start()
    while (result := results.get()) is not None:
        yield result


def fold(total: Any, batch: Any) -> Any:
    """The small step. It uses both ends of every row, and its result depends on the order."""
    return 3 * total + sum(leaf[:, 0] + leaf[:, -1] for leaf in batch)


class Loop:
    """The ways to give a step a new batch from the host each time, split by rows."""

    def __init__(self, devices: Devices, case: Case, offset: int) -> None:
        self.devices, self.sharding = devices, devices.sharding(SPLIT)
        self.batches = [
            tuple(placed(leaf, offset).reshape(ROWS, -1) for leaf in case.value(seed))
            for seed in range(DISTINCT_BATCHES)
        ]
        self.start = devices.put(np.zeros(ROWS, np.int32), SPLIT)
        self.step = jax.jit(fold)
        self.infeed = infeed = fj.Infeed(self.batches[0], sharding=self.sharding)
        self.reading_step = fj.jit(lambda total: fold(total, infeed.read()))
        self.last_reading_step = fj.jit(lambda total: (fold(total, batch := infeed.read()), batch))

    def subjects(self) -> Iterator[Subject]:
        """ferry's ways, JAX's, the loop over batches that are there already, and PyTorch's."""
        ours = functools.partial(fj.device_put, sharding=self.sharding)
        theirs = functools.partial(jax.device_put, device=self.sharding)
        resident = [theirs(batch) for batch in self.batches]
        yield self._subject(PREFETCH, self._prefetch)
        yield self._subject(PUT, lambda items: self._train(map(ours, items)))
        yield self._subject(INFEED, self._read)
        yield self._subject(JAX_PUT, lambda items: self._train(map(theirs, items)))
        yield self._subject(THREAD, lambda items: self._train(on_a_thread(theirs, items)))
        yield self._subject(PLAIN, self._train, resident)
        if has_pytorch():
            import pytorch

            loop = pytorch.Loop(self.devices.all, ROWS)
            train = lambda items: loop.train(on_a_thread(loop.pin, items))  # noqa: E731
            yield self._subject(PYTORCH, train, to_host=pytorch.join)

    def _prefetch(self, items: Iterable[Any]) -> Any:
        with fj.prefetch(items, self.sharding, size=AHEAD) as batches:
            return self._train(batches)

    def _read(self, items: Iterable[Any]) -> Any:
        items = list(items)
        self.infeed.feed(items, close=False)
        total = self.start
        for _ in items[1:]:
            total = self.reading_step(total)
        return jax.block_until_ready(self.last_reading_step(total))

    def _train(self, batches: Iterable[Any]) -> Any:
        total = self.start
        for batch in batches:
            total = self.step(total, batch)
        return total.block_until_ready(), batch

    def _subject(
        self,
        name: str,
        train: Callable[[Iterable[Any]], Any],
        source: list[Any] | None = None,
        to_host: Callable[[Any], Any] = jax.device_get,
    ) -> Subject:
        def check(steps: int, result: Any) -> None:
            terms = [fold(0, batch) for batch in self.batches]
            total = functools.reduce(lambda total, term: 3 * total + term, repeated(terms, steps))
            assert_equal(to_host(result), (total, self.batches[(steps - 1) % DISTINCT_BATCHES]))

        return Subject(name, lambda steps: train(repeated(source or self.batches, steps)), check)


def repeated(items: list[Any], count: int) -> Iterator[Any]:
    """So many of the items, going round."""
    return itertools.islice(itertools.cycle(items), count)


class Checkpoint:
    """The ways to bring a model's weights to the host, as whole NumPy arrays."""

    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        random = np.random.default_rng(0)
        shapes = dict.fromkeys(MATRICES, (SIDE, SIDE)) | {"bias": (SIDE,)}
        self.weights = [
            {name: random.random(shape, np.float32) for name, shape in shapes.items()}
            for _ in range(LAYERS)
        ]
        self.bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.weights))
        self.unread = [self._new_arrays()]

    def subjects(self) -> Iterator[Subject]:
        """ferry's, JAX's and PyTorch's."""
        for name, get in ((GET, fj.device_get), (JAX_GET, jax.device_get)):
            yield Subject(name, lambda _, get=get: get(self.unread[0]), self._check_and_renew)
        if has_pytorch():
            import pytorch

            shards = jax.tree.map(pytorch.Shards, self._new_arrays())
            check = lambda _, result: assert_equal(result, self.weights)  # noqa: E731
            yield Subject(PYTORCH, lambda _: pytorch.download(shards), check)

    def _new_arrays(self) -> Any:
        shardings = jax.tree.map(self.devices.sharding, MATRICES | {"bias": WHOLE})
        return jax.block_until_ready(jax.device_put(self.weights, [shardings] * LAYERS))

    def _check_and_renew(self, _: int, result: Any) -> None:
        assert jax.tree.all(jax.tree.map(np.array_equal, result, self.weights))
        # An array remembers its value on the host, so each sample needs new ones.
        self.unread.clear()
        self.unread.append(self._new_arrays())


class Writes:
    """The ways to send an array to the host from a `jit` over a mesh, with no `shard_map`."""

    def __init__(self, devices: Devices, outfeed: fj.Outfeed, spec: Any, size: int) -> None:
        self.outfeed = outfeed
        self.first = np.arange(size, dtype=np.int32)
        self.start = devices.put(self.first, spec)

    def subjects(self, build: Callable[..., Any], sent: Callable[[int], range]) -> list[Subject]:
        """`build(jit, send)` gives a loop, which sends its array on the steps in `sent(steps)`."""
        received: list[Any] = []
        keep = lambda value: received.append(np.asarray(value))  # noqa: E731

        def check(steps: int, last: Any, values: list[Any], expected: range) -> None:
            assert_equal(np.asarray(last), self.first + steps)
            assert np.array_equal(values, [self.first + step for step in expected])
            values.clear()

        def peer(name: str, send: Callable[[Any], Any]) -> Subject:
            def check_peer(steps: int, last: Any) -> None:
                # JAX's callbacks are unordered here, which is the cheaper kind.
                received.sort(key=lambda value: value[0])
                check(steps, last, received, range(0) if name == PLAIN else sent(steps))

            return Subject(name, build(jax.jit, send), check_peer)

        loop = build(fj.jit, self.outfeed.write)

        def run(steps: int) -> Any:
            receiver = Receiver(self.outfeed, len(sent(steps)))
            last = loop(steps)
            receiver.wait()
            return last, receiver

        def check_ours(steps: int, result: Any) -> None:
            values = list(itertools.chain(*result[1].end().values()))
            check(steps, result[0], values, sent(steps))

        return [
            Subject(WRITE, run, check_ours),
            peer(PLAIN, lambda _: None),
            peer(DEBUG_CALLBACK, lambda value: jax.debug.callback(keep, value)),
            peer(IO_CALLBACK, lambda value: io_callback(keep, None, value)),
        ]

    def on_each_step(self, jit: Callable[..., Any], send: Callable[[Any], Any]) -> Any:
        """A Python loop over a step that sends the array."""

        @jit
        def step(value: jax.Array) -> jax.Array:
            send(value)
            return value + 1

        return lambda steps: finish(
            functools.reduce(lambda x, _: step(x), range(steps), self.start)
        )

    def on_first_step(self, jit: Callable[..., Any], send: Callable[[Any], Any]) -> Any:
        """A compiled loop that sends it under a `lax.cond`, which only the first step takes."""

        def step(index: jax.Array, value: jax.Array) -> jax.Array:
            lax.cond(index == 0, lambda: send(value), lambda: None)
            return value + 1

        program = jit(lambda steps, value: lax.fori_loop(0, steps, step, value))
        return lambda steps: finish(program(jnp.int32(steps), self.start))


def finish(value: jax.Array) -> jax.Array:
    """The value, once it and every callback are complete."""
    value.block_until_ready()
    jax.effects_barrier()
    return value


def measure_loops(bench: Benchmark, devices: Devices, where: str) -> None:
    """Each size of batch and, on the CPU, the largest again where JAX need not copy it."""
    for batch, speedups in SPEEDUPS.items():
        if bench.wants(case := f"{batch.name}, {where}"):
            subjects = list(Loop(devices, batch, UNSHAREABLE_OFFSET).subjects())
            bench.measure(case, batch.bytes, subjects, samples=SAMPLES)
            bench.at_least(case, PREFETCH, JAX_PUT, speedups[len(devices.all)])
    if on_cpu() and bench.wants(case := f"{LARGE_BATCH.name}, aligned, {where}"):
        subjects = [
            each
            for each in Loop(devices, LARGE_BATCH, 0).subjects()
            if each.name in (PREFETCH, JAX_PUT)
        ]
        bench.measure(case, LARGE_BATCH.bytes, subjects, samples=SAMPLES)


def measure_checkpoint(bench: Benchmark, devices: Devices, where: str) -> None:
    """The time and the memory of one download."""
    if bench.wants(case := f"checkpoint, {where}"):
        checkpoint = Checkpoint(devices)
        subjects = list(checkpoint.subjects())
        bench.measure(case, checkpoint.bytes, subjects, steps=1, samples=5, with_memory=True)
        # One CPU device shares its memory, so that neither has anything to copy.
        if len(devices.all) > 1 or not on_cpu():
            bench.at_least(case, GET, JAX_GET, 1)


def measure_writes(bench: Benchmark, devices: Devices) -> None:
    """A replicated number and a sharded array on each step, and the array in an untaken branch."""
    with fj.Outfeed() as outfeed:
        replicated, sharded = (
            Writes(devices, outfeed, WHOLE, 1),
            Writes(devices, outfeed, SPLIT, WRITTEN),
        )
        for case, writes in (("write, replicated", replicated), ("write, sharded", sharded)):
            if bench.wants(case):
                subjects = writes.subjects(writes.on_each_step, range)
                bench.measure(case, writes.first.nbytes, subjects, samples=SAMPLES)
                bench.at_least(case, WRITE, IO_CALLBACK, 1)
        if bench.wants(case := "write, untaken"):
            subjects = sharded.subjects(sharded.on_first_step, lambda _: range(1))
            bench.measure(case, 0, subjects, samples=SAMPLES)
            bench.at_most(case, WRITE, IO_CALLBACK, 1.2)


def main() -> None:
    """Measure on one device, and on four where there are as many."""
    bench = Benchmark("jax-transfers", "the time to move a tree to the devices, or from them")
    for devices, where in each_count(bench):
        measure_loops(bench, devices, where)
        measure_checkpoint(bench, devices, where)
        if len(devices.all) > 1:
            measure_writes(bench, devices)
    bench.finish()


if __name__ == "__main__":
    main()
