"""The threads that put an iterable's values into an infeed.

A thread must not keep its feed alive, or an abandoned feed would never be freed. So it puts through
a host end of its own, and holds the iterator, which often refers to the feed's owner, only while it
draws a value. The feed holds the iterators, and so do the programs that have been launched with it.
Once the feed is collected and its runs have ended, its queue closes, and that ends the thread.
"""

import atexit
import contextlib
import dataclasses
import enum
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ferry import _causes, _core
from ferry.jax import _runs
from ferry.jax._feeds import pacing
from ferry.jax._feeds.states import States

_END = object()
_DEFAULT_CAPACITY = 1024  # That of ferry/infeed.h.

# Programs keep what they hold between launches, which makes a launch cheap. An iterator that refers
# to the feed would then keep it for good, so they let go once a queue has been full for this long.
_IDLE_SECONDS = 5.0

# How long `clear` waits for a draw, unless a `state` shows that the iterator will be used again.
_GRACE_SECONDS = 2.0

_running: "set[Loader]" = set()


def install() -> None:
    """Stop the loaders at exit.

    Hooks run in reverse, so this must come before the one that fails ferry's programs, or they
    would take the closed feed for the end of the data.
    """
    atexit.register(_stop_all)


def _stop_all() -> None:
    loaders = _running.copy()
    for loader in loaders:
        loader.end.close()
    _runs.let_out(set(loaders))


def put_through(end: _core.Infeed, name: str, lend: bool, value: Any) -> None:
    """Put a value through a loader's own end of the infeed of that name."""
    try:
        end.put(value, timeout=_IDLE_SECONDS, lend=lend)
    except _core.Timeout:
        _runs.release_users_of(("infeed", name))
    else:
        return
    end.put(value, lend=lend)


@dataclasses.dataclass(frozen=True)
class Source:
    """What one call of `feed` was given, which its thread must not hold."""

    values: Iterator[Any]
    get_state: Callable[[], Any] | None = None
    iterable: object = None

    def overlaps(self, other: "Source") -> bool:
        """Whether the two draw from one iterator, which the other may have yet to begin."""
        return self.values is other.values or self.values is other.iterable


class Ending(enum.Enum):
    """What a loader does to its queue after the last value."""

    NONE = enum.auto()
    MARK = enum.auto()
    CLOSE = enum.auto()


class Loaders:
    """One infeed's loaders, and what they must not hold themselves."""

    def __init__(self, label: str, capacity: int | None) -> None:
        self.label = label
        self.capacity = capacity or _DEFAULT_CAPACITY
        self.latest: dict[int, Loader] = {}
        self.sources: dict[Loader, Source] = {}
        self.states: dict[int, States] = {}
        self.failures: list[str] = []  # An exception stays a failure's cause while its text lives.

    def will_close(self, device_id: int) -> bool:
        """Whether a device's queue closes at the end of the latest iterable."""
        return device_id in self.latest and self.latest[device_id].ending is Ending.CLOSE

    def has_open_epoch(self, device_id: int) -> bool:
        """Whether a loader that is to end with a mark may yet draw a value for this device."""
        own = (each for each in self.sources.copy() if each.device_id == device_id)
        return any(each.ending is Ending.MARK and each.may_draw for each in own)

    def note_start(self, device_id: int, get_state: Callable[[], Any]) -> None:
        """Take the state from before the first value, unless an earlier loader's comes first."""
        states = self.states.get(device_id) or States(device_id)
        if states.needs_start:
            states.start(get_state())
            self.states[device_id] = states

    def start(
        self,
        device_id: int,
        end: _core.Infeed,
        source: Source,
        put: Callable[[Any], object],
        ending: Ending,
    ) -> None:
        """Add a loader, which waits for the device's earlier ones. Hold the feed's lock."""
        earlier = [  # One that was stopped may still be inside this iterator.
            each.over
            for each, other in self.sources.copy().items()
            if each.is_stopped and other.overlaps(source)
        ]
        if device_id in self.latest:
            earlier.append(self.latest[device_id].over)
        loader = Loader(self, device_id, end, put, ending, earlier)
        self.sources[loader] = source
        loader.start()
        self.latest[device_id] = loader
        loader.begun.wait()  # From here on an exit knows of the thread.

    def at_work(self, device_id: int) -> "Loader | None":
        """The loader whose turn it is on a device, unless all have ended or been stopped."""
        loaders = self.sources.copy()
        return next((it for it in loaders if it.device_id == device_id and not it.is_stopped), None)

    def find_own(self) -> "Loader | None":
        """The calling thread, if it is one of them."""
        thread = threading.current_thread()
        return thread if isinstance(thread, Loader) and thread in self.sources else None

    def clear(self, feed: _core.Infeed, device_ids: Collection[int], timeout: float) -> int:
        """Stop these queues' loaders, and only then drop the items, so that none is skipped."""
        sources = {it: of for it, of in self.sources.copy().items() if it.device_id in device_ids}
        for loader in reversed(sources):  # Or a later one could take its turn.
            loader.stop()
        dropped = 0
        for device_id in device_ids:
            self.latest.pop(device_id, None)
            dropped += feed._clear(device_id)
            if device_id in self.states:
                self.states[device_id].clear(feed)
        if own := self.find_own():
            sources.pop(own, None)
        deadline = time.monotonic() + _GRACE_SECONDS
        timeout = min(max(timeout, _GRACE_SECONDS), threading.TIMEOUT_MAX)
        for loader, source in sources.items():
            if source.get_state is None or not loader.has_turn:
                loader.over.wait(deadline - time.monotonic())
            elif not loader.over.wait(timeout):
                raise _core.Timeout(
                    f"{self.label} is cleared, but its loader is still drawing a value after "
                    f"{timeout:g} s, so the iterator is not yet safe to use: call clear() again"
                )
        return dropped


