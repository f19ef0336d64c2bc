"""PyTorch's `unique` inside a jitted JAX function, on XLA's own buffers and stream.

The length of its result depends on the data, which JAX alone cannot express.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ferry
import ferry.jax as fj

WORDS = 10_000


def on_stream(context: fj.CallContext) -> Any:
    """Makes PyTorch queue its work on the program's stream, if there is one."""
    if context.stream is None:
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(context.stream, context.device.ordinal))


def unique(context: fj.CallContext, outputs: list[ferry.Buffer], x: ferry.Buffer) -> list[int]:
    """Write the distinct values and how often each occurs, and return the lengths of both."""
    with on_stream(context):
        found = torch.unique(torch.from_dlpack(x), return_counts=True)
        for output, values in zip(outputs, found, strict=True):
            torch.from_dlpack(output)[: len(values)] = values
    return [len(values) for values in found]


@jax.jit
def summarize(words: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The number of distinct words, the commonest one, and its count."""
    values, counts = fj.device_call(unique, [ferry.Shape(f"s32[<={WORDS}]")] * 2, words)
    distinct = values.sizes[0]
    best = jnp.argmax(jnp.where(jnp.arange(WORDS) < distinct, counts.data, 0))
    return distinct, values.data[best], counts.data[best]


def main() -> None:
    """Summarize texts with vocabularies of three sizes, under one compilation."""
    random = np.random.default_rng(0)
    for vocabulary in (10, 1000, 100_000):
        words = random.integers(vocabulary, size=WORDS, dtype=np.int32)
        distinct, word, count = map(int, summarize(words))
        print(f"{distinct} distinct words; {word} occurs {count} times")

        counts = np.bincount(words)
        if (distinct, word, count) != (np.count_nonzero(counts), counts.argmax(), counts.max()):
            raise SystemExit("NumPy disagrees")


if __name__ == "__main__":
    main()
