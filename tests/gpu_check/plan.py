"""The steps of each part of the check."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import machine
from steps import FAILED, SKIPPED, Result, Step

BUNDLE = Path(__file__).resolve().parents[1]
GOLDEN_FILES = BUNDLE / "tests" / "data"
MOST_JAX_DEVICES = 4
# Benchmarks come in order of use to a reader, since a short run loses the last ones.
C_BENCHMARKS = (
    *("transfer", "algorithms", "readback", "queued", "duplex", "devices"),
    *("trees", "pinning", "cold"),
)
# The conformance tests that never stall a stream, and so pass where streams take turns.
UNSTALLED_GROUPS = ("golden", "dynamic", "feeds")
# As in some containers. The first is CUDA's variable, and the second HIP's.
ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1", "GPU_MAX_HW_QUEUES": "1"}

Steps = Iterator[Step | Result]


def _prepend(variable: str, *folders: Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))}


@dataclasses.dataclass(frozen=True)
class Setup:
    gpu: machine.Gpu
    plugin: str | None
    quick: bool
    scratch: Path

    def step(self, name: str, *command: str | Path, **settings: str) -> Step:
        environment = {
            "FERRY_TEST_PLATFORM": self.gpu.platform,
            # Several processes share the GPU.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Naming the GPU makes JAX fail where it would have fallen back to the CPU.
            "JAX_PLATFORMS": "cpu" if self.gpu.platform == "host" else f"{self.gpu.platform},cpu",
            # The bundle may be read-only. With no cache at all, each process compiles JAX again.
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            **_prepend("PYTHONPATH", BUNDLE / "python"),
            **_prepend("LD_LIBRARY_PATH", BUNDLE / "lib"),
        }
        return Step(name, list(command), environment | settings)

    def benchmark(self, name: str, *command: str | Path, **settings: str) -> Step:
        options = ["--json", *(["--quick"] if self.quick else [])]
        step = self.step(f"benchmark {name}", *command, *options, **settings)
        return dataclasses.replace(step, prints_json=True)

    def pytest(self, name: str, *arguments: str | Path, **settings: str) -> Step:
        temporary = self.scratch / name.replace(" ", "-")
        junit_file = temporary.with_suffix(".xml")
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={temporary}"]
        options += ["--continue-on-collection-errors", f"--junit-xml={junit_file}"]
        step = self.step(name, sys.executable, "-m", "pytest", *options, *arguments, **settings)
        return dataclasses.replace(step, junit_file=junit_file)


def _program(name: str) -> Path:
    return BUNDLE / "bin" / name


def c_tests(setup: Setup) -> Steps:
    yield setup.step("conformance", _program("conformance_test"), GOLDEN_FILES)
    yield setup.step("stream a file", _program("stream_file"), _program("conformance_test"))
    yield setup.step("load", _program("load_crowd_test"), "8000" if setup.quick else "100000")
    yield setup.step("soak and idle", _program("load_soak_test"))
    yield setup.step("fork and exit", _program("load_process_test"))
    for group in (*UNSTALLED_GROUPS, "properties"):
        command = [_program("conformance_test"), GOLDEN_FILES]
        yield setup.step(f"{group}, one queue", *command, FERRY_TEST_GROUP=group, **ONE_QUEUE)


def sanitized_tests(setup: Setup) -> Steps:
    tool = machine.find_sanitizer()
    if tool is None or setup.gpu.platform != "cuda" or not setup.gpu.is_real:
        yield Result("compute-sanitizer", SKIPPED, "It needs the CUDA Toolkit and an NVIDIA GPU.")
        return
    # Some tests make the driver refuse a call on purpose.
    memcheck = [tool, "--tool", "memcheck", "--error-exitcode", "1", "--report-api-errors", "no"]
    # The tool may run streams one at a time.
    for group in UNSTALLED_GROUPS:
        command = [*memcheck, _program("conformance_test"), GOLDEN_FILES]
        yield setup.step(f"compute-sanitizer, {group}", *command, FERRY_TEST_GROUP=group)
    yield setup.step("compute-sanitizer, load", *memcheck, _program("load_crowd_test"), "2000")


def python_tests(setup: Setup) -> Steps:
    tests = BUNDLE / "tests" / "python"
    yield setup.pytest("Python tests", tests, "-m", "on_device", "--ignore", tests / "jax")


def jax_tests(setup: Setup) -> Steps:
    """A process for each file, since XLA aborts on some faults and compiles slowly for a GPU.

    In a rehearsal on the host, one CPU device works as a GPU does, on the caller's thread.
    """
    settings = {
        "FERRY_TEST_DEVICES": str(min(len(setup.gpu.devices), MOST_JAX_DEVICES)),
        "FERRY_TEST_DISPATCH": "synchronous",
    }
    for file in sorted((BUNDLE / "tests" / "python" / "jax").glob("test_*.py")):
        yield setup.pytest(f"JAX {file.stem}", file, **settings)


def pjrt_examples(setup: Setup) -> Steps:
    if setup.plugin is None:
        yield Result("PJRT", FAILED, "JAX has no plugin for this platform; name one with --plugin.")
        return
    yield setup.step("PJRT loop", _program("pjrt_loop"), setup.plugin)
    yield setup.step("PJRT adoption", _program("pjrt_adopt"), setup.plugin)
    if setup.gpu.platform == "host":
        yield Result("PJRT send and recv", SKIPPED, "The CPU plugin has no host transfers.")
    else:
        yield setup.step("PJRT send and recv", _program("pjrt_channels"), setup.plugin)


def c_benchmarks(setup: Setup) -> Steps:
    bench: list[str | Path] = [_program("ferry-bench"), "--platform", setup.gpu.platform]
    for name in C_BENCHMARKS:
        yield setup.benchmark(name, *bench, name)
    sizes = ["--sizes", "4K,1M" if setup.quick else "4K,1M,64M"]
    for name in ("transfer", "duplex"):
        yield setup.benchmark(f"{name}, one queue", *bench, name, *sizes, **ONE_QUEUE)


def jax_benchmarks(setup: Setup) -> Steps:
    for name in ("loop", "transfers", "feeds", "callbacks", "frameworks"):
        yield setup.benchmark(f"{name} in JAX", sys.executable, BUNDLE / f"bench/jax/{name}.py")


PARTS: dict[str, Callable[[Setup], Steps]] = {
    "c": c_tests,
    "sanitizer": sanitized_tests,
    "python": python_tests,
    "jax": jax_tests,
    "pjrt": pjrt_examples,
    "jax-bench": jax_benchmarks,
    "c-bench": c_benchmarks,
}
PARALLEL_PARTS = ("jax",)
BENCHMARK_PARTS = ("c-bench", "jax-bench")
