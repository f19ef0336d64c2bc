"""A Python loop over a jitted step that uses ferry, beside the same loop without it.

The host really supplies or receives every step's value, through `feed` and `consume`, and a sample
lasts until the last one has arrived. Only the launches are timed apart from their results.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mlp
import numpy as np
from devices import SPLIT, WHOLE, Devices, Receiver, each_count
from harness import Benchmark, Subject, assert_equal, on_cpu, on_standin
from jax import lax

import ferry.jax as fj

# Otherwise a GPU's rounding would let the subjects' losses drift apart.
jax.config.update("jax_default_matmul_precision", "highest")

FAST, ORDINARY = "ferry, fj.jit", "ferry, jax.jit"
JITS: dict[str, Callable[..., Any]] = {FAST: fj.jit, ORDINARY: jax.jit}
PLAIN, DEBUG_CALLBACK, WAITING = "no host call", "jax.debug.callback", "waiting for each step"
AT_ONCE, LATER, SCAN = "float(loss)", "loss read later", "scan over chunks"

# A stand-in interprets its kernels, so it gets very little arithmetic.
TRAINING_STEPS, CHUNK = (4, 2) if on_standin() else (100, 25)
WIDTHS, BATCH = ((4, 2), 8) if on_standin() else ((64, 128, 128, 10), 128)
# It takes more than the usual number to tell a difference of a few percent.
LOOP_SAMPLES = 31
# Fewer than XLA lets be in flight, each with a product that takes far longer than a launch.
LAUNCHES, LAUNCH_SAMPLES = 8, 7
SIDE = 4 if on_standin() else 512 if on_cpu() else 4096


class EmptyStep:
    """A step that only counts, so that its time is that of the launch and of one call."""

    def __init__(self, devices: Devices, feeds: contextlib.ExitStack) -> None:
        self.devices = devices
        self.start = devices.put(np.zeros(len(devices.all), np.int32), SPLIT)
        self.infeed = feeds.enter_context(fj.Infeed(np.zeros(1, np.int32)))
        self.outfeed = feeds.enter_context(fj.Outfeed())

    def write(self, name: str) -> Subject:
        """Each device sends its count to a consumer."""

        def step(count: jax.Array) -> jax.Array:
            self.outfeed.write(count)
            return count + 1

        loop = self._compile(JITS[name], step)

        def run(steps: int) -> Any:
            receiver = Receiver(self.outfeed, steps * len(self.devices.all))
            count = loop(steps)
            receiver.wait()
            return count, receiver

        def check(steps: int, result: Any) -> None:
            assert_equal(result[0], steps)
            self.devices.assert_each_sent(result[1].end(), np.arange(steps))

        return Subject(name, run, check)

    def read(self, name: str) -> Subject:
        """Each device counts only the items from its loader that come in the right order."""
        loop = self._compile(JITS[name], lambda count: count + (self.infeed.read() == count))

        def run(steps: int) -> Any:
            items = np.arange(steps, dtype=np.int32).reshape(steps, 1)
            for device in self.devices.all:
                self.infeed.feed(items, device=device, close=False)
            return loop(steps)

        return Subject(name, run, lambda steps, count: assert_equal(count, steps))

    def callback(self, name: str) -> Subject:
        """Each device passes its count to a Python function, in order."""
        return self._calling(
            name, JITS[name], lambda f, x: fj.io_callback(f, None, x, ordered=True)
        )

    def peers(self) -> Iterator[Subject]:
        """The step alone, and with JAX's cheapest way to the host."""
        loop = self._compile(jax.jit, lambda count: count + 1)
        yield Subject(PLAIN, loop, lambda steps, count: assert_equal(count, steps))
        yield self._calling(DEBUG_CALLBACK, jax.jit, jax.debug.callback)

    def _calling(self, name: str, jit: Callable[..., Any], call: Callable[..., Any]) -> Subject:
        received: list[Any] = []

        def step(count: jax.Array) -> jax.Array:
            call(received.append, count)
            return count + 1

        def check(steps: int, count: Any) -> None:
            assert_equal(count, steps)
            assert_equal(np.sort(received, None), np.arange(steps).repeat(len(self.devices.all)))
            received.clear()

        return Subject(name, self._compile(jit, step), check)

    def _compile(self, jit: Callable[..., Any], step: Callable[..., Any]) -> Callable[[int], Any]:
        program = jit(self.devices.map(step, SPLIT, SPLIT))

        def loop(steps: int) -> Any:
            count = self.start
            for _ in range(steps):
                count = program(count)
            count.block_until_ready()
            jax.effects_barrier()
            return count

        return loop


