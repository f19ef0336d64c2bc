"""Training with Flax, Grain and Orbax ends the same with ferry as without, bit for bit."""

import contextlib
import itertools
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax import nnx
from orbax.checkpoint import v1 as ocp

import ferry.jax as fj
import train_on_mesh as example
import train_without_ferry as peer
from train_on_mesh import BATCH, EPOCHS, FEATURES, SAVE_EVERY, STEPS

pytestmark = pytest.mark.timeout(600)

EXAMPLE, PEER = pathlib.Path(example.__file__), pathlib.Path(peer.__file__)
EPOCH_STEPS = STEPS // EPOCHS
# Some steps past a checkpoint that is in the middle of the second epoch.
FATAL_STEP = 2 * SAVE_EVERY + 5


class Output(NamedTuple):
    losses: dict[int, str]  # By step, as printed, which tells any two float32 values apart.
    errors: str


def run(program, folder, *, killed_at=None):
    """Runs a job, and returns once its workers have gone too: they hold its output open."""
    killer = [PEER.with_name("run_until.py"), f"step {killed_at}:"] if killed_at else []
    command = [sys.executable, *killer, program, folder]
    with tempfile.TemporaryFile("w+") as errors:
        job = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
        )
        try:
            job.wait()
        finally:
            # Grain's workers outlive a killed parent. Python's resource tracker ignores this
            # signal, and so stays to remove their shared memory.
            if job.returncode != 0:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGTERM)
        log, _ = job.communicate()
        errors.seek(0)
        lines = re.findall(r"step (\d+): loss (\S+)", log)
        output = Output({int(step): loss for step, loss in lines}, errors.read())
    assert job.returncode == (-signal.SIGKILL if killed_at else 0), output.errors
    return output


def bits(state):
    """Each array of an NNX state, random keys too, by its path."""

    def of(array):
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        return array.dtype, array.shape, np.asarray(array).tobytes()

    return {jax.tree_util.keystr(path): of(x) for path, x in jax.tree.leaves_with_path(state)}


def final_state(folder):
    with ocp.training.Checkpointer(folder) as saver:
        wanted = {"state": nnx.state(example.make_model())}
        return bits(saver.load_checkpointables(STEPS, wanted)["state"])


@pytest.fixture(scope="module", autouse=True)
def _on_a_mesh():
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        yield


class Expected(NamedTuple):
    losses: dict[int, str]
    state: dict


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """What the job gives with no ferry and no interruption."""
    assert example.EXAMPLES % BATCH % 4, "the mesh is not to divide an epoch's last batch"
    folder = tmp_path_factory.mktemp("peer")
    losses = run(PEER, folder).losses
    assert list(losses) == list(range(1, STEPS + 1))
    assert float(losses[STEPS]) < float(losses[1]) / 4
    return Expected(losses, final_state(folder))


def test_the_example_is_killed_and_resumed_and_ends_the_same(expected, tmp_path):
    killed = run(EXAMPLE, tmp_path, killed_at=FATAL_STEP)
    assert killed.losses == {step: expected.losses[step] for step in range(1, FATAL_STEP + 1)}

    resumed = run(EXAMPLE, tmp_path)
    saved = min(resumed.losses) - 1
    assert saved > EPOCH_STEPS
    assert saved % EPOCH_STEPS != 0
    assert resumed.losses == {step: expected.losses[step] for step in range(saved + 1, STEPS + 1)}
    assert final_state(tmp_path) == expected.state
    assert f"| {STEPS}/{STEPS} [" in resumed.errors, "the progress bar did not fill"


def test_a_resume_from_the_iterators_own_state_differs(expected, tmp_path):
    """The feed is kept short, so that data is left, and the loader is given time to fill it."""
    source = EXAMPLE.read_text()
    for old, new in {
        "num_workers=2": "num_workers=0",
        "sharding=": "capacity=4, sharding=",
        "batches.loader_state()": "once_ahead(state, batches, loader.get_state)",
        "def main(": "def once_ahead(state, feed, get_state):\n"
        "    jax.block_until_ready(state)\n"
        "    while feed.stats().written == feed.stats().read: pass\n"
        "    return get_state()\n"
        "def main(",
    }.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    mutant, folder = tmp_path / "mutant.py", tmp_path / "checkpoints"
    mutant.write_text(source)

    killed = run(mutant, folder, killed_at=FATAL_STEP)
    assert killed.losses.items() <= expected.losses.items()
    resumed = run(mutant, folder, killed_at=FATAL_STEP + SAVE_EVERY)
    assert min(resumed.losses) > EPOCH_STEPS
    assert not resumed.losses.items() & expected.losses.items()


def test_the_example_has_no_more_lines():
    def lines_of_code(source):
        bare = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
        return [line for line in bare.splitlines() if line.strip()]

    for count in (str.splitlines, lines_of_code):
        assert len(count(EXAMPLE.read_text())) <= len(count(PEER.read_text()))


def test_a_compiled_loop_for_each_epoch_ends_the_same(expected):
    model, optimizer = example.make_model()
    spec = (f"f32[<={BATCH},{FEATURES}]", f"s32[<={BATCH}]")
    batches, losses = fj.Infeed(spec, sharding=jax.P("data")), fj.Outfeed()

    def step(state):
        model, optimizer, (batch, _) = state
        loss, gradients = nnx.value_and_grad(example.mean_loss)(model, *batch)
        optimizer.update(model, gradients)
        losses.write(loss)
        return model, optimizer, batches.try_read()

    @nnx.jit
    def train_to_the_mark(model, optimizer):
        nnx.while_loop(lambda state: state[2][1], step, (model, optimizer, batches.try_read()))

    def train(loader, queued, epochs):
        for _ in range(queued):
            epoch = itertools.islice(loader, EPOCH_STEPS)
            batches.feed(epoch, end_epoch=True, state=loader.get_state)
        for _ in range(epochs):
            before = int(optimizer.step[...])
            train_to_the_mark(model, optimizer)
            assert optimizer.step[...] == before + EPOCH_STEPS

    with contextlib.closing(example.make_loader()) as loader, batches, losses:
        train(loader, queued=EPOCHS, epochs=1)
        # What has been loaded beyond the first epoch is thrown away, and loaded again.
        batches.clear()
        loader.set_state(batches.loader_state())
        train(loader, queued=EPOCHS - 1, epochs=EPOCHS - 1)
    assert [str(message.value) for message in losses] == list(expected.losses.values())
    assert bits(nnx.state((model, optimizer))) == expected.state


def test_the_other_job_with_prefetch_ends_the_same(expected):
    model, optimizer = peer.make_model()
    losses = []

    @nnx.jit
    def train_step(model, optimizer, batch):
        loss, gradients = nnx.value_and_grad(peer.mean_loss)(model, *batch)
        optimizer.update(model, gradients)
        return loss

    with contextlib.closing(peer.make_loader()) as loader:
        for steps in (FATAL_STEP, None):
            with fj.prefetch(loader, jax.P("data"), state=loader.get_state) as batches:
                for batch in itertools.islice(batches, steps):
                    losses.append(train_step(model, optimizer, batch))
            loader.set_state(batches.loader_state())
    assert list(map(str, fj.device_get(losses))) == list(expected.losses.values())
    assert bits(nnx.state((model, optimizer))) == expected.state
