"""What the JAX benchmarks share: taking turns, checking results, and the report."""

import argparse
import ctypes
import dataclasses
import functools
import gc
import importlib.util
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

EMPTY_HANDLER = "empty C handler"
COMPILER = os.environ.get("CC", "cc")
UNTIMED_STEPS = 4
SAMPLES, QUICK_SAMPLES = 15, 3
# On the CPU JAX shares an array that starts on a cache line, and copies any other.
UNSHAREABLE_OFFSET = 16


@dataclasses.dataclass(frozen=True)
class Case:
    """What crosses in one step: `leaves` arrays of int32, in a tuple unless there is only one."""

    name: str
    leaves: int
    leaf_bytes: int

    @property
    def bytes(self) -> int:
        """The size of the whole value."""
        return self.leaves * self.leaf_bytes

    def value(self, seed: int = 0) -> Any:
        """Arrays in which every element differs from every other."""
        rows = np.arange(seed, seed + self.bytes // 4, dtype=np.int32).reshape(self.leaves, -1)
        return rows[0] if self.leaves == 1 else tuple(rows)


TINY = Case("4 B", 1, 4)
SMALL = Case("4 KiB", 1, 4 << 10)
MANY = Case("32 leaves of 64 B", 32, 64)
LARGE = Case("1 MiB", 1, 1 << 20)
HUGE = Case("16 MiB", 1, 16 << 20)


@dataclasses.dataclass(frozen=True)
class Subject:
    """One way to do a job.

    `run(steps)` takes that many steps of a loop, and returns once they are complete.
    `check(steps, result)` is given what it returned, off the clock, and raises if that is wrong.
    """

    name: str
    run: Callable[[int], Any]
    check: Callable[[int, Any], None]

    def sample(self, steps: int) -> tuple[float, float]:
        """Nanoseconds a step in one checked run: on the clock, and of CPU time in all threads."""
        start, cpu_start = time.perf_counter_ns(), time.process_time_ns()
        result = self.run(steps)
        elapsed, cpu = time.perf_counter_ns() - start, time.process_time_ns() - cpu_start
        self.check(steps, result)
        return elapsed / steps, cpu / steps

    def peak_bytes(self, steps: int) -> int | None:
        """How far one checked run raises the resident set, where Linux will tell."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        try:
            pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        except OSError:
            return None
        before = _resident_bytes("VmRSS")
        result = self.run(steps)
        peak = _resident_bytes("VmHWM")
        self.check(steps, result)
        return max(0, peak - before)


def _resident_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def placed(value: Any, offset: int) -> Any:
    """The same elements, starting that many bytes into a cache line."""
    room = np.empty(value.nbytes + 64, np.uint8)
    start = (offset - room.ctypes.data) % 64
    moved = room[start : start + value.nbytes].view(value.dtype)
    moved[...] = value
    return moved


def assert_equal(actual: Any, expected: Any) -> None:
    """Raise unless two pytrees have the same structure and elements."""
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


class Benchmark:
    """Reads the command line, measures subjects, and prints a table or one line of JSON."""

    def __init__(self, name: str, summary: str) -> None:
        parser = argparse.ArgumentParser(description=summary)
        parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
        parser.add_argument("--quick", action="store_true", help="take few and short samples")
        parser.add_argument("--only", default="", metavar="TEXT", help="the cases named with TEXT")
        self._options = parser.parse_args()
        self._sample_ns = 20e6 if self._options.quick else 80e6
        self._name = name
        self._rows: list[dict[str, Any]] = []
        self._targets: list[dict[str, Any]] = []
        self._notes: list[str] = []
        self._medians: dict[tuple[str, str], float] = {}
        self._print(f"{name}: {summary}\nJAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
        if on_standin():
            self._print("The driver is a stand-in, so results are checked and nothing is timed.")
        else:
            columns = f"{'case':42} {'subject':24} {'median':>10} {'p99':>10} {'CPU':>10}"
            self._print(f"{columns}     GB/s")

    def wants(self, case: str) -> bool:
        """Whether the command line asks for this case."""
        return self._options.only in case

    def measure(
        self,
        case: str,
        step_bytes: int,
        subjects: Sequence[Subject],
        *,
        steps: int | None = None,
        samples: int = SAMPLES,
        with_memory: bool = False,
    ) -> None:
        """Time the subjects in turns, so that a change in the machine's load reaches all alike.

        A sample has `steps` steps or, by default, as many as fill a fixed time. `with_memory`
        adds a run of each subject for its peak memory.
        """
        if on_standin():
            self._check(case, step_bytes, subjects, steps or UNTIMED_STEPS)
            return
        counts = [self._warm_up(subject, steps) for subject in subjects]
        gc.collect()
        turns = [
            [subject.sample(count) for subject, count in zip(subjects, counts, strict=True)]
            for _ in range(QUICK_SAMPLES if self._options.quick else samples)
        ]
        for subject, (times, cpu_times) in zip(subjects, np.moveaxis(turns, 0, 2), strict=True):
            median, p99 = np.percentile(times, [50, 99]).round(1).tolist()
            cpu = np.median(cpu_times).round(1).item()
            self._medians[case, subject.name] = median
            row = {"case": case, "subject": subject.name, "bytes": step_bytes}
            row |= {"median_ns": median, "p99_ns": p99, "cpu_ns": cpu}
            peak = subject.peak_bytes(counts[subjects.index(subject)]) if with_memory else None
            self._rows.append(row if peak is None else row | {"peak_bytes": peak})
            self._print(
                f"{case if subject is subjects[0] else '':42} {subject.name:24} "
                f"{_time_label(median):>10} {_time_label(p99):>10} {_time_label(cpu):>10} "
                f"{step_bytes / median:8.3f}{'' if peak is None else f'  in {peak >> 20} MiB'}"
            )

    def _check(self, case: str, step_bytes: int, subjects: Sequence[Subject], steps: int) -> None:
        for subject in subjects:
            subject.check(steps, subject.run(steps))
            self._rows.append({"case": case, "subject": subject.name, "bytes": step_bytes})
            self._print(f"{case if subject is subjects[0] else '':42} {subject.name:24} right")

    def _warm_up(self, subject: Subject, steps: int | None) -> int:
        """Compile and run the subject, and find how many steps fill a sample unless that is given.

        This goes by CPU time, since a delay must not pass for a slow step: in a run of too few, the
        launch would be all that is measured.
        """
        if steps is not None:
            subject.sample(steps)
            return steps
        steps = 4
        subject.sample(steps)
        while (cpu_ns := subject.sample(steps)[1]) * steps < self._sample_ns / 2:
            steps *= 4
        return max(4, round(self._sample_ns / cpu_ns))

    def at_least(self, case: str, subject: str, peer: str, speedup: float) -> None:
        """A target for the subject's speed over the peer's. It is left out unless both ran."""
        self._add_target(case, subject, peer, speedup, at_most=False)

    def at_most(self, case: str, subject: str, peer: str, cost: float) -> None:
        """The same for the subject's time over the peer's."""
        self._add_target(case, subject, peer, cost, at_most=True)

    def _add_target(self, case: str, subject: str, peer: str, target: float, at_most: bool) -> None:
        ours, theirs = self._medians.get((case, subject)), self._medians.get((case, peer))
        if ours is not None and theirs is not None:
            ratio = ours / theirs if at_most else theirs / ours
            self._targets.append(
                {
                    "case": f"{case}, {subject}",
                    "peer": peer,
                    "ratio": round(ratio, 3),
                    "target": target,
                    "at_most": at_most,
                    "met": ratio <= target if at_most else ratio >= target,
                }
            )

    def note(self, text: str) -> None:
        """Something that a reader of the figures must know."""
        self._notes.append(text)

    def finish(self) -> None:
        """Print the targets and the notes, or the whole report as JSON."""
        self._print("")
        for target in self._targets:
            measure, bound = ("cost", "most") if target["at_most"] else ("speed", "least")
            self._print(
                f"{'met' if target['met'] else 'MISSED':6} {target['case']:54} "
                f"{target['ratio']:7.2f}x the {measure} of {target['peer']} "
                f"(at {bound} {target['target']:g}x)"
            )
        for note in self._notes:
            self._print(note)
        if self._options.json:
            report = {"benchmark": self._name, "quick": self._options.quick, "jax": jax.__version__}
            report |= {"standin": on_standin(), "notes": self._notes}
            print(json.dumps(report | {"rows": self._rows, "targets": self._targets}))

    def _print(self, line: str) -> None:
        if not self._options.json:
            print(line, flush=True)


def _time_label(ns: float) -> str:
    if ns < 1e3:
        return f"{ns:.1f} ns"
    return f"{ns / 1e3:.2f} us" if ns < 1e6 else f"{ns / 1e6:.2f} ms"


def on_cpu() -> bool:
    """Whether programs run where Python can touch their buffers, as some of the peers need."""
    return jax.default_backend() == "cpu"


def on_standin() -> bool:
    """Whether the GPU is an imitation, whose times would say nothing of a real one."""
    is_named = "FERRY_STANDIN" in os.environ or jax.devices()[0].device_kind.startswith("Stand-in")
    return is_named and not on_cpu()


def has_pytorch() -> bool:
    """Whether PyTorch is installed, and can use the kind of device that JAX is on."""
    if importlib.util.find_spec("torch") is None or on_standin():
        return False
    return on_cpu() or bool(importlib.import_module("torch").cuda.is_available())


def has_compiler() -> bool:
    """Whether `load_c` can work. A GPU machine that was only given a bundle may have none."""
    return shutil.which(COMPILER) is not None


def load_c(name: str, *options: str) -> ctypes.CDLL:
    """Compile a C file of this folder, with XLA's headers on the path, and load it."""
    source = pathlib.Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, f"{source.stem}.so")
        command = [COMPILER, "-O3", "-shared", "-fPIC", source, "-o", library]
        subprocess.run([*command, "-isystem", jax.ffi.include_dir(), *options], check=True)
        return ctypes.CDLL(library)


def call_empty_handler(result_spec: Any, *args: Any) -> Any:
    """In a program, a custom call that does nothing: the floor under every way to the host."""
    specs, structure = jax.tree.flatten(result_spec)
    call = jax.ffi.ffi_call(_register_empty_handler(), specs, has_side_effect=True)
    return structure.unflatten(call(*jax.tree.leaves(args)))


@functools.cache
def _register_empty_handler() -> str:
    target = "bench_empty"
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(load_c("empty.c").empty_handler))
    return target
