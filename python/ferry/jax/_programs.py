"""Follows the programs that use ferry, from dispatch until they end.

JAX orders a thread's programs by handing each one a token from the one before. A program that
fails poisons its tokens, and with them every later program. JAX has no hook at dispatch, so this
wraps the call that launches programs with effects. Before a launch it waits for the thread's last
ferry program on the same devices, as JAX would, and then starts from a fresh token. That also lets
one thread keep several devices busy, and tells a feed which programs its `with` block waits for.

Programs with only unordered calls wait for nothing. JAX forgets each when the next is launched, so
they are kept here until `jax.effects_barrier` or exit, or until so many follow that they are over.
"""

import atexit
import collections
import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax

from ferry import _core
from ferry.jax._compat import features, fence, private
from ferry.jax._effects import ORDERED

_log = logging.getLogger("ferry")

_GRACE_SECONDS = 0.5
_MAX_IN_FLIGHT = 32  # On one device: XLA makes a further launch wait.


class Resource:
    """Something of ferry's that a compiled program uses. Equal ones are attached once."""

    def prepare(self, devices: Sequence[jax.Device]) -> None:
        """Get ready for a run on these local devices: for each one, if the program has effects."""
        raise NotImplementedError

    def orders_all_devices(self) -> bool:
        """Whether one thread's programs with such resources follow each other on any devices."""
        return False


def _resources_of(program: Any) -> list[Resource]:
    return [item for item in _listed(program, "keepalive") if isinstance(item, Resource)]


def _listed(program: Any, name: str) -> Collection[Any]:
    """Nothing if the attribute is not what it was, since every program in the process gets here."""
    items = getattr(program, name, None)
    return items if isinstance(items, list | tuple | set | frozenset) else ()


class Run:
    """One launch of a program."""

    def __init__(self, program: Any) -> None:
        self.resources = _resources_of(program)
        self.thread = threading.current_thread()
        self.devices = program._local_devices
        self.effects = program.ordered_effects
        self._launched = threading.Event()
        self._order_tokens: dict[Any, Any] = {}
        self._device_tokens: dict[Any, Any] = {}
        # A failure reaches the caller through the program's results, if it has any.
        self.has_results = bool(program.out_handler.handlers)

    def launch(self, call: Callable[[], Any], keep: Callable[["Run"], None]) -> Any:
        """Start the program by `call`, and keep the tokens that tell when it has ended."""
        tokens = private.runtime_tokens
        earlier = _pick(tokens.output_runtime_tokens, self.devices)
        try:
            keep(self)
            for resource in self.resources:
                resource.prepare(self.devices)
            # `signal.signal` undoes this, and notebooks call it for each cell.
            _core.xla_watch_interrupts()
            if ORDERED in self.effects:
                _renew_token(self.devices)
            return call()
        finally:
            latest = _pick(tokens.output_runtime_tokens, self.devices)
            if latest != earlier:  # Otherwise it failed before it could leave any.
                self._device_tokens = latest
                if self.effects:
                    self._order_tokens = _pick(tokens.current_tokens, self.effects)
            self._launched.set()

    def must_precede(self, program: Any) -> bool:
        """Whether JAX would hand one of this run's tokens to `program`, or ferry's order ask it."""
        shared = set(self.effects).intersection(program.ordered_effects)
        if shared != {ORDERED}:
            return bool(shared)
        return not set(self.devices).isdisjoint(program._local_devices) or all(
            any(resource.orders_all_devices() for resource in resources)
            for resources in (self.resources, _resources_of(program))
        )

    def has_ended(self) -> bool:
        """Whether `wait` would return at once, which only an ordered program can tell."""
        return self._launched.is_set() and all(
            token._buf.is_ready() for token in self._order_tokens.values()
        )

    def wait(self) -> Exception | None:
        """Wait for every device to finish, and return the program's failure, if any."""
        self._launched.wait()
        failure = None
        for token in (*self._device_tokens.values(), *self._order_tokens.values()):
            try:
                token.block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                failure = failure or error
        return failure

    def finish(self, *, report: bool = True) -> Exception | None:
        """Wait and forget the run. Only the thread that launched it can clear up a failure."""
        failure = self.wait()
        if failure is None:
            _runs.discard(self)
        elif self.thread is threading.current_thread():
            _runs.discard(self)
            if self._order_tokens:
                _remove(private.runtime_tokens.current_tokens, self._order_tokens)
            _remove(private.runtime_tokens.output_runtime_tokens, self._device_tokens)
            if report:
                level = logging.INFO if self.has_results else logging.WARNING
                _log.log(level, "an earlier program failed: %s", failure)
        elif not self.thread.is_alive():
            _runs.discard(self)
        return failure


def _renew_token(devices: Sequence[jax.Device]) -> None:
    """JAX uploads a new token by itself, which the user's transfer guard would object to."""
    private.runtime_tokens.current_tokens.pop(ORDERED, None)
    if jax.config.jax_transfer_guard_host_to_device not in (None, "allow"):  # type: ignore[attr-defined, unused-ignore]
        features.TRANSFER_GUARD.require()
        with jax.transfer_guard_host_to_device("allow"):
            private.runtime_tokens.get_token_input(ORDERED, devices)


def _pick(tokens: dict[Any, Any], keys: Sequence[Any]) -> dict[Any, Any]:
    return {key: tokens[key] for key in keys if key in tokens}


