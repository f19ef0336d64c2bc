"""The examples, run as a user would run them."""

import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest

EXAMPLES = pathlib.Path(__file__).parents[3] / "examples"


def run(name, *args, stdin=b""):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *args],
        input=stdin,
        capture_output=True,
        timeout=60,
        check=False,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_the_training_loop_learns_the_weights():
    status, out, errors = run("train_loop.py")
    assert status == 0, errors
    assert re.findall(r"step +(\d+): loss", out) == ["0", "50", "100", "150", "200", "250"]
    assert float(re.search(r"300 steps; every weight is within ([\d.]+)", out)[1]) < 0.02


def test_the_sampler_reports_each_chain():
    status, out, errors = run("sampler.py")
    assert status == 0, errors
    chains = re.findall(r"chain \d+: 98000 draws, mean ([\d.]+), deviation ([\d.]+)", out)
    assert len(chains) == errors.split("\r")[-1].count("100%") > 0
    assert " 50%" in errors
    np.testing.assert_allclose(np.array(chains, float), [(3, 2)] * len(chains), atol=0.1)


@pytest.mark.parametrize(
    "data",
    [b"", b"\n" * (1 << 18) + np.random.default_rng(0).bytes(3_000_001)],
    ids=["empty", "binary"],
)
def test_line_ends_are_found_in_any_file(data, tmp_path):
    (tmp_path / "file").write_bytes(data)
    status, out, errors = run("line_ends.py", tmp_path / "file")
    assert status == 0, errors
    count = data.count(b"\n")
    assert out.startswith(f"{count:,} line ends in {len(data):,} bytes")
    assert "#] 100%" in errors


def test_line_ends_reads_a_pipe():
    status, out, errors = run("line_ends.py", "/dev/stdin", stdin=b"one\ntwo\nthree")
    assert status == 0, errors
    assert out.startswith("2 line ends in 13 bytes")


def test_line_ends_reports_a_missing_file(tmp_path):
    status, _, errors = run("line_ends.py", tmp_path / "absent")
    assert status == 1
    assert re.fullmatch(r"line_ends: .*No such file.*absent'\n", errors)