def launch_subjects(devices: Devices, outfeed: fj.Outfeed) -> Iterator[Subject]:
    """Launches of a costly step, each behind the last. The check waits for them, off the clock.

    It also fails if a launch uploads anything.
    """
    count = len(devices.all)
    start = devices.put(np.tile(np.eye(SIDE, dtype=np.float32), (count, 1)), SPLIT)

    def subject(name: str) -> Subject:
        def step(matrix: jax.Array) -> jax.Array:
            matrix = -matrix @ matrix @ matrix
            if name in JITS:
                outfeed.write(matrix[0, 0])
            return matrix

        program = JITS.get(name, jax.jit)(devices.map(step, SPLIT, SPLIT))

        def run(steps: int) -> Any:
            matrix = start
            for _ in range(steps):
                matrix = program(matrix)
                if name == WAITING:
                    matrix.block_until_ready()
            return matrix

        def check(steps: int, matrix: Any) -> None:
            signs = np.resize([-1, 1], steps)
            assert_equal(np.asarray(matrix.addressable_data(0)[0, 0]), signs[-1])
            # The token that JAX uploads for each launch with ordered effects would trip this.
            with jax.transfer_guard_host_to_device("disallow_explicit"):
                program(matrix).block_until_ready()
            if name in JITS:
                signs = [*signs, -signs[-1]]
                receiver = Receiver(outfeed, len(signs) * count)
                devices.assert_each_sent(receiver.end(), signs)

        return Subject(name, run, check)

    return map(subject, (*JITS, PLAIN, WAITING))


