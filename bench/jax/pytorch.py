"""PyTorch's best ways to do the work of transfers.py: pinned memory, and copies that do not block.

On the CPU it has one device and no pinned memory, so those are plain copies.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
import torch
from harness import on_cpu


def device_for(device: jax.Device) -> torch.device:
    """PyTorch's name for one of JAX's devices."""
    return torch.device("cpu") if on_cpu() else torch.device("cuda", device.local_hardware_id)


def synchronize(devices: Iterable[torch.device]) -> None:
    """Wait for all the work on these devices."""
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)


class Loop:
    """The loop over a small step, whose batches are split by rows among the devices."""

    def __init__(self, devices: Sequence[jax.Device], rows: int) -> None:
        self.devices = [device_for(device) for device in devices]
        self.rows = rows // len(devices)
        # Uploads have streams of their own, so that they do not queue behind the steps.
        self.streams = [None if on_cpu() else torch.cuda.Stream(each) for each in self.devices]

    def pin(self, batch: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """What a `DataLoader` with `pin_memory=True` does on its thread."""
        tensors = map(torch.from_numpy, batch)
        return [tensor if on_cpu() else tensor.pin_memory() for tensor in tensors]

    def train(self, batches: Iterable[list[torch.Tensor]]) -> Any:
        """Each device's total, and its part of the last batch."""
        totals = [torch.zeros(self.rows, dtype=torch.int32, device=each) for each in self.devices]
        for batch in batches:
            parts = [self._upload(batch, index) for index in range(len(self.devices))]
            totals = [_fold(total, part) for total, part in zip(totals, parts, strict=True)]
        synchronize(self.devices)
        return totals, parts

    def _upload(self, batch: list[torch.Tensor], index: int) -> list[torch.Tensor]:
        device, stream = self.devices[index], self.streams[index]
        rows = slice(index * self.rows, (index + 1) * self.rows)
        with contextlib.nullcontext() if stream is None else torch.cuda.stream(stream):
            part = [leaf[rows].to(device, non_blocking=True, copy=True) for leaf in batch]
        if stream is not None:
            compute = torch.cuda.current_stream(device)
            compute.wait_stream(stream)
            for leaf in part:
                leaf.record_stream(compute)
        return part


def _fold(total: torch.Tensor, batch: list[torch.Tensor]) -> torch.Tensor:
    """The step of transfers.py in three kernels, however many leaves there are."""
    ends = torch.cat([leaf[:, :: leaf.shape[1] - 1] for leaf in batch], dim=1)
    return ends.sum(1, dtype=torch.int32).add(total, alpha=3)


def join(result: Any) -> Any:
    """What `Loop.train` returned, as whole NumPy arrays."""
    totals, parts = result
    whole = lambda shards: np.concatenate([shard.cpu().numpy() for shard in shards])  # noqa: E731
    return whole(totals), tuple(map(whole, zip(*parts, strict=True)))


class Shards:
    """A copy of each distinct shard of a JAX array, on the same device."""

    def __init__(self, array: jax.Array) -> None:
        self.shape = array.shape
        self.parts = [
            (shard.index, torch.from_numpy(np.array(shard.data)).to(device_for(shard.device)))
            for shard in array.addressable_shards
            if shard.replica_id == 0
        ]


def download(tree: Any) -> Any:
    """A tree of `Shards` as NumPy arrays, in pinned memory from PyTorch's cache."""
    unjoined = []

    def start(shards: Shards) -> np.ndarray:
        whole = torch.empty(shards.shape, dtype=shards.parts[0][1].dtype, pin_memory=not on_cpu())
        for index, part in shards.parts:
            if whole[index].is_contiguous():
                whole[index].copy_(part, non_blocking=True)
            else:
                # A copy into a strided place would block, and go through pageable memory.
                unjoined.append((whole[index], part.to("cpu", non_blocking=True)))
        return whole.numpy()

    arrays = jax.tree.map(start, tree)
    synchronize({part.device for shards in jax.tree.leaves(tree) for _, part in shards.parts})
    for place, part in unjoined:
        place.copy_(part)
    return arrays
