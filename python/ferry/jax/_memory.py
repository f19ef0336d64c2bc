"""The memory that feeds and callbacks take from the driver."""

import jax

from ferry._core import InvalidArgument, PinnedStats
from ferry.jax import _devices
from ferry.jax._transfers import blanks


def trim() -> None:
    """Give the idle memory of feeds, callbacks and transfers back.

    It can wait for all the work on each device. A feed keeps its own memory until it is collected.
    """
    blanks.drop_spares()
    for device in _devices.all_bound():
        device.trim()


def pinned_stats(device: jax.Device | None = None) -> PinnedStats:
    """The counters of the pinned pool that serves `device`, or else the default device.

    All the devices of a platform share one pool.
    """
    if device is not None and not isinstance(device, jax.Device):
        raise InvalidArgument(f"pinned_stats: device must be a jax.Device, not {device!r}")
    return _devices.bound(_devices.default() if device is None else device).pinned_stats()
