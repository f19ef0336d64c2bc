"""Feeds from the host into programs."""

import functools
import itertools
import logging
import math
import threading
import time
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import jax
import numpy as np

from ferry import _core
from ferry._core import Closed, InvalidArgument, Timeout
from ferry.jax import _devices, _items, _labels, _opaque, _runs, _structures
from ferry.jax._bounded import is_bounded, live_part
from ferry.jax._feeds import base, origins, primitives
from ferry.jax._feeds.base import DEFAULT_CAPACITY_BYTES, Feed
from ferry.jax._feeds.global_reads import Reader
from ferry.jax._feeds.layouts import SHARDED_AS, Layout
from ferry.jax._feeds.loaders import Ending, Loaders, Source, put_through

_log = logging.getLogger("ferry")

_ARRAY_IS_LATE = (
    "%s: put_async has waited %g s for a jax.Array. If its computation has queued behind the "
    "program that reads this feed, it will never end: make the value with NumPy"
)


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
        self._leaves, self._structure = _items.leaves_of_spec(spec)
        self._shape = _items.shape_of_leaves(self._leaves)
        if sharding is None and (leaf := _items.find_sharded_leaf(spec)):
            origins.warn(
                self,
                f"the sharding of {leaf} is ignored, so each device has a queue of its own, for "
                "items of the spec's whole shape: pass sharding=... to Infeed to shard its values",
            )
        self._outline = _structures.outline(self._structure)
        self._opaque = [_opaque.name_if_opaque(leaf.opaque) for leaf in self._leaves]
        if any(self._opaque):
            self._outline += f" with the types {self._opaque}"
        self._readers: set[jax.Device] = set()
        self._layout = None if sharding is None else Layout(self._leaves, self._structure, sharding)
        items = self._describe_items(capacity_bytes)
        self._capacity_bytes = items["capacity_bytes"] or DEFAULT_CAPACITY_BYTES
        super().__init__(
            **items,
            capacity=capacity,
            timeout=timeout,
            **self._name_as(name),
        )
        self._loaders = Loaders(self._label, capacity)
        self._publish(replace, timeout)
        if self._layout is not None:
            self._outline += self._layout.describe()
            self._reader = Reader(self._name, self._layout, self._outline)
            self._open_queue(self._layout.devices[0])

    def _describe_items(self, capacity_bytes: int | None) -> dict[str, Any]:
        """The options that tell the host end how a value becomes an item."""
        paths = jax.tree_util.tree_leaves_with_path(self._structure.unflatten(self._leaves))
        names = [_items.leaf_name("value", path) for path, _ in paths]
        flatten = functools.partial(_flatten, self._structure)
        if any(self._opaque):
            flatten = functools.partial(_flatten_opaque, flatten, self._opaque, names)
        if layout := self._layout:
            default = DEFAULT_CAPACITY_BYTES * len(layout.devices)
            return {
                "shape": layout.item,
                "flatten": functools.partial(layout.cut, flatten),
                "parts": layout.parts,
                "capacity_bytes": default if capacity_bytes is None else capacity_bytes,
            }
        if any(leaf.dynamic_axes for leaf in self._leaves):
            flatten = functools.partial(_flatten_bounded, flatten)
        is_leaf = self._structure == jax.tree.structure(0)
        plain_type = np.ndarray if is_leaf else _labels.plain_container(self._structure)
        return {
            "shape": self._shape,
            "flatten": flatten,
            "plain_type": None if any(self._opaque) else plain_type,
            "leaf_names": names,
            "capacity_bytes": capacity_bytes,
        }

    def read(self) -> Any:
        """In a program, the next value. It fails once the feed is closed and drained."""
        return self._unflatten(self._read(primitives.READ_TARGET))

    def try_read(self) -> tuple[Any, jax.Array]:
        """In a program, `(value, ok)`. Once the feed is closed and drained, zeros and false.

        It gives the same once at each mark of `end_epoch`.
        """
        *buffers, ok = self._read(primitives.TRY_READ_TARGET)
        return self._unflatten(buffers), ok

    def poll(self) -> tuple[Any, jax.Array]:
        """In a program, `(value, ok)` with no wait: zeros and false when nothing is queued.

        It passes over marks, and a closed feed that is drained has nothing queued.
        """
        *buffers, ok = self._read(primitives.POLL_TARGET)
        return self._unflatten(buffers), ok

    def _read(self, target: str) -> list[Any]:
        name = self._get_name_to_trace()
        if self._layout is not None:
            return self._reader.read(target)
        return primitives.read(name, self._shape, self._outline, target=target)

    async def put_async(
        self, value: Any, *, device: jax.Device | None = None, lend: bool = False
    ) -> None:
        """As `put`, for asyncio. A call that is cancelled has put nothing.

        It also waits for a `jax.Array` to be computed. The tasks of one loop put their values in
        the order in which they began to wait. A value must not be changed until the call returns.
        """
        may_try = time.monotonic() < self._slice_end and not has_unready_array(value)
        if may_try and self._try_put(value, device, lend):
            return
        chosen = self._resolve(device)  # Another task may change JAX's default meanwhile.
        warn_at = time.monotonic() + base.LONG_WAIT_SECONDS

        def is_held_up() -> bool:
            nonlocal warn_at
            if not has_unready_array(value):
                return False
            if self.closed:
                self._raise_closed()
            if time.monotonic() >= warn_at:
                warn_at = math.inf
                _log.warning(_ARRAY_IS_LATE, self._label, base.LONG_WAIT_SECONDS)
            return True

        attempt = functools.partial(self._try_put, value, None if self._layout else chosen, lend)
        await self._waiters.wait(self, attempt, chosen.id, is_held_up)

    def _try_put(self, value: Any, device: jax.Device | None, lend: bool) -> Literal[True] | None:
        try:
            self.put(value, device=device, timeout=0, lend=lend)
        except Timeout:
            return None
        return True

    def feed(
        self,
        iterable: Iterable[Any],
        *,
        device: jax.Device | None = None,
        close: bool = True,
        lend: bool = False,
        end_epoch: bool = False,
        state: Callable[[], Any] | None = None,
    ) -> None:
        """Put each value from a background thread, then by default close that device's queue.

        With `end_epoch` the queue gets a mark instead, and stays open whatever `close` says.
        `state` is called before the first value is drawn and after each, for `loader_state`.

        Iterables for one device follow each other in the order of the calls. If one raises or
        yields a wrong value, the program that would have read that value fails, with that exception
        as its cause. The thread ends when the feed is closed, cleared or collected.
        """
        if state is not None and not callable(state):
            raise InvalidArgument(
                f"{self._label}: state must be a function, such as an iterator's get_state, "
                f"not {state!r}"
            )
        device = self._resolve(device)
        # Beginning a loader again may reset or reshuffle the epoch that is still being drawn.
        is_later = isinstance(iterable, Iterable) and self._loaders.has_open_epoch(device.id)
        try:
            values = itertools.chain(iterable) if is_later else iter(iterable)
        except TypeError as error:
            raise InvalidArgument(f"{self._label}: feed needs an iterable: {error}") from error
        self._open_queue(device)
        if state is not None:
            self._check_not_ended(device)
            self._loaders.note_start(device.id, state)
        ending = Ending.MARK if end_epoch else Ending.CLOSE if close else Ending.NONE
        self._start_loader(device, Source(values, state, iterable), ending, lend)

    def end_epoch(self, *, device: jax.Device | None = None) -> None:
        """Queue a mark, at which one `try_read` gives false. `read` and `poll` pass over it.

        It follows the values of earlier calls of `feed`, and does not wait. Without `device`, every
        queue gets one. An iterable that is being fed can call it, to mark its own place.
        """
        own, chosen = self._loaders.find_own(), self._select(device)
        if own is not None and own.device_id in (each.id for each in chosen):
            own.mark()
            return
        for each in chosen:
            self._check_not_ended(each)
        for each in chosen:
            if self._loaders.at_work(each.id):
                self._start_loader(each, Source(iter(())), Ending.MARK, lend=False)
            else:
                self._end_epoch(each.id)

    def clear(self, *, device: jax.Device | None = None) -> int:
        """Stop the loaders, drop what is queued, and return how many items that was.

        This thread's runs first take their items. A queue that a loader has ended is opened again,
        but a feed that was closed or cancelled stays so. Without `device`, it clears every queue.
        """
        device_ids = [each.id for each in self._select(device)]
        self._wait_for_own_reads(device_ids)
        return self._loaders.clear(self, device_ids, self._timeout)

    def loader_state(self, *, device: jax.Device | None = None) -> Any:
        """What `feed`'s `state` gave for the last item that was read, or before the first.

        This thread's runs first take their items, so the state goes with the latest run's results.
        `device` is needed only if several queues have loaders with a `state`.
        """
        states = self._loaders.states.copy()
        device_ids = list(states) if device is None else [self._resolve(device).id]
        if len(device_ids) > 1:
            raise InvalidArgument(
                f"{self._label} has a loader's state for each of {len(device_ids)} devices: "
                "say which one is meant, with device=..."
            )
        if states.keys().isdisjoint(device_ids):
            where = "" if device is None else f" for {device}"
            raise InvalidArgument(
                f"{self._label}: loader_state needs feed(..., state=...), "
                f"which was not given{where}"
            )
        self._wait_for_own_reads(device_ids)
        return states[device_ids[0]].get(self)

    def _select(self, device: Any) -> list[jax.Device]:
        """The devices of the queues that are meant, where None means all."""
        if device is not None or not self._devices:
            device = self._resolve(device)
            self._open_queue(device)
            return [device]
        return list(self._devices.copy().values())

    def _wait_for_own_reads(self, device_ids: Sequence[int]) -> None:
        def would_wait(device_id: int) -> bool:
            """Then only the caller could let a run go on."""
            if self._loaders.at_work(device_id):
                return False
            queue = self._queue_state(device_id)
            return not (queue.queued_items or queue.queued_marks or queue.closed)

        _runs.let_finish(self._is_used_by, until=lambda: all(map(would_wait, device_ids)))

    def _check_not_ended(self, device: jax.Device) -> None:
        if self.closed:
            self._raise_closed()
        if self._loaders.will_close(device.id):
            raise Closed(
                f"{self._label} ends on {device} with the iterable of an earlier feed(): "
                "pass close=False or end_epoch=True to one that something is to follow"
            )

    def _start_loader(self, device: jax.Device, source: Source, ending: Ending, lend: bool) -> None:
        with self._lock:
            self._check_not_ended(device)
            end = self._share(device.id)
            if isinstance(self.put, types.BuiltinMethodType):
                put = functools.partial(put_through, end, self._name, lend)
            else:  # A subclass's must not be passed over, though it keeps the feed alive.
                put = functools.partial(
                    self.put, device=None if self._layout else device, lend=lend
                )
            self._loaders.start(device.id, end, source, put, ending)
        _runs.note_server((self._KIND, self._name))

    def _unflatten(self, buffers: Sequence[Any]) -> Any:
        return _items.unflatten(self._leaves, self._structure, buffers)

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
        return any(map(self._loaders.at_work, self._devices.copy()))

    def _get_supply(self, device_id: int) -> _runs.Supply | None:
        loader, queue = self._loaders.at_work(device_id), self._queue_state(device_id)
        if loader is None or loader is threading.current_thread() or queue.closed:
            return None
        count = queue.queued_items
        fits = queue.queued_bytes * (count + 1) <= self._capacity_bytes * count
        can_grow = not count or (count < self._loaders.capacity and fits)
        return _runs.Supply(queue.read, count, can_grow, queue.queued_marks)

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


