"""What each thread has launched."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax

from ferry.jax._runs import tokens

if TYPE_CHECKING:
    from ferry.jax._runs.sequences import Sequence


class Launches:
    """One thread's sequences."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.process = os.getpid()
        self.stream = tokens.claim_stream()
        self.is_over = False  # Whether the thread has ended.
        self.sequences: set[Sequence] = set()  # Those that are open, or have a failure to tell.
        self.unchecked: set[Sequence] = set()  # Those in which a run may yet fail.
        self.token_holders: set[Sequence] = set()  # Those that hold a token of another effect.
        # What is left of sequences that have gone: each device's latest ordered launch, the tokens
        # that JAX may still have, and the GPUs that may be at work on a launch with none.
        self.latest: dict[jax.Device, int] = {}
        self.tokens: dict[jax.Device, tokens.Tokens] = {}
        self.unmarked: set[tuple[jax.Device, ...]] = set()

    def end(self) -> None:
        """A new thread may get the same ident, and must find none of these."""
        self.is_over = True
        for sequence in self.sequences.copy():
            sequence.retire()


class _Local(threading.local):
    launches: Launches | None = None
    life: object = None  # Python drops it when the thread ends.


class _Life:
    pass


_local = _Local()
_launchers: set[weakref.ref[threading.Thread]] = set()  # A `WeakSet` cannot be copied in one step.


def get_own() -> Launches | None:
    """The calling thread's launches, if it has made any."""
    return _local.launches


def claim_own() -> Launches:
    """The same, for a thread that is about to make one."""
    if _local.launches is None:
        _local.launches, _local.life = Launches(), _Life()
        when_dropped(_local.life, _local.launches.end)
        _launchers.add(weakref.ref(threading.current_thread(), _launchers.discard))
    return _local.launches


def forget_own() -> None:
    """For a forked child."""
    _local.launches = None


def list_own() -> "set[Sequence]":
    """The calling thread's sequences."""
    return _local.launches.sequences.copy() if _local.launches else set()


def list_launchers() -> set[threading.Thread]:
    """The threads that have made a launch, less those that `threading` cannot join."""
    known = (reference() for reference in _launchers.copy())
    return {each for each in known if each and not isinstance(each, threading._DummyThread)}


def when_dropped(owner: object, action: Callable[..., object], *args: object) -> None:
    """Like `weakref.finalize`, but not at exit, which has its own order."""
    weakref.finalize(owner, action, *args).atexit = False
