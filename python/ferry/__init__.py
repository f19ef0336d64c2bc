"""A transfer manager for XLA: shapes, devices and their buffers. `ferry.jax` adds feeds."""

from ferry._core import (
    Buffer,
    Closed,
    Device,
    Error,
    FeedStats,
    InvalidArgument,
    Message,
    PinnedStats,
    Registration,
    Shape,
    Timeout,
    __version__,
    from_dlpack,
)
from ferry._paths import get_cmake_dir, get_include

__all__ = [
    "Buffer",
    "Closed",
    "Device",
    "Error",
    "FeedStats",
    "InvalidArgument",
    "Message",
    "PinnedStats",
    "Registration",
    "Shape",
    "Timeout",
    "__version__",
    "from_dlpack",
    "get_cmake_dir",
    "get_include",
]
