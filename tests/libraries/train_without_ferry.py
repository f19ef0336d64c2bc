"""The job of examples/train_on_mesh.py with JAX alone. Change the two together.

As there, a step is compiled once, and the loop waits for no loss.
"""

import math
import pathlib
import sys

import grain
import jax
import numpy as np
import optax
from flax import nnx
from jax.experimental import io_callback
from orbax.checkpoint import v1 as ocp
from tqdm import tqdm

EXAMPLES, FEATURES, CLASSES, BATCH, EPOCHS, SAVE_EVERY = 990, 16, 4, 48, 4, 12
STEPS = EPOCHS * math.ceil(EXAMPLES / BATCH)  # Each epoch ends with a batch of 30.


def load_example(index):
    """Stands in for reading and decoding a record."""
    inputs = np.random.default_rng(index).normal(size=FEATURES).astype(np.float32)
    return inputs, np.int32(inputs[:CLASSES].argmax())


def pad(batch):
    """Fill a short batch up, so that it has the others' shape, and say which rows are real."""
    (inputs, labels), rows = batch, (0, BATCH - len(batch[0]))
    return np.pad(inputs, (rows, (0, 0))), np.pad(labels, rows), np.arange(BATCH) < len(labels)


def make_loader():
    """One iterator over all the epochs, each of which is shuffled anew."""
    epoch = grain.MapDataset.range(EXAMPLES).shuffle(seed=0).map(load_example).batch(BATCH)
    dataset = epoch.map(pad).repeat(EPOCHS).to_iter_dataset()
    return iter(dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)))


def make_model():
    """A small classifier with dropout, and its optimizer."""
    rngs = nnx.Rngs(0)
    hidden, last = nnx.Linear(FEATURES, 64, rngs=rngs), nnx.Linear(64, CLASSES, rngs=rngs)
    model = nnx.Sequential(hidden, nnx.relu, nnx.Dropout(0.1, rngs=rngs), last)
    return model, nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)


def mean_loss(model, inputs, labels, live):
    """The mean over the rows that are not padding."""
    errors = optax.softmax_cross_entropy_with_integer_labels(model(inputs), labels)
    return errors.mean(where=live)


def main(folder):
    """Train, from the folder's latest checkpoint if it has one."""
    jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",)))
    model, optimizer = make_model()
    loader = make_loader()
    saver = ocp.training.Checkpointer(folder)
    if saver.latest:
        wanted = {"state": nnx.state((model, optimizer)), "loader": loader}
        saved = saver.load_checkpointables(None, wanted)
        nnx.update((model, optimizer), saved["state"])
    bar = tqdm(initial=int(optimizer.step[...]), total=STEPS)

    def report(loss):
        bar.update()
        bar.write(f"step {bar.n}: loss {loss!s}")

    @nnx.jit
    def train_step(model, optimizer, batch):
        loss, gradients = nnx.value_and_grad(mean_loss)(model, *batch)
        optimizer.update(model, gradients)
        io_callback(report, None, loss, ordered=True)

    with saver, bar:
        for step, batch in enumerate(loader, bar.n + 1):
            train_step(model, optimizer, jax.device_put(batch, jax.P("data")))
            if step % SAVE_EVERY == 0:
                state = nnx.state((model, optimizer))
                saver.save_checkpointables(step, {"state": state, "loader": loader})
        jax.effects_barrier()


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).resolve())
