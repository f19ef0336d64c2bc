"""Finds a file's line ends on the device, in one compiled loop.

The file goes in through an infeed, a chunk at a time. For each chunk the positions of its newlines
come back as a bounded message, and are checked against the bytes that were read.
"""

import argparse
import collections
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ferry
import ferry.jax as fj

CHUNK_BYTES = 1 << 18
NEWLINE = ord("\n")
BAR_WIDTH = 40

chunks = fj.Infeed(ferry.Shape(f"u8[<={CHUNK_BYTES}]"), capacity=8)
line_ends = fj.Outfeed(capacity=8)


def positions_of(mask: jax.Array) -> fj.Bounded:
    """The indices where `mask` is true. On a CPU this is several times as fast as `jnp.nonzero`."""
    counts = lax.associative_scan(jnp.add, mask.astype(jnp.int32))
    slots = jnp.where(mask, counts - 1, mask.size)
    positions = jnp.zeros_like(counts).at[slots].set(jnp.arange(mask.size), mode="drop")
    return fj.Bounded(positions, counts[-1])


@jax.jit
def find_line_ends() -> jax.Array:
    """Send out the line ends of each chunk until there are no more, and count the chunks."""

    def step(state):
        count, (chunk, _) = state
        is_end = chunk.data == NEWLINE  # The padding is zeros, so it holds no newline.
        line_ends.write(positions_of(is_end))
        return count + 1, chunks.try_read()

    def has_chunk(state):
        _, (_, ok) = state
        return ok

    count, _ = lax.while_loop(has_chunk, step, (0, chunks.try_read()))
    return count


class Checker:
    """Keeps each chunk until the device's answer for it has been checked."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.file_bytes = os.fstat(file.fileno()).st_size  # Zero for a pipe.
        self.unchecked: collections.deque[np.ndarray] = collections.deque()
        self.checked_bytes = self.line_ends = self.wrong_chunks = 0

    def read_chunks(self) -> Iterator[np.ndarray]:
        """The file's chunks, for the infeed."""
        while data := self.file.read(CHUNK_BYTES):
            chunk = np.frombuffer(data, np.uint8)
            self.unchecked.append(chunk)
            yield chunk

    def check(self, message) -> None:
        """Compare one message with the oldest chunk."""
        chunk = self.unchecked.popleft()
        self.wrong_chunks += not np.array_equal(message.value, np.flatnonzero(chunk == NEWLINE))
        self.line_ends += message.value.size
        self.checked_bytes += chunk.size
        if sys.stderr.isatty():
            self.show_progress(end="\r")

    def show_progress(self, end: str) -> None:
        """Draw the progress bar."""
        total = max(self.file_bytes, self.checked_bytes)
        done = self.checked_bytes / total if total else 1.0
        bar = "#" * round(done * BAR_WIDTH)
        print(f"[{bar:{BAR_WIDTH}}] {done:4.0%}", end=end, file=sys.stderr, flush=True)


def main() -> None:
    """Run the loop over the file that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="any file, text or binary")
    path = parser.parse_args().file
    try:
        with open(path, "rb") as file:
            checker = Checker(file)
            chunks.feed(checker.read_chunks())
            with line_ends.consume(checker.check):
                steps = int(find_line_ends())
    except (OSError, jax.errors.JaxRuntimeError) as error:
        sys.exit(f"line_ends: {error}")
    checker.show_progress(end="\n")

    if missed := checker.wrong_chunks + len(checker.unchecked):
        sys.exit(f"line_ends: the device's answer is wrong or missing for {missed} chunks")
    print(
        f"{checker.line_ends:,} line ends in {checker.checked_bytes:,} bytes, found by a {steps:,}-"
        f"step JAX loop on {jax.local_devices()[0]}: they match the file"
    )


if __name__ == "__main__":
    main()
