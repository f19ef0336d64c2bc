"""The calling thread's settings of JAX, such as its mesh, its default device and x64."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from ferry.jax._compat import features, private


def fingerprint() -> tuple[Any, Any, Any] | None:
    """Something hashable that differs wherever `jax.device_put` could give another result.

    It is None where only JAX can give the result, as while it traces.
    """
    if features.DEVICE_PUT.cause or not private.trace_state_clean():
        return None
    return private.trace_context(), private.get_concrete_mesh(), private.upload_guard.value


class Snapshot(NamedTuple):
    """What one thread has set for itself, for another thread to work under."""

    options: list[tuple[Any, Any]]
    mesh: Any

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give the calling thread these settings for a block."""
        with contextlib.ExitStack() as stack:
            for option, value in self.options:
                stack.enter_context(option(value))
            if not self.mesh.empty:
                stack.enter_context(jax.set_mesh(self.mesh))
            yield


def take_snapshot() -> Snapshot:
    """Those of the calling thread."""
    own = ((option, option.get_local()) for option in private.options.values())
    return Snapshot(
        [pair for pair in own if pair[1] is not private.UNSET], private.get_concrete_mesh()
    )
