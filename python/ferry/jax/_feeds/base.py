"""What infeeds and outfeeds share: a name, a queue for each device that uses them, and `with`."""

import dataclasses
import threading
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax

from ferry import _core
from ferry._core import InvalidArgument, Shape
from ferry.jax import _devices, _effects, _names, _programs

_feeds: "weakref.WeakValueDictionary[str, Feed]" = weakref.WeakValueDictionary()
_feeds_lock = threading.Lock()


class Feed(_core.Feed):
    """A feed that programs find by name. Its queues are made on first use, on the host's side."""

    _KIND: ClassVar[str]

    def _name_as(self, name: str | None) -> dict[str, Any]:
        """Choose the name, and return the options that tell the host end about it."""
        self._name = _names.choose(name)
        self._label = f"{self._KIND} {self._name!r}"
        return {"name": self._name, "label": self._label}

    def _publish(self) -> None:
        """The last step of construction: let programs find the feed."""
        self._lock = threading.Lock()
        self._devices: dict[int, jax.Device] = {}
        self._shapes: dict[str, Shape] = {}
        with _feeds_lock:
            other = _feeds.get(self._name)
            if other is not None and not other.closed:
                raise InvalidArgument(
                    f"cannot open {self._label}: {other._label} is still open, "
                    "so close it or choose another name"
                )
            _feeds[self._name] = self

    def _open_queue(self, device: jax.Device) -> None:
        if self._devices.get(device.id) == device:
            return
        with self._lock:
            if _feeds.get(self._name) is not self:  # A new queue would take the name back.
                raise _core.Closed(f"{self._label} is closed")
            other = self._devices.get(device.id, device)
            if other != device:
                raise InvalidArgument(
                    f"{self._label} serves {other}, so it cannot also serve {device}, "
                    "which has the same id: give each platform a feed of its own"
                )
            self._add_queue(device.id, _devices.bound(device))
            for shape in self._shapes.values():
                self._reserve(shape, device.id)
            self._devices[device.id] = device

    def _serve(self, devices: Sequence[jax.Device], shape: str) -> None:
        """Get ready for a program that moves items of `shape` on these devices."""
        for device in devices:
            self._open_queue(device)

    def _expect(self, devices: Sequence[jax.Device], shape: str) -> None:
        """The same for a program that is being lowered, whose devices are only a guess."""
        self._serve(devices, shape)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._wait_for_programs()
        finally:
            self.close()

    def _wait_for_programs(self) -> None:
        _programs.wait_for(lambda used: isinstance(used, Use) and used.feed == self._name)

    def __repr__(self) -> str:
        return f"<ferry {self._label}{', closed' if self.closed else ''}>"


@dataclasses.dataclass(frozen=True)
class Use(_programs.Resource):
    """A program's calls to one feed with one shape.

    The feed is looked up for each run, since a new one may have taken over the name. If there is
    none, the program's own call reports it.
    """

    __module__ = "ferry.jax._feed"  # See `_stored_names`.
    kind: str
    feed: str
    shape: str

    def __post_init__(self) -> None:
        """An exported or serialized program gets here without having been traced."""
        _effects.require(_effects.ORDERED)

    def lowered(self, devices: Sequence[jax.Device]) -> None:
        """Reserve memory on the devices that the program is likely to run on."""
        if feed := self._find():
            feed._expect(devices, self.shape)

    def prepare(self, devices: Sequence[jax.Device]) -> None:
        """Open the feed's queues on these devices."""
        if feed := self._find():
            feed._serve(devices, self.shape)

    def check_portable(self) -> None:
        """Refuse to save a program for a process where the name could mean another feed."""
        if _names.is_automatic(self.feed):
            raise InvalidArgument(
                f"cannot export a program that uses an unnamed {self.kind}: "
                f"name it, as in {self.kind.title()}(..., name='batches')"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_portable()  # `jax.experimental.serialize_executable` pickles this.
        return Use, dataclasses.astuple(self)

    def _find(self) -> Feed | None:
        feed = _feeds.get(self.feed)
        return feed if feed is not None and self.kind == feed._KIND else None
