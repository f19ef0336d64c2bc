"""The states of one queue's loaders, each kept until a later item has been read.

A state goes by the tag of the item after which it was taken, and the queue knows the greatest tag
that programs have read. So values that were put by hand, or dropped, do not disturb the count.
"""

import bisect
import operator
import threading
from typing import Any

from ferry import _core


class States:
    """Each method takes a host end of the queue, so that this need not keep one alive."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        self._lock = threading.RLock()  # A signal handler may ask for a state.
        self._kept: list[tuple[int, Any]] = []  # The first is current, and the tags rise.
        self._latest_tag = 0
        self.needs_start = True  # Whether the next loader's state is current before any read.

    def start(self, state: Any) -> None:
        """Make a state current, until the next item that gets one has been read."""
        with self._lock:
            self._latest_tag += 1
            self._kept, self.needs_start = [(self._latest_tag, state)], False

    def add(self, end: _core.Infeed, state: Any) -> int:
        """Keep the state after an item that is about to be put, and give the item's tag."""
        with self._lock:
            self._latest_tag += 1
            self._drop_past(end._queue_state(self._device_id)).append((self._latest_tag, state))
            return self._latest_tag

    def get(self, end: _core.Infeed) -> Any:
        """The current state."""
        with self._lock:
            return self._drop_past(end._queue_state(self._device_id))[0][1]

    def clear(self, end: _core.Infeed) -> None:
        """The queue has been cleared. It still counts any item that a program is just reading."""
        with self._lock:
            queue = end._queue_state(self._device_id)
            self._kept, self.needs_start = self._drop_past(queue)[: 1 + queue.queued_items], True

    def _drop_past(self, queue: _core.QueueState) -> list[tuple[int, Any]]:
        kept = self._kept
        read = bisect.bisect(kept, queue.tag_read, key=operator.itemgetter(0))
        if read > 1:
            self._kept = kept = kept[read - 1 :]
        return kept
