"""One Metropolis chain on each device, with live progress from all of them.

The chains sample a normal distribution. With no GPU they run on four CPU devices.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

import ferry.jax as fj

MEAN, DEVIATION = 3.0, 2.0
BLOCKS, BLOCK_STEPS = 50, 2000

jax.config.update("jax_num_cpu_devices", 4)
draws = fj.Outfeed()


def log_density(x: jax.Array) -> jax.Array:
    """The target, up to a constant."""
    return -0.5 * ((x - MEAN) / DEVIATION) ** 2


def step(x: jax.Array, noise: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Propose a move, and accept it by Metropolis's rule."""
    jump, threshold = noise
    proposal = x + 2 * DEVIATION * jump
    x = jnp.where(jnp.log(threshold) < log_density(proposal) - log_density(x), proposal, x)
    return x, x


def run_chain(start: jax.Array) -> jax.Array:
    """Send out each block of draws as it is made, so that none piles up on the device."""

    def block(x, key):
        jumps, thresholds = jax.random.split(key)
        noise = jax.random.normal(jumps, BLOCK_STEPS), jax.random.uniform(thresholds, BLOCK_STEPS)
        x, samples = lax.scan(step, x, noise)
        draws.write(samples)
        return x, None

    key = jax.random.fold_in(jax.random.key(0), lax.axis_index("chain"))
    end, _ = lax.scan(block, start[0], jax.random.split(key, BLOCKS))
    return end[None]


def main() -> None:
    """Run the chains, and summarise each."""
    devices = jax.local_devices()
    chains: dict[int, list[np.ndarray]] = {device.id: [] for device in devices}

    def collect(message):
        chains[message.device].append(message.value)
        states = (f"chain {id_}: {len(blocks) / BLOCKS:4.0%}" for id_, blocks in chains.items())
        print("\r" + "  ".join(states), end="", file=sys.stderr, flush=True)

    mesh, each = jax.sharding.Mesh(devices, ("chain",)), PartitionSpec("chain")
    sample = jax.jit(jax.shard_map(run_chain, mesh=mesh, in_specs=each, out_specs=each))
    with draws.consume(collect):
        sample(jnp.zeros(len(devices))).block_until_ready()
    print(file=sys.stderr)

    for id_, blocks in chains.items():
        kept = np.concatenate(blocks[1:])  # The first block is warm-up.
        print(f"chain {id_}: {kept.size} draws, mean {kept.mean():.2f}, deviation {kept.std():.2f}")


if __name__ == "__main__":
    main()