def has_unready_array(value: Any) -> bool:
    """Whether putting the value would wait for a computation."""
    try:
        leaves = () if type(value) is np.ndarray else jax.tree.leaves(value)
    except Exception:  # The put names what is wrong with it.
        return False
    return any(map(_is_unready, leaves))


def _is_unready(leaf: Any) -> bool:
    is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    if not is_array or leaf.is_deleted():
        return False
    if not _opaque.has_no_numpy_form(leaf.dtype):
        return not leaf.is_ready()
    with jax.ensure_compile_time_eval():  # An array of keys has no `is_ready`.
        return _is_unready(_opaque.to_plain(leaf))


def _flatten(structure: Any, value: Any) -> list[Any]:
    return list(structure.flatten_up_to(value))


def _flatten_opaque(
    flatten: Callable[[Any], list[Any]], opaque: list[str | None], names: list[str], value: Any
) -> list[Any]:
    leaves = []
    for leaf, wanted, name in zip(flatten(value), opaque, names, strict=True):
        try:
            leaves.append(_items.accept(leaf, wanted))
        except InvalidArgument as error:
            raise InvalidArgument(f"{name}: {error}") from None
    return leaves


def _flatten_bounded(flatten: Callable[[Any], list[Any]], value: Any) -> list[Any]:
    return [live_part(leaf) if is_bounded(leaf) else leaf for leaf in flatten(value)]
