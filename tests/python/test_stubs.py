"""The stubs and the module say the same."""

import os
import pathlib
import subprocess
import sys

import pytest

import ferry


def test_the_stubs_match_the_extension(tmp_path):
    pytest.importorskip("mypy")
    package = pathlib.Path(ferry.__file__).parent
    assert (package / "py.typed").exists()
    command = [sys.executable, "-m", "mypy.stubtest", "ferry._core"]
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    assert subprocess.call(command, cwd=tmp_path, env=environment) == 0
