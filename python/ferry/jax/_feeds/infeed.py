"""Feeds from the host into programs."""

import functools
import types
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ferry import _core
from ferry._core import Closed, InvalidArgument
from ferry.jax import _devices, _items, _labels, _structures
from ferry.jax._bounded import is_bounded, live_part
from ferry.jax._feeds import primitives
from ferry.jax._feeds.base import Feed
from ferry.jax._feeds.global_reads import Reader
from ferry.jax._feeds.layouts import SHARDED_AS, Layout
from ferry.jax._feeds.loaders import Loaders, put_through

_DEFAULT_CAPACITY_BYTES = 128 << 20  # That of ferry/infeed.h, which is meant for one device.


class Infeed(Feed, _core.Infeed):
    """Carries values from the host into running programs.

    `spec` is a pytree whose leaves have a `shape` and a `dtype`, or are a `ferry.Shape` or its
    text. A queue holds at most `capacity` items and `capacity_bytes` bytes. A program waits on an
    empty one for `timeout` seconds, and None is for ever. Only a program whose feeds have a `name`
    can be exported. With `replace`, an open feed of that name is cancelled first.

    `sharding` is a `jax.sharding.Sharding`, or a pytree prefix of them. With it the spec is global,
    the feed has one queue of whole values, and a read gives arrays with that sharding. Without it
    each device has a queue of its own.
    """

    __module__ = "ferry.jax._infeed"  # See `_stored_names`.
    _KIND = "infeed"

    def __init__(
        self,
        spec: Any,
        *,
        sharding: Any = None,
        name: str | None = None,
        capacity: int | None = None,
        capacity_bytes: int | None = None,
        timeout: float | None = 300.0,
        replace: bool = False,
    ) -> None:
        self._shape, self._structure = _items.shape_of_spec(spec)
        self._outline = _structures.outline(self._structure)
        self._bounded = [bool(leaf.dynamic_axes) for leaf in self._shape.leaves]
        self._readers: set[jax.Device] = set()
        self._layout = None if sharding is None else Layout(self._shape, self._structure, sharding)
        super().__init__(
            **self._describe_items(capacity_bytes),
            capacity=capacity,
            timeout=timeout,
            **self._name_as(name),
        )
        self._loaders = Loaders(self._label, capacity)
        self._publish(replace)
        if self._layout is not None:
            self._outline += self._layout.describe()
            self._reader = Reader(self._name, self._layout, self._outline)
            self._open_queue(self._layout.devices[0])

    def _describe_items(self, capacity_bytes: int | None) -> dict[str, Any]:
        """The options that tell the host end how a value becomes an item."""
        if layout := self._layout:
            default = _DEFAULT_CAPACITY_BYTES * len(layout.devices)
            return {
                "shape": layout.item,
                "flatten": layout.flatten,
                "parts": layout.parts,
                "capacity_bytes": default if capacity_bytes is None else capacity_bytes,
            }
        flatten = _flatten_bounded if any(self._bounded) else _flatten
        paths = jax.tree_util.tree_leaves_with_path(self._structure.unflatten(self._bounded))
        is_leaf = self._structure == jax.tree.structure(0)
        return {
            "shape": self._shape,
            "flatten": functools.partial(flatten, self._structure),
            "plain_type": np.ndarray if is_leaf else _labels.plain_container(self._structure),
            "leaf_names": [_items.leaf_name("value", path) for path, _ in paths],
            "capacity_bytes": capacity_bytes,
        }

    def read(self) -> Any:
        """In a program, the next value. It fails once the feed is closed and drained."""
        return self._unflatten(self._read(may_end=False))

    def try_read(self) -> tuple[Any, jax.Array]:
        """In a program, `(value, ok)`. Once the feed is closed and drained, zeros and false."""
        *buffers, ok = self._read(may_end=True)
        return self._unflatten(buffers), ok

    def _read(self, *, may_end: bool) -> list[Any]:
        name = self._get_name_to_trace()
        if self._layout is not None:
            return self._reader.read(may_end=may_end)
        return primitives.read(name, self._shape, self._outline, may_end=may_end)

    def feed(
        self,
        iterable: Iterable[Any],
        *,
        device: jax.Device | None = None,
        close: bool = True,
        lend: bool = False,
    ) -> None:
        """Put each value from a background thread, then by default close that device's queue.

        Iterables for one device follow each other in the order of the calls. If one raises or
        yields a wrong value, the program that would have read that value fails, with that exception
        as its cause. The thread ends when the feed is closed or collected.
        """
        try:
            values = iter(iterable)
        except TypeError as error:
            raise InvalidArgument(f"{self._label}: feed needs an iterable: {error}") from error
        device = self._resolve(device)
        self._open_queue(device)
        with self._lock:
            if self.closed:
                self._raise_closed()
            if self._loaders.will_close(device.id):
                raise Closed(
                    f"{self._label} ends on {device} with the iterable of an earlier feed(): "
                    "pass close=False to all but the last"
                )
            end = self._share(device.id)
            if isinstance(self.put, types.BuiltinMethodType):
                put = functools.partial(put_through, end, self._name, lend)
            else:  # A subclass's must not be passed over, though it keeps the feed alive.
                put = functools.partial(
                    self.put, device=None if self._layout else device, lend=lend
                )
            self._loaders.start(device.id, end, values, put, close)

    def _unflatten(self, buffers: Sequence[Any]) -> Any:
        return self._structure.unflatten(_items.gather_leaves(buffers, self._bounded))

    def _resolve(self, device: Any) -> jax.Device:
        if self._layout is not None and device is not None:
            raise InvalidArgument(
                f"{self._label} has a sharding, so it takes whole values for all its devices: "
                "leave out device="
            )
        if self._layout is not None:
            return self._layout.devices[0]  # Its one queue goes by this device's id.
        if isinstance(device, jax.Device):
            return device
        if device is not None:
            raise InvalidArgument(f"{self._label}: device must be a jax.Device, not {device!r}")
        if len(self._readers) > 1:
            raise InvalidArgument(
                f"{self._label} is read on {len(self._readers)} devices, each from its own queue: "
                "say which one is meant, with device=..."
            )
        return _devices.default()

    def _locate(self, device: Any, /) -> int:
        chosen = self._resolve(device)
        self._open_queue(chosen)
        if device is None and self._layout is None and jax.local_device_count() > 1:
            self._forget_devices()  # `jax.default_device` may change the answer at any time.
        return int(chosen.id)

    def _may_wait(self, calls: int) -> bool:
        return self.stats().queued_items < calls

    def _has_server(self) -> bool:
        return bool(self._loaders.iterators)

    def _check_structure(self, structure: str, shape: str) -> None:
        # The read itself refuses other leaves, and names them.
        is_sharded = self._layout is not None or SHARDED_AS in structure
        if structure and structure != self._outline and (is_sharded or shape == str(self._shape)):
            own, wanted = _structures.contrast(self._outline, structure)
            raise InvalidArgument(
                f"{self._label} has the structure {own}, but the program was traced for a feed "
                f"of that name with {wanted}: give the feed that structure, or trace the program "
                "again, with a new function or after jax.clear_caches()"
            )

    def _serve(self, devices: Sequence[jax.Device], shape: str) -> None:
        if self._layout is not None:
            self._layout.check_devices(self._label, devices)
            return
        super()._serve(devices, shape)
        if not self._readers.issuperset(devices):
            self._readers.update(devices)
            self._forget_devices()

    def _expect(self, devices: Sequence[jax.Device], shape: str) -> None:
        # A guess of one device may be wrong, and must not count as a reader.
        serve = self._serve if len(devices) > 1 else super()._serve
        if self._layout is None:
            serve(devices, shape)


def _flatten(structure: Any, value: Any) -> list[Any]:
    return list(structure.flatten_up_to(value))


def _flatten_bounded(structure: Any, value: Any) -> list[Any]:
    return [live_part(leaf) if is_bounded(leaf) else leaf for leaf in _flatten(structure, value)]
