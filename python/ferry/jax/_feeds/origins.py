"""What messages call a feed. An unnamed one goes by the line that made it.

The line is kept here and never in the name, which programs hold, so that an edit to a script does
not cost it the compilation cache. It outlives the feed, since a stale program can still ask for it.
"""

import collections
import sys
import warnings
from types import FrameType

_MAX_BYTES = 100  # A failure on one device of a mesh has 512 bytes for its whole message.
_MAX_KEPT = 10_000

_origins: collections.OrderedDict[str, str] = collections.OrderedDict()


def note(name: str, feed: object) -> str:
    """Remember and return the file and line that are constructing `feed`."""
    _origins[name] = origin = sys.intern(place_of(_find_maker(feed)[0]))
    if len(_origins) > _MAX_KEPT:
        _origins.popitem(last=False)
    return origin


def warn(feed: object, message: str) -> None:
    """Give a warning at the line that is constructing `feed`."""
    warnings.warn(message, stacklevel=_find_maker(feed)[1])


def label(kind: str, name: str) -> str:
    """Such as "infeed 'batches'" or "infeed made at train.py:12"."""
    origin = _origins.get(name)
    return f"{kind} made at {origin}" if origin else f"{kind} {name!r}"


def place_of(frame: FrameType) -> str:
    """A frame's file and line, without the start of a long path."""
    text = f"{frame.f_code.co_filename}:{frame.f_lineno}".encode(errors="backslashreplace")
    start = "..." if len(text) > _MAX_BYTES else ""
    return start + text[-_MAX_BYTES:].decode(errors="ignore")


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame is running."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _find_maker(feed: object) -> tuple[FrameType, int]:
    """The frame that is constructing `feed`, and its level, where this function's caller is 1."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and _is_constructing(frame, feed):
        frame, level = frame.f_back, level + 1
    return frame, level


def _is_constructing(frame: FrameType, feed: object) -> bool:
    """Whether the frame is ferry's own, or the `__init__` of a user's subclass."""
    if package_of(frame) == "ferry":
        return True
    return frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is feed
