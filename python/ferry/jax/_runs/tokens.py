"""The two ways to learn from XLA that a launch has ended, neither of which can be polled."""

import dataclasses
import functools
import threading
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax

from ferry.jax import _replicas
from ferry.jax._compat import features, private
from ferry.jax._effects import ORDERED


@dataclasses.dataclass(slots=True)
class Tokens:
    """Those that JAX has kept, on the launching thread, of a launch on its Python path."""

    launch: int
    of_devices: dict[Any, Any]
    of_effects: dict[Any, Any]  # Those of ordered effects that are not ferry's.

    def wait(self) -> Exception | None:
        """Wait for every device to finish, and return the program's failure, if any."""
        return _wait_for((*self.of_devices.values(), *self.of_effects.values()))

    def is_current(self) -> bool:
        """Whether JAX's barrier will wait for one of them."""
        kept = private.runtime_tokens.output_runtime_tokens
        return any(kept.get(device) is token for device, token in self.of_devices.items())

    def withdraw(self) -> None:
        """Take them from JAX, or a failure would also fail later programs and barriers."""
        _remove(private.runtime_tokens.output_runtime_tokens, self.of_devices)
        if self.of_effects:
            _remove(private.runtime_tokens.current_tokens, self.of_effects)


def pick(tokens: dict[Any, Any], keys: Collection[Any]) -> dict[Any, Any]:
    """The entries that have these keys."""
    return {key: tokens[key] for key in keys if key in tokens}


def _remove(tokens: dict[Any, Any], unwanted: dict[Any, Any]) -> None:
    for key, token in unwanted.items():
        if tokens.get(key) is token:
            del tokens[key]


def _wait_for(tokens: Iterable[Any]) -> Exception | None:
    failure = None
    for token in tokens:
        try:
            token.block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            failure = failure or error
    return failure


def renew_order_token(devices: Sequence[jax.Device]) -> None:
    """For a program that takes ferry's token, as one that an earlier release serialized does.

    JAX uploads a new token by itself, which the user's transfer guard would object to.
    """
    private.runtime_tokens.current_tokens.pop(ORDERED, None)
    if jax.config.jax_transfer_guard_host_to_device not in (None, "allow"):  # type: ignore[attr-defined, unused-ignore]
        features.TRANSFER_GUARD.require()
        with jax.transfer_guard_host_to_device("allow"):
            private.runtime_tokens.get_token_input(ORDERED, devices)


def claim_stream() -> int:
    """The number under which XLA keeps the calling thread's programs in order.

    XLA's own choice cannot be asked for, so the thread is given one.
    """
    if features.MARKERS.cause:
        return 0
    if not private.get_execution_stream_id():
        private.set_execution_stream_id(threading.get_ident())
    return int(private.get_execution_stream_id())


def wait_with_marker(devices: tuple[jax.Device, ...], stream: int) -> None:
    """Wait for all that a stream has launched on these devices, by running an empty program there.

    JAX's C++ path leaves no token, and a hidden result would cost every step a quarter more.
    """
    if features.MARKERS.cause:
        return
    own_stream = private.get_execution_stream_id()
    private.set_execution_stream_id(stream)
    try:
        token = _compile_marker(devices).execute_sharded([], with_tokens=True).consume_token()
    finally:
        private.set_execution_stream_id(own_stream)
    _wait_for([token])


@functools.cache
def _compile_marker(devices: tuple[jax.Device, ...]) -> Any:
    return _replicas.compile_on(devices, "ferry_marker", "", "return")
