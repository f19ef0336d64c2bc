"""Trains a Flax model on all devices from a Grain loader, and resumes from Orbax checkpoints.

Usage: python train_on_mesh.py FOLDER. For a mesh on the CPU, set JAX_NUM_CPU_DEVICES=4.
scripts/suites/libraries names releases of JAX and the libraries that work together.
"""

import math
import pathlib
import sys

import grain
import jax
import numpy as np
import optax
from flax import nnx
from orbax.checkpoint import v1 as ocp
from tqdm import tqdm

import ferry.jax as fj

EXAMPLES, FEATURES, CLASSES, BATCH, EPOCHS, SAVE_EVERY = 990, 16, 4, 48, 4, 12
STEPS = EPOCHS * math.ceil(EXAMPLES / BATCH)  # Each epoch ends with a batch of 30.


def load_example(index):
    """Stands in for reading and decoding a record."""
    inputs = np.random.default_rng(index).normal(size=FEATURES).astype(np.float32)
    return inputs, np.int32(inputs[:CLASSES].argmax())


def make_loader():
    """One iterator over all the epochs, each of which is shuffled anew."""
    epoch = grain.MapDataset.range(EXAMPLES).shuffle(seed=0).map(load_example).batch(BATCH)
    dataset = epoch.repeat(EPOCHS).to_iter_dataset()
    return iter(dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)))


def make_model():
    """A small classifier with dropout, and its optimizer."""
    rngs = nnx.Rngs(0)
    hidden, last = nnx.Linear(FEATURES, 64, rngs=rngs), nnx.Linear(64, CLASSES, rngs=rngs)
    model = nnx.Sequential(hidden, nnx.relu, nnx.Dropout(0.1, rngs=rngs), last)
    return model, nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)


def mean_loss(model, inputs, labels):
    """The mean over the rows that are not padding."""
    errors = optax.softmax_cross_entropy_with_integer_labels(model(inputs.data), labels.data)
    return errors.mean(where=np.arange(BATCH) < labels.sizes[0])


def main(folder):
    """Train, from the folder's latest checkpoint if it has one."""
    jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",)))
    model, optimizer = make_model()
    loader = make_loader()
    saver = ocp.training.Checkpointer(folder)
    if saver.latest:
        wanted = {"state": nnx.state((model, optimizer)), "loader": None}
        saved = saver.load_checkpointables(None, wanted)
        nnx.update((model, optimizer), saved["state"])
        loader.set_state(saved["loader"])
    bar = tqdm(initial=int(optimizer.step[...]), total=STEPS)
    batches = fj.Infeed((f"f32[<={BATCH},{FEATURES}]", f"s32[<={BATCH}]"), sharding=jax.P("data"))
    batches.feed(loader, state=loader.get_state)
    losses = fj.Outfeed()

    def report(message):
        bar.update()
        bar.write(f"step {bar.n}: loss {message.value!s}")

    @nnx.jit
    def train_step(model, optimizer):
        loss, gradients = nnx.value_and_grad(mean_loss)(model, *batches.read())
        optimizer.update(model, gradients)
        losses.write(loss)

    with saver, bar, losses.consume(report):
        for step in range(bar.n + 1, STEPS + 1):
            train_step(model, optimizer)
            if step % SAVE_EVERY == 0:
                state = nnx.state((model, optimizer))
                # The loader has run ahead of the steps. The feed knows where it was at this one.
                saver.save_checkpointables(step, {"state": state, "loader": batches.loader_state()})


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).resolve())