def _remove(tokens: dict[Any, Any], failed: dict[Any, Any]) -> None:
    for key, token in failed.items():
        if tokens.get(key) is token:
            del tokens[key]


class _Own(threading.local):
    """The current thread's runs."""

    latest_ordered: Run

    def __init__(self) -> None:
        self.unordered: collections.deque[Run] = collections.deque()


# Any thread adds and removes ordered runs. Each use is one operation of the set, so needs no lock.
_runs: set[Run] = set()
_own = _Own()
_prepared_pure_programs: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    """End ferry's programs at exit, before JAX's own hook waits for them."""
    atexit.register(_end_all)


def needs_following(program: Any = None, /, *_: Any) -> bool:
    """Whether a program uses ferry, or would be handed a token by one that does."""
    effects = _listed(program, "ordered_effects")
    if ORDERED in effects or _resources_of(program):
        return True
    return bool(effects) and any(e in effects for run in _runs.copy() for e in run.effects)


def follow(launch: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch such a program."""

    def call() -> Any:
        return launch(program, *args, **kwargs)

    if program.ordered_effects:
        _finish_predecessors(program)
    if ORDERED in program.ordered_effects:
        if features.AHEAD_OF_TIME.cause and fence.is_called_from("jax.stages:Compiled"):
            features.AHEAD_OF_TIME.require()
        _own.latest_ordered = run = Run(program)
        return run.launch(call, _runs.add)
    if not _resources_of(program):
        return call()
    if program.ordered_effects or program.has_unordered_effects:
        features.EFFECTS.require()
        return Run(program).launch(call, _keep_unordered)
    return _launch_pure(program, call)


def is_ordered(executable: Any = None, /, *_: Any) -> bool:
    """Whether an executable has ordered ferry calls."""
    return ORDERED in _listed(getattr(executable, "unsafe_call", None), "ordered_effects")


def are_any_followed() -> bool:
    """Whether there is a run that this thread might have to wait for."""
    return bool(_runs or _own.unordered)


def _keep_unordered(run: Run) -> None:
    while len(_own.unordered) > _MAX_IN_FLIGHT * run.devices[0].client.local_device_count():
        _own.unordered.popleft().finish()
    _own.unordered.append(run)


def _launch_pure(program: Any, call: Callable[[], Any]) -> Any:
    """JAX keeps tokens for its first run alone, which would hold up exit or fail a barrier."""
    for resource in _resources_of(program):
        resource.prepare(program._local_devices)
    if program not in _prepared_pure_programs and not features.RESERVATION.cause:
        # Later runs take JAX's C++ path, whose cache holds the executable but not `program`.
        program.xla_executable.keep_alive(_resources_of(program))
        _prepared_pure_programs.add(program)
    earlier = dict(private.runtime_tokens.output_runtime_tokens)
    try:
        return call()
    finally:
        private.runtime_tokens.output_runtime_tokens = earlier


def _finish_predecessors(program: Any) -> None:
    thread = threading.current_thread()
    for run in _runs.copy():
        if (run.thread is thread and run.must_precede(program)) or run.has_ended():
            run.finish()


def _end_all() -> None:
    waking = {run.thread for run in _runs.copy() if not run.has_ended()}
    _core.xla_shutdown()
    for run in (*_runs.copy(), *_own.unordered):
        run.finish(report=False)
    let_out(waking)


def let_out(threads: set[threading.Thread]) -> None:
    """At exit: a daemon thread that wakes inside JAX once Python is finalizing would abort it."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in threads - {threading.current_thread()}:
        thread.join(deadline - time.monotonic())


def attach(ctx: Any, resource: Resource) -> None:
    """Have the program that is being lowered prepare `resource` before each run."""
    kept = ctx.module_context.keepalives
    if not any(isinstance(item, Resource) and item == resource for item in kept):
        ctx.module_context.add_keepalive(resource)


def wait_for(wanted: Callable[[Resource], bool]) -> None:
    """Wait for the programs, from any thread, that use a wanted resource.

    Raises the failure of one of this thread's that has no results to raise it from.
    """
    unseen = None
    for run in _runs.copy():
        if any(map(wanted, run.resources)):
            is_silent = run.thread is threading.current_thread() and not run.has_results
            raises = is_silent and unseen is None
            failure = run.finish(report=not raises)
            unseen = failure if raises else unseen
    if unseen is not None:
        raise unseen


def is_any_running(wanted: Callable[[Resource], bool]) -> bool:
    """Whether an ordered program, from any thread, is using a wanted resource."""
    return any(any(map(wanted, run.resources)) and not run.has_ended() for run in _runs.copy())


def finish_own(wanted: Callable[[Resource], bool], *, report: bool = True) -> None:
    """Wait for this thread's unordered programs, and its ordered ones that use such a resource."""
    while _own.unordered:
        _own.unordered.popleft().finish(report=report)
    for run in _runs.copy():
        if run.thread is threading.current_thread() and any(map(wanted, run.resources)):
            run.finish(report=report)


@features.EAGER.guard
def run_eagerly(primitive: Any, *args: Any, **params: Any) -> Any:
    """Run one ordered call as a program of its own, and raise its failure here."""
    results = private.apply_primitive(primitive, *args, **params)
    if failure := _own.latest_ordered.finish(report=False):
        raise failure
    return results
