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
import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ferry import _core
from ferry.jax._effects import ORDERED
from ferry.jax._private import config, dispatch, pxla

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
    return [item for item in program.keepalive if isinstance(item, Resource)]


class Run:
    """One launch of a program."""

    def __init__(self, program: Any) -> None:
        self.resources = _resources_of(program)
        self.thread = threading.current_thread()
        self.devices = program._local_devices
        self._effects = program.ordered_effects
        self._launched = threading.Event()
        self._order_tokens: dict[Any, Any] = {}
        self._device_tokens: dict[Any, Any] = {}
        # A failure reaches the caller through the program's results, if it has any.
        self.has_results = bool(program.out_handler.handlers)

    def launch(self, call: Callable[[], Any], keep: Callable[["Run"], None]) -> Any:
        """Start the program by `call`, and keep the tokens that tell when it has ended."""
        tokens = dispatch.runtime_tokens
        earlier = _pick(tokens.output_runtime_tokens, self.devices)
        try:
            keep(self)
            for resource in self.resources:
                resource.prepare(self.devices)
            if ORDERED in self._effects:
                # `signal.signal` undoes this, and notebooks call it for each cell.
                _core.xla_watch_interrupts()
                _renew_token(self.devices)
            return call()
        finally:
            latest = _pick(tokens.output_runtime_tokens, self.devices)
            if latest != earlier:  # Otherwise it failed before it could leave any.
                self._device_tokens = latest
                self._order_tokens = _pick(tokens.current_tokens, self._effects)
            self._launched.set()

    def must_precede(self, program: Any) -> bool:
        """Whether JAX would hand one of this run's tokens to `program`, or ferry's order ask it."""
        shared = set(self._effects).intersection(program.ordered_effects)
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
            _remove(dispatch.runtime_tokens.current_tokens, self._order_tokens)
            _remove(dispatch.runtime_tokens.output_runtime_tokens, self._device_tokens)
            if report:
                level = logging.INFO if self.has_results else logging.WARNING
                _log.log(level, "an earlier program failed: %s", failure)
        elif not self.thread.is_alive():
            _runs.discard(self)
        return failure


def _renew_token(devices: Sequence[jax.Device]) -> None:
    """JAX uploads a new token by itself, which the user's transfer guard would object to."""
    dispatch.runtime_tokens.current_tokens.pop(ORDERED, None)
    if config.transfer_guard_host_to_device.value not in (None, "allow"):
        with jax.transfer_guard_host_to_device("allow"):
            dispatch.runtime_tokens.get_token_input(ORDERED, devices)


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


def install() -> None:
    """Wrap JAX's launch, and end ferry's programs at exit before JAX's own hook waits for them."""
    launch = pxla.ExecuteReplicated.__call__
    make_fast_call = pxla.MeshExecutable.create_cpp_call

    @functools.wraps(launch)
    def follow(program: Any, *args: Any) -> Any:
        if program.ordered_effects:
            _finish_predecessors(program)
        if ORDERED in program.ordered_effects:
            _own.latest_ordered = run = Run(program)
            return run.launch(lambda: launch(program, *args), _runs.add)
        if not program.keepalive or not _resources_of(program):
            return launch(program, *args)
        if program.ordered_effects or program.has_unordered_effects:
            return Run(program).launch(lambda: launch(program, *args), _keep_unordered)
        return _launch_pure(program, lambda: launch(program, *args))

    # From its second call on, a program that was compiled ahead of time would take a short cut
    # that passes no tokens. JAX rules that out for every kind of effect but the ordered ones.
    @functools.wraps(make_fast_call)
    def make_fast_call_unless_ordered(executable: Any, *args: Any) -> Any:
        if ORDERED in getattr(executable.unsafe_call, "ordered_effects", ()):
            return None
        return make_fast_call(executable, *args)

    pxla.ExecuteReplicated.__call__ = follow
    pxla.MeshExecutable.create_cpp_call = make_fast_call_unless_ordered
    atexit.register(_end_all)
    _let_interrupts_overtake(jax.errors.JaxRuntimeError)


def _let_interrupts_overtake(failure: Any) -> None:
    """Make Ctrl-C raise `KeyboardInterrupt` in place of the failure of the program that it ended.

    Python looks for signals on entering a function, but not while it matches `except` clauses. So
    the failure would pass `except KeyboardInterrupt`, and the interrupt strike somewhere later.
    """
    init = failure.__init__

    def init_in_python(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)

    failure.__init__ = init_in_python


def _keep_unordered(run: Run) -> None:
    while len(_own.unordered) > _MAX_IN_FLIGHT * run.devices[0].client.local_device_count():
        _own.unordered.popleft().finish()
    _own.unordered.append(run)


def _launch_pure(program: Any, call: Callable[[], Any]) -> Any:
    """JAX keeps tokens for its first run alone, which would hold up exit or fail a barrier."""
    for resource in _resources_of(program):
        resource.prepare(program._local_devices)
    earlier = dict(dispatch.runtime_tokens.output_runtime_tokens)
    try:
        return call()
    finally:
        dispatch.runtime_tokens.output_runtime_tokens = earlier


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


def run_eagerly(primitive: Any, *args: Any, **params: Any) -> Any:
    """Run one ordered call as a program of its own, and raise its failure here."""
    results = dispatch.apply_primitive(primitive, *args, **params)
    if failure := _own.latest_ordered.finish(report=False):
        raise failure
    return results
