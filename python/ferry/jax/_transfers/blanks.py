"""New arrays that XLA owns and that nothing is using, for ferry to write into.

On a GPU XLA hands out memory that queued kernels may still be using, so a new array is safe only
once the compute stream has come that far. That is why JAX's uploads queue behind compute. Here the
arrays for the next uploads are asked for ahead of need, and are ready by the time that they come.

They are the results of a program that does nothing else. It is compiled and launched below
`jax.jit`, so it has no effects, reads none of the user's options and stays out of JAX's caches.
Each device has its own, since a launch on several would wait for the user's launch on them, which
lasts as long as its run if that loops or waits on a feed.
"""

import collections
import contextlib
import dataclasses
import math
import threading
from typing import Any

import jax

from ferry.jax import _replicas

_Types = tuple[tuple[tuple[int, ...], Any], ...]  # Each array's shape and dtype.

_MAX_PROGRAMS = 64
# How many uploads may be ahead of the device, and the memory that this may take on each device.
_MAX_SPARES = 2
_MAX_SPARE_BYTES = 256 << 20
# Spares of this size are asked for only where so many of them would fit.
_LEAST_CHECKED_BYTES, _ROOM_FACTOR = 1 << 20, 4
# A larger tree that has come only once is likely to be a checkpoint, and gets no spares.
_MAX_FIRST_SPARE_BYTES = 16 << 20
# Compiling costs as much as this many uploads save, so shapes that keep changing must do without.
_UPLOADS_PER_COMPILATION = 256
_FREE_COMPILATIONS = 16
# Compiling is little beside the upload of this many bytes to each device.
_ALWAYS_COMPILED_BYTES = 256 << 20


@dataclasses.dataclass
class _Maker:
    executables: list[Any]
    nbytes: int  # On each device.
    spares: collections.deque[list[list[Any]]] = dataclasses.field(
        default_factory=collections.deque
    )

    def launch(self) -> list[list[Any]]:
        runs = (executable.execute_sharded([]) for executable in self.executables)
        by_device = [run.disassemble_into_single_device_arrays() for run in runs]
        return [[shard for (shard,) in shards] for shards in zip(*by_device, strict=True)]

    def take_spare(self) -> list[list[Any]] | None:
        """Some users free memory by deleting all of `jax.live_arrays()`."""
        with contextlib.suppress(IndexError):
            while True:
                arrays = self.spares.popleft()
                if not any(shard.is_deleted() for shards in arrays for shard in shards):
                    return arrays
        return None


class _Stock:
    """The programs and their spare results, with the least recently used first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._makers: dict[tuple[tuple[jax.Device, ...], _Types], _Maker] = {}
        self._credit = _FREE_COMPILATIONS * _UPLOADS_PER_COMPILATION

    def take(
        self, devices: tuple[jax.Device, ...], types: _Types, insists: bool
    ) -> list[list[Any]] | None:
        with self._lock:
            self._credit = min(self._credit + 1, _FREE_COMPILATIONS * _UPLOADS_PER_COMPILATION)
            maker = self._makers.pop((devices, types), None)
            if maker is not None:
                self._makers[devices, types] = maker
        is_new = maker is None
        if maker is None and (maker := self._add(devices, types, insists)) is None:
            return None
        wanted = min(_MAX_SPARES, _MAX_SPARE_BYTES // maker.nbytes)
        if is_new and maker.nbytes > _MAX_FIRST_SPARE_BYTES:
            wanted = 0
        try:
            if (arrays := maker.take_spare()) is None:
                self._make_space(devices, _MAX_SPARE_BYTES - wanted * maker.nbytes)
                arrays = maker.launch()
            while len(maker.spares) < wanted and _has_room(devices, maker.nbytes):
                maker.spares.append(maker.launch())
            return _wait_for(arrays)
        except jax.errors.JaxRuntimeError:  # Memory was short, perhaps long ago or due to spares.
            arrays = None
            self.drop_spares()
        return _wait_for(maker.launch())

    def drop_spares(self) -> None:
        with self._lock:
            for maker in self._makers.values():
                maker.spares.clear()

    def _add(self, devices: tuple[jax.Device, ...], types: _Types, insists: bool) -> _Maker | None:
        nbytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
        if not insists and nbytes < _ALWAYS_COMPILED_BYTES:
            with self._lock:
                if self._credit < _UPLOADS_PER_COMPILATION:
                    return None
                self._credit -= _UPLOADS_PER_COMPILATION
        maker = _Maker(_compile(devices, types), nbytes)
        with self._lock:
            self._makers[devices, types] = maker
            if len(self._makers) > _MAX_PROGRAMS:
                del self._makers[next(iter(self._makers))]
        return maker

    def _make_space(self, devices: tuple[jax.Device, ...], allowed: int) -> None:
        """Drop the oldest spares on these devices, down to `allowed` bytes."""
        with self._lock:
            for (others, _), maker in reversed(self._makers.items()):
                if not set(others).isdisjoint(devices):
                    allowed -= len(maker.spares) * maker.nbytes
                    if allowed < 0:
                        maker.spares.clear()


_stock = _Stock()


def drop_spares() -> None:
    """Give XLA back the arrays that were asked for ahead of need."""
    _stock.drop_spares()


def take(
    devices: tuple[jax.Device, ...], types: _Types, *, insists: bool
) -> list[list[Any]] | None:
    """For each type an array on each device, which nothing else is using.

    Gives None if compiling for them would not pay, unless the caller `insists`.
    """
    return _stock.take(devices, types, insists)


def _has_room(devices: tuple[jax.Device, ...], nbytes: int) -> bool:
    """A full device goes without spares, since XLA takes ten seconds to refuse one."""
    if nbytes < _LEAST_CHECKED_BYTES:
        return True
    known = (stats for each in devices if "bytes_limit" in (stats := each.memory_stats() or {}))
    return all(
        each["bytes_limit"] - each["bytes_in_use"] >= _ROOM_FACTOR * nbytes for each in known
    )


def _wait_for(arrays: list[list[Any]]) -> list[list[Any]]:
    """Only this shows that XLA had no memory for one."""
    return [[shard.block_until_ready() for shard in shards] for shards in arrays]


def _compile(devices: tuple[jax.Device, ...], types: _Types) -> list[Any]:
    tensors = _replicas.name_tensors(types)
    calls = [
        f"%{index} = stablehlo.custom_call @AllocateBuffer() : () -> {tensor}\n"
        for index, tensor in enumerate(tensors)
    ]
    results, values = ", ".join(tensors), ", ".join(f"%{index}" for index in range(len(types)))
    body = f"{''.join(calls)} return {values} : {results}"
    return [_replicas.compile_on((device,), "ferry_blanks", results, body) for device in devices]
