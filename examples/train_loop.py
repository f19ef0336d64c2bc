"""A whole training run as one compiled loop, fed by a Python iterator.

The loop runs until the iterator ends, and its losses are printed while it runs.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ferry.jax as fj

BATCH, FEATURES, STEPS = 128, 16, 300
LEARNING_RATE = 0.02
TRUE_WEIGHTS = np.linspace(-1, 1, FEATURES)

batches = fj.Infeed(
    {
        "inputs": jax.ShapeDtypeStruct((BATCH, FEATURES), jnp.float32),
        "targets": jax.ShapeDtypeStruct((BATCH,), jnp.float32),
    }
)
losses = fj.Outfeed()


def load_batches() -> Iterator[dict[str, np.ndarray]]:
    """Stands in for a data loader. It runs on a thread of its own, ahead of the device."""
    random = np.random.default_rng(0)
    for _ in range(STEPS):
        inputs = random.normal(size=(BATCH, FEATURES))
        yield {"inputs": inputs, "targets": inputs @ TRUE_WEIGHTS + random.normal(0, 0.1, BATCH)}


def squared_error(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    """The loss of a linear model."""
    return jnp.mean((batch["inputs"] @ weights - batch["targets"]) ** 2)


@jax.jit
def train(weights: jax.Array) -> jax.Array:
    """Take one step of gradient descent for each batch, until there are no more."""

    def step(state):
        weights, (batch, _) = state
        loss, gradient = jax.value_and_grad(squared_error)(weights, batch)
        losses.write(loss)
        return weights - LEARNING_RATE * gradient, batches.try_read()

    def has_batch(state):
        _, (_, ok) = state
        return ok

    weights, _ = lax.while_loop(has_batch, step, (weights, batches.try_read()))
    return weights


def report(message) -> None:
    """Print some of the losses."""
    if message.sequence % 50 == 0:
        print(f"step {message.sequence:3}: loss {message.value:.4f}")


def main() -> None:
    """Train, and compare the result with the weights that made the data."""
    batches.feed(load_batches())
    with losses.consume(report):
        weights = np.asarray(train(jnp.zeros(FEATURES)))
    error = np.abs(weights - TRUE_WEIGHTS).max()
    print(f"{losses.stats().read} steps; every weight is within {error:.4f} of the truth")


if __name__ == "__main__":
    main()
