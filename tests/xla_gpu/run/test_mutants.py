"""The suite can fail: each safeguard is taken out of a copy of ferry, and a test must notice."""

import dataclasses
import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[3]

REUSE = "tests/python/jax/test_memory_reuse.py"
STALLS = "tests/xla_gpu/run/test_stalled_streams.py"
ORDER = "tests/xla_gpu/compile/test_order.py::test_calls_that_share_no_data_stay_in_order"
RACE = "nothing orders that with"

pytestmark = pytest.mark.timeout(300)  # The first test builds the library.


@dataclasses.dataclass(frozen=True)
class Mutant:
    file: str
    right: str
    wrong: str
    test: str
    complaint: str


MUTANTS = {
    "no wait for an upload": Mutant(
        "src/feed/upload.c",
        "fy_fence_follow(&call->lease, self->uploaded)",
        "fy_fence_follow(&call->lease, NULL)",
        STALLS,
        f"a copy .* reads .* {RACE} a copy .* writes",
    ),
    "no fence before a device block's reuse": Mutant(
        "src/feed/engine.c",
        "(&call->lease, call->fence, finish_pop, item)",
        "(&call->lease, NULL, finish_pop, item)",
        STALLS,
        f"a copy .* writes .* {RACE} a copy .* reads",
    ),
    "no fence before a pinned block's reuse": Mutant(
        "src/transfer/pipeline.c",
        "return fy_fence_wait(chunk->fence);",
        "return NULL;",
        REUSE,
        "the host wrote to .* the source of a pending copy",
    ),
    "a download beside the program's stream": Mutant(
        "src/feed/engine.c",
        "fy_stream_lease_open(device, args->stream,",
        "fy_stream_lease_open(device, operation->choose ? NULL : args->stream,",
        REUSE,
        f"XLA's (kernel|copy) .* {RACE} a copy|a copy .* {RACE} XLA's (kernel|copy)",
    ),
    "no order token": Mutant(
        "python/ferry/jax/_lowering.py",
        "[ctx.tokens_in.get(ORDERED), *buffers]",
        "[jax._src.lib.mlir.dialects.hlo.create_token(), *buffers]",
        ORDER,
        r">\s+assert module\.(feeds|calls_in_order_by_luck)",
    ),
}


class Copy:
    """ferry's sources, whose library and package take the place of the checkout's."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("cmake", "include", "python", "src"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "CMakeLists.txt", folder)
        (built,) = (path for path in map(pathlib.Path, sys.path) if (path / "ferry").is_dir())
        shutil.copy(built / "ferry" / "_core.abi3.so", folder / "python" / "ferry")
        self._libraries = [folder / "build" / "lib", built / "ferry" / "lib"]
        options = ["-DCMAKE_BUILD_TYPE=None", "-DFERRY_BUILD_TOOLS=OFF"]
        subprocess.run(
            ["cmake", "-GNinja", "-S", folder, "-B", folder / "build", *options], check=True
        )

    def run(self, *tests):
        subprocess.run(["ninja", "--quiet", "-C", self.folder / "build", "ferry"], check=True)
        first = {"LD_LIBRARY_PATH": self._libraries, "PYTHONPATH": [self.folder / "python"]}
        paths = {
            name: os.pathsep.join([*map(str, first[name]), os.environ[name]]) for name in first
        }
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests],
            cwd=ROOT,
            env=os.environ | paths,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return Copy(tmp_path_factory.mktemp("mutant"))


@pytest.mark.parametrize("test", sorted({mutant.test for mutant in MUTANTS.values()}))
def test_the_copy_passes_as_it_is(copy, test):
    outcome = copy.run(test)
    assert outcome.returncode == 0, outcome.stdout


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught(copy, name):
    mutant = MUTANTS[name]
    file = copy.folder / mutant.file
    source = file.read_text()
    assert source.count(mutant.right) == 1, "the source has changed, and the mutant must follow"
    file.write_text(source.replace(mutant.right, mutant.wrong))
    try:
        outcome = copy.run(mutant.test)
    finally:
        file.write_text(source)
    print(outcome.stdout)
    assert outcome.returncode != 0
    assert re.search(mutant.complaint, outcome.stdout)
