"""`prefetch`: a thread that draws an iterable's items and sends them ahead of the loop.

The thread holds its `Prefetcher` only while it works, since the iterator often refers to the
owner of that. So one that is abandoned is collected, which ends the thread.
"""

import atexit
import contextlib
import contextvars
import math
import operator
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax

from ferry._core import Closed, InvalidArgument
from ferry.jax import _runs
from ferry.jax._compat import features
from ferry.jax._transfers import put, settings

_Entry = tuple[Any, Any, BaseException | None]  # An item and the loader's state, or an exception.

_NOTHING: Any = object()
_END: _Entry = _NOTHING, None, None
# How long to wait for a loader that may be stuck, and at exit for one that is inside JAX.
_CLOSE_SECONDS, _EXIT_SECONDS = 1.0, 10.0
_SIGNAL_SECONDS = 0.05  # A signal that another thread receives does not end a wait.

# Passing an item between threads costs more than it hides behind a draw and a step this quick.
_QUICK_DRAW_SECONDS, _QUICK_STEP_SECONDS = 25e-6, 1e-3
# Sharing the GIL with the thread makes a step seem up to this many times slower.
_SHARING_FACTOR = 4
# The items that the thread draws before each trial without it. They double while trials fail.
_LEAST_MEASURED, _MOST_MEASURED = 8, 1024
# How often it looks whether the loop is still quick. Each look takes the GIL from the loop.
_WATCH_SECONDS = 0.025

_open: "weakref.WeakSet[Prefetcher]" = weakref.WeakSet()
_threads: set[threading.Thread] = set()


def install() -> None:
    """Stop the threads at exit, and tell a forked child that it has none."""
    atexit.register(_stop_all)
    os.register_at_fork(after_in_child=_disown_all)


def _stop_all() -> None:
    for each in list(_open):
        each._stop()
    _runs.let_out(_threads.copy())
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in _threads.copy():
        while _is_in_jax(thread) and time.monotonic() < deadline:
            thread.join(_SIGNAL_SECONDS)


def _is_in_jax(thread: threading.Thread) -> bool:
    """A compilation or an upload can outlast the usual grace, but it does end."""
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and frame.f_globals.get("__name__", "").startswith(("jax.", "ferry."))


def _disown_all() -> None:
    _threads.clear()
    for each in list(_open):
        each._is_inherited = True


def prefetch(
    iterable: Iterable[Any],
    sharding: Any = None,
    *,
    size: int = 2,
    state: Callable[[], Any] | None = None,
) -> "Prefetcher":
    """The iterable's items as `device_put(item, sharding)` gives them, with `size` on their way.

    The iterable's exception is raised in its item's place. `state` is called before the first item
    is drawn and after each, for `loader_state`. The caller's settings of JAX apply throughout.
    """
    features.PREFETCH.require()
    if isinstance(size, bool) or not hasattr(size, "__index__") or operator.index(size) < 1:
        raise InvalidArgument(f"prefetch: size must be an integer of at least 1, not {size!r}")
    if state is not None and not callable(state):
        raise InvalidArgument(
            f"prefetch: state must be a function, such as an iterator's get_state, not {state!r}"
        )
    try:
        values = iter(iterable)
    except TypeError as error:
        raise InvalidArgument(f"prefetch needs an iterable: {error}") from error
    return Prefetcher(values, sharding, operator.index(size), state)


def _explain_threads(error: BaseException) -> None:
    """Which thread draws depends on timing, so such a failure comes and goes."""
    with contextlib.suppress(Exception):  # An exception may refuse to be printed or changed.
        if "thread" in str(error).lower() or isinstance(getattr(error, "obj", 0), threading.local):
            error.add_note(
                "ferry: prefetch draws on its own thread, and on the loop's while the loop is very "
                "quick, though never on both at once. So its iterable must not be tied to one "
                "thread: open SQLite with check_same_thread=False, and keep nothing in a "
                "threading.local. Infeed.feed draws an iterable on one thread throughout."
            )


