"""Makes `delete` wait while another thread downloads the array.

XLA can crash if an array is deleted at the moment at which it hands out the array's memory.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

_changed = threading.Condition()
_readers: dict[object, tuple[int, set[int]]] = {}  # Each one's thread, and the ids of its arrays.


@contextlib.contextmanager
def held_off(arrays: Iterable[Any]) -> Iterator[None]:
    """During the block, no other thread deletes one of these. The caller keeps them alive."""
    key, reader = object(), (threading.get_ident(), set(map(id, arrays)))
    try:
        with _changed:
            _readers[key] = reader
        yield
    finally:
        with _changed:
            _readers.pop(key, None)
            _changed.notify_all()


def is_array(*args: Any) -> bool:
    """Whether these are the arguments of an array's `delete`."""
    return len(args) == 1 and issubclass(type(args[0]), jax.Array)


def delete_once_unread(delete: Callable[[jax.Array], None], array: jax.Array) -> None:
    """A signal handler that interrupts its own thread's download does not wait for that."""

    def is_unread() -> bool:
        own = threading.get_ident()
        return not any(id(array) in ids for thread, ids in list(_readers.values()) if thread != own)

    with _changed:
        _changed.wait_for(is_unread)
        delete(array)


def _forget_other_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _readers.clear()


os.register_at_fork(after_in_child=_forget_other_threads)