class Loader(threading.Thread):
    """One call of `feed`."""

    def __init__(
        self,
        owner: Loaders,
        device_id: int,
        end: _core.Infeed,
        put: Callable[[Any], object],
        ending: Ending,
        earlier: list[threading.Event],
    ) -> None:
        self.device_id = device_id
        self.end = end
        self.ending = ending
        self.value: Any = None  # What it is putting.
        self.begun = threading.Event()
        self.over = threading.Event()
        self.has_turn = False
        self.may_draw = True
        self.is_stopped = False
        self._changing = threading.RLock()  # Held while it changes the queue.
        self._capacity = owner.capacity
        self._owner = weakref.ref(owner)
        arguments = (earlier, put)  # A thread drops these at its end.
        super().__init__(
            target=self._take_turn, args=arguments, name=f"ferry {owner.label}", daemon=True
        )

    def stop(self) -> None:
        """Once this returns, the loader changes the queue no more. It may still be in a draw."""
        self.is_stopped, self.may_draw = True, False
        self.end._stop()
        with self._changing:
            pass

    def mark(self) -> None:
        """On its own thread: end an epoch after the values so far."""
        self._unless_stopped(self.end._end_epoch, self.device_id)

    def _unless_stopped(self, change: Callable[..., object], *args: Any) -> None:
        with self._changing:
            if not self.is_stopped:
                change(*args)

    def _is_wanted(self) -> bool:
        return not (self.is_stopped or self.end._queue_state(self.device_id).closed)

    def _take_turn(self, earlier: list[threading.Event], put: Callable[[Any], object]) -> None:
        _running.add(self)
        try:
            self.begun.set()
            for over in earlier:
                over.wait()
            self.has_turn = True
            if self._is_wanted():
                self._put_all(put)
        except BaseException as error:  # Even SystemExit must not leave the program waiting.
            if not isinstance(error, _core.Closed) or self._is_wanted():
                self._fail(error)
        finally:
            if owner := self._owner():
                del owner.sources[self]
            del owner  # An exception's traceback may keep this frame.
            self.value = None
            self.over.set()
            _running.discard(self)

    def _put_all(self, put: Callable[[Any], object]) -> None:
        for _ in pacing.turns(lambda: self._capacity - self.end.stats().queued_items):
            if (tag := self._draw()) is None:
                return
            with self._changing:
                if self.is_stopped:
                    return
                self.end._put_tagged(put, self.value, tag)
            self.value = None

    def _draw(self) -> int | None:
        """Set `value` and give its tag, or None if there is no value to put."""
        owner = self._owner()
        if owner is None:
            self._close("it was collected before its loader had finished")
        if owner is None or self.is_stopped:
            return None
        source, states = owner.sources[self], owner.states
        del owner
        self.value = next(source.values, _END)
        if self.value is _END:
            self._finish()
            return None
        if source.get_state is None:
            return 0
        state = source.get_state()
        with self._changing:
            return None if self.is_stopped else states[self.device_id].add(self.end, state)

    def _finish(self) -> None:
        self.may_draw = False
        if self.ending is Ending.MARK:
            self.mark()
        elif self.ending is Ending.CLOSE:
            self._close(None)

    def _close(self, reason: str | None) -> None:
        self._unless_stopped(self.end._close, None, reason)

    def _fail(self, error: BaseException) -> None:
        if type(error) is _core.InvalidArgument and (owner := self._owner()):
            error.args = (str(error).removeprefix(f"{owner.label}: "),)  # The failure names it.
        text = "an exception that could not be printed"
        with contextlib.suppress(BaseException):  # Printing runs the user's code.
            text = _causes.describe(error)
        if owner := self._owner():
            owner.failures.append(text)
        self._close(f"feeding it failed with {text}")