class _Pace:
    """Whether the loop is so quick that it had better draw its own items."""

    def __init__(self) -> None:
        self.is_quick = False
        self.items = self.delays = 0  # Since the last judgement.
        self.step_seconds = _SHARING_FACTOR * _QUICK_STEP_SECONDS  # A longer step is a delay.
        self._measured = _LEAST_MEASURED
        self._since = time.perf_counter()

    def judge(self) -> None:
        """Decide again, if there is enough to go on. It goes by most of the items."""
        now, was_quick = time.perf_counter(), self.is_quick
        if now - self._since < _WATCH_SECONDS if was_quick else self.items < self._measured:
            return
        self.is_quick = 2 * self.delays < self.items
        self.step_seconds = _QUICK_STEP_SECONDS * (1 if self.is_quick else _SHARING_FACTOR)
        self.items, self.delays, self._since = 0, 0, now
        if was_quick:
            longer = min(2 * self._measured, _MOST_MEASURED)
            self._measured = _LEAST_MEASURED if self.is_quick else longer


class Prefetcher:
    """What `prefetch` returns: an iterator, and a context manager that closes it."""

    def __init__(self, values: Any, target: Any, size: int, state: Any) -> None:
        self._values, self._size, self._get_state = values, size, state
        self._state = state() if state is not None else None
        self._settings, self._fingerprint = settings.take_snapshot(), settings.fingerprint()
        self._context = contextvars.copy_context()
        self._target, self._sender = target, put.find_sender(target, self._fingerprint)
        # While a generator holds settings of its own, it must stay on the thread that has them.
        self._keeper: int | None = None
        # Across processes JAX's part may be a collective, which must keep its place in the loop.
        self._leaves_rest = jax.process_count() > 1
        self._ready = queue.SimpleQueue[_Entry]()
        self._calls = calls = queue.SimpleQueue[object]()  # Each wakes the thread.
        self._drawing = threading.Lock()
        self._drawing_caller: int | None = None  # The thread whose `next` is drawing.
        self._drawn = _NOTHING  # It is kept until it has been sent, so that Ctrl-C loses nothing.
        self._pace = _Pace()
        self._handed_at = 0.0
        self._is_drained = self._is_closed = self._is_inherited = False
        arguments = weakref.ref(self, calls.put), calls, self._settings
        self._thread = threading.Thread(None, _serve, "ferry prefetch", arguments, daemon=True)
        _open.add(self)
        self._thread.start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._is_inherited:
            raise Closed("this prefetch belongs to the parent process: a fork has no thread for it")
        if self._is_closed:
            raise StopIteration
        pace = self._pace
        pace.delays += time.perf_counter() - self._handed_at > pace.step_seconds
        entry = self._draw_here() if pace.is_quick or self._keeper else None
        if entry is None:
            entry = self._take()
        if entry is _END:
            self._stop()
            raise StopIteration
        item, state, error = entry
        if error is not None:
            try:
                raise error
            finally:
                del error, entry  # The traceback holds this frame.
        if self._leaves_rest and type(item) is put.Rest:
            with self._settings.applied():
                item = item.finish()
        pace.items += 1
        self._state, self._handed_at = state, time.perf_counter()
        return item

    def loader_state(self) -> Any:
        """What `state` gave for the last item that was handed out, or from before the first."""
        if self._get_state is None:
            raise InvalidArgument(
                "loader_state needs prefetch(..., state=...), which was not given"
            )
        return self._state

    def close(self) -> None:
        """Stop drawing, and drop the items that are on their way. Iteration then ends.

        It waits for a draw that has begun. Unless there is a `state`, which suggests that the
        iterator will be used again, it gives up after a second.
        """
        self._close(math.inf if self._get_state is not None else _CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self._close(_CLOSE_SECONDS)
        else:
            self.close()

    def _close(self, seconds: float) -> None:
        if self._is_inherited:
            return
        self._stop()
        if threading.get_ident() in (self._thread.ident, self._drawing_caller):
            return  # The loader or a signal handler has called, so the draw cannot end first.
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and time.monotonic() < deadline:
            self._thread.join(_SIGNAL_SECONDS)

    def _stop(self) -> None:
        self._is_closed = True
        if self._keeper == threading.get_ident():
            self._values = iter(())  # Its end undoes its settings, so that must be on this thread.
        self._calls.put(None)
        self._empty()

    def _empty(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._ready.get_nowait()
        self._ready.put(_END)  # For another thread that is waiting for an item.

    def _take(self) -> _Entry:
        while True:
            with contextlib.suppress(queue.Empty):
                entry = self._ready.get(timeout=_SIGNAL_SECONDS)
                self._calls.put(None)
                return entry

    def _draw_here(self) -> _Entry | None:
        """The next item, unless the thread has it or is the one to get it."""
        if not self._ready.empty() or self._keeper == self._thread.ident:
            return None
        if self._keeper is None and settings.fingerprint() != self._fingerprint:
            self._pace.is_quick = False
            self._calls.put(None)
            return None
        try:
            self._drawing_caller = threading.get_ident()
            with self._drawing:
                if not self._ready.empty() or self._is_drained:
                    return None
                return self._context.run(self._draw, Exception)
        finally:
            self._drawing_caller = None

    def _draw(self, caught: type[BaseException]) -> _Entry:
        try:
            if self._drawn is _NOTHING:
                start = time.perf_counter()
                self._drawn = next(self._values, _NOTHING)
                self._pace.delays += time.perf_counter() - start > _QUICK_DRAW_SECONDS
            if self._drawn is _NOTHING:
                self._is_drained = True
                return _END
            state = None if self._get_state is None else self._get_state()
            sender, self._keeper = self._sender, None
            if (fingerprint := settings.fingerprint()) != self._fingerprint:
                sender = put.find_sender(self._target, fingerprint)
                self._keeper = threading.get_ident()
            entry = sender.send(self._drawn, leaves_rest=self._leaves_rest), state, None
        except StopIteration as error:  # It would pass for the end of the data.
            self._drawn, failure = _NOTHING, RuntimeError("prefetch: state raised StopIteration")
            failure.__cause__ = error
            return None, None, failure
        except caught as error:
            _explain_threads(error)
            self._drawn = _NOTHING
            return None, None, error
        self._drawn = _NOTHING
        return entry

    def _work(self) -> float | None:
        """The thread's turn. Gives the seconds after which it wants another, if it does."""
        if self._keeper is None:
            was_quick = self._pace.is_quick
            self._pace.judge()
            # The loop may already be waiting for the item that it asked for before this change.
            if self._pace.is_quick and (was_quick or not self._ready.empty()):
                return _WATCH_SECONDS
        with self._drawing:
            if self._keeper not in (None, self._thread.ident):
                return _WATCH_SECONDS
            if self._is_closed or self._is_drained or self._ready.qsize() >= self._size:
                return None
            self._ready.put(self._context.run(self._draw, BaseException))
        return 0

    def _let_go(self) -> None:
        """The thread's last act, so that a generator ends on the thread that it ran on."""
        with self._drawing:
            self._values, self._is_drained = None, True
        if self._is_closed:
            self._empty()


def _serve(
    held: "weakref.ref[Prefetcher]", calls: "queue.SimpleQueue[object]", own: settings.Snapshot
) -> None:
    _threads.add(threading.current_thread())
    try:
        with own.applied():
            while (owner := held()) is not None:
                timeout = owner._work()
                if owner._is_closed or owner._is_drained:
                    owner._let_go()
                    return
                del owner
                with contextlib.suppress(queue.Empty):
                    calls.get(timeout=timeout)
    finally:
        _threads.discard(threading.current_thread())