class Training:
    """The ways to train a small network and have the host see the loss of every step.

    Each sample is the same run, from the same weights, over batches already on the devices.
    """

    def __init__(self, devices: Devices, outfeed: fj.Outfeed) -> None:
        self.devices, self.outfeed = devices, outfeed
        self.initial = mlp.initial_state(WIDTHS)
        batches = mlp.make_batches(WIDTHS, BATCH, TRAINING_STEPS)
        self.batches = [devices.put(batch, SPLIT) for batch in zip(*batches, strict=True)]
        self.chunks = [
            devices.put(tuple(part[first : first + CHUNK] for part in batches), jax.P(None, "x"))
            for first in range(0, TRAINING_STEPS, CHUNK)
        ]
        self.update = functools.partial(mlp.update, mean=devices.mean)
        self.returning = self._compile(jax.jit, self.update)
        state, self.losses = self._read_at_once(self._new_state())
        self.weights = jax.device_get(state.weights)

    def subjects(self) -> Iterator[Subject]:
        """ferry's ways, the loop that logs nothing, and the ways without ferry."""
        for name, jit in JITS.items():
            logging = self._compile(jit, self._update_and_write)
            yield self._subject(name, functools.partial(self._consume, logging))
        silent = self._compile(jax.jit, lambda state, batch: self.update(state, batch)[0])
        yield self._subject(PLAIN, lambda state: (self._train(silent, state), None))
        yield self._subject(AT_ONCE, self._read_at_once)
        yield self._subject(LATER, functools.partial(self._read_later, self._loop_over_chunk))
        scan = self._compile(jax.jit, functools.partial(lax.scan, self.update), jax.P(None, "x"))
        scan_chunk = lambda state, index: scan(state, self.chunks[index])  # noqa: E731
        yield self._subject(SCAN, functools.partial(self._read_later, scan_chunk))

    def _compile(self, jit: Callable[..., Any], step: Callable[..., Any], data: Any = SPLIT) -> Any:
        return jit(self.devices.map(step, (WHOLE, data), WHOLE), donate_argnums=0)

    def _update_and_write(self, state: mlp.State, batch: Any) -> mlp.State:
        state, loss = self.update(state, batch)
        self.outfeed.write(loss)
        return state

    def _train(self, step: Callable[..., Any], state: mlp.State) -> mlp.State:
        for batch in self.batches:
            state = step(state, batch)
        return state

    def _consume(self, step: Callable[..., Any], state: mlp.State) -> Any:
        receiver = Receiver(self.outfeed, TRAINING_STEPS * len(self.devices.all))
        # Polling while steps are still queued would take a core from them.
        state = jax.block_until_ready(self._train(step, state))
        receiver.wait()
        return state, receiver

    def _read_at_once(self, state: mlp.State) -> Any:
        losses = []
        for batch in self.batches:
            state, loss = self.returning(state, batch)
            losses.append(float(loss))
        return state, losses

    def _loop_over_chunk(self, state: mlp.State, index: int) -> Any:
        losses = []
        for batch in self.batches[index * CHUNK : (index + 1) * CHUNK]:
            state, loss = self.returning(state, batch)
            losses.append(loss)
        return state, losses

    def _read_later(self, run_chunk: Callable[..., Any], state: mlp.State) -> Any:
        """A chunk's losses are read once the next is launched, so that the devices have work."""
        losses: list[Any] = []
        unread: Any = []
        for index in range(len(self.chunks)):
            state, latest = run_chunk(state, index)
            losses.extend(jax.device_get(unread))
            unread = latest
        return state, [*losses, *jax.device_get(unread)]

    def _new_state(self) -> mlp.State:
        # Copied, since the CPU could otherwise give the donated arrays the memory of `initial`.
        state = jax.tree.map(jnp.copy, self.devices.put(self.initial, WHOLE))
        return jax.block_until_ready(state)

    def _subject(self, name: str, train: Callable[[mlp.State], Any]) -> Subject:
        next_state = [self._new_state()]

        def check(steps: int, result: Any) -> None:
            state, log = result
            assert_equal(state.step, steps)
            close = functools.partial(np.testing.assert_allclose, atol=1e-3)
            jax.tree.map(close, state.weights, self.weights)
            if name in JITS:
                self.devices.assert_each_sent(log.end(), self.losses, rtol=1e-3)
            elif name != PLAIN:
                np.testing.assert_allclose(log, self.losses, rtol=1e-3)
            next_state.append(self._new_state())

        def run(_: int) -> Any:
            state, log = train(next_state.pop())
            return jax.block_until_ready(state), log

        return Subject(name, run, check)


def measure_on(bench: Benchmark, devices: Devices, where: str) -> None:
    """Measure each case on these devices, and set its targets."""
    if bench.wants(case := f"training, {where}"):
        with fj.Outfeed() as outfeed:
            subjects = list(Training(devices, outfeed).subjects())
            bench.measure(case, 4, subjects, steps=TRAINING_STEPS, samples=LOOP_SAMPLES)
        bench.at_most(case, FAST, PLAIN, 1.05)

    with contextlib.ExitStack() as feeds:
        step = EmptyStep(devices, feeds)
        peers = list(step.peers())
        for subject in (step.write, step.read, step.callback):
            if bench.wants(case := f"{subject.__name__}, {where}"):
                bench.measure(case, 4, [*map(subject, JITS), *peers], samples=LOOP_SAMPLES)
                bench.at_most(case, FAST, PLAIN, 1.5)
                bench.at_least(case, ORDINARY, DEBUG_CALLBACK, 1.2)

    if bench.wants(case := f"launch, {where}"):
        with fj.Outfeed() as outfeed:
            subjects = list(launch_subjects(devices, outfeed))
            bench.measure(case, 4, subjects, steps=LAUNCHES, samples=LAUNCH_SAMPLES)
        for name in JITS:
            # Launches that each waited for the step before would cost seven eighths.
            bench.at_most(case, name, WAITING, 0.5)


def main() -> None:
    """Measure on one device, and on four where there are as many."""
    bench = Benchmark("jax-loop", "the time of one step of a Python loop over a jitted function")
    for devices, where in each_count(bench):
        measure_on(bench, devices, where)
    bench.finish()


if __name__ == "__main__":
    main()
