"""Keeps runs that wait on feeds from using up what XLA's CPU runtime has little of.

One is the launches in flight on a device. At that limit XLA holds the launching thread, which then
runs no signal handler. So the main thread waits here instead, a little short of it.

The other is the threads that run programs. Each thread's launches on a device take one at a time,
and keep it while they wait. When few are left, a launch that may wait runs on its own thread.

On any platform, a run that could keep XLA's threads from its own loader or consumer is not launched
until they are ready for it: see `holds`.

A sequence gets here only when it has used up its `credit`, which a launch costs only if its run
outlasts it.
"""

import dataclasses
import functools
import os
import sys
import threading
import time
import weakref
from typing import Any

import jax

from ferry.jax._compat.versions import Versions
from ferry.jax._runs import holds, threads
from ferry.jax._runs.programs import MAX_IN_FLIGHT, Name, Program
from ferry.jax._runs.sequences import Sequence, list_open

# Two strides, the run that is waiting and the markers of two waits stay within the limit.
_STRIDE = 14
_LONG_STRIDE = 512

# In these, a full device holds up every launch on it, from any thread. So a run can deadlock with a
# callback, a loader or a consumer that uses JAX. A launch on several devices even waits on XLA's
# threads, which can leave too few for an earlier run's collective. A loop then goes in strides that
# leave room for its other programs, which ferry cannot see.
_LIMIT_CAN_DEADLOCK = Versions(before="0.12.1").include_installed()
_SHORT_STRIDE = 4
_SHORTEST_STRIDE = 2

# A run that has ended is known to have within the first. A claim is trusted for the second.
_NOTICE_SECONDS = 0.05
_TRUST_SECONDS = 1.0


@dataclasses.dataclass
class _Claim:
    """Says that a sequence's runs may be on XLA's threads."""

    launched: int  # The sequence's latest launch at the time.
    made_at: float
    trusted_until: float = 0.0


# The main thread takes no lock, since a signal handler may launch a program.
_claims: dict[weakref.ref[Sequence], _Claim] = {}
_lock = threading.Lock()


def admit(sequence: Sequence) -> bool:
    """Renew the credit and return True, unless the next run must be on the calling thread."""
    stride = _choose_safe_stride(sequence) if _LIMIT_CAN_DEADLOCK else sys.maxsize
    if stride <= _SHORT_STRIDE:
        mine = sequence.owner.sequences.copy()
        nearby = [own for own in mine if sequence.program.shares_a_device(own.program)]
        due = max((own.state().launched for own in nearby), default=0) - stride
        for own in nearby:
            own.wait(until=functools.partial(own.has_started, due))
    is_admitted = _renew_credit(sequence)
    sequence.credit = min(sequence.credit, stride)
    if is_admitted and _can_starve_servers(sequence.program):
        holds.limit_credit(sequence)
    return is_admitted


def note_server(name: Name) -> None:
    """A loader or a consumer has started on the feed, so later launches may have to be held."""
    for sequence in list_open():
        if name in sequence.program.names and _can_starve_servers(sequence.program):
            sequence.credit = sequence.reserve = 0


def _can_starve_servers(program: Program) -> bool:
    first, *others = program.devices
    return bool(others) or (first.platform == "cpu" and _count_threads(first.client) == 1)


def _choose_safe_stride(sequence: Sequence) -> int:
    program, devices = sequence.program, sequence.program.devices
    if devices[0].platform != "cpu" or not program.is_ordered:
        return sys.maxsize
    if len(devices) > 1 and _count_threads(devices[0].client) < 2 * len(devices):
        return _SHORTEST_STRIDE
    if program.has_callbacks:
        return _SHORT_STRIDE
    return _find_calm_stride(sequence, _LONG_STRIDE, _STRIDE) or _SHORT_STRIDE


def _find_calm_stride(sequence: Sequence, *strides: int) -> int | None:
    """The first of them in which no run could wait on a feed, those in flight included."""
    return next((n for n in strides if not _may_wait(sequence, MAX_IN_FLIGHT + n)), None)


def _renew_credit(sequence: Sequence) -> bool:
    program = sequence.program
    if not program.has_feeds or program.devices[0].platform != "cpu":
        sequence.credit = sys.maxsize
        return True
    if threading.current_thread() is threading.main_thread():
        # Scripts launch a program and only then serve it, so a thread is kept for this one.
        _claim(sequence, _pace_main_thread(sequence))
        return True
    with _lock:
        must_return = any(resource.is_callers_to_serve() for resource in program.resources)
        if must_return or len(program.devices) > 1 or _is_thread_to_spare(sequence):
            _claim(sequence, _LONG_STRIDE)
            return True
    is_first = not sequence.state().launched  # Only a run shows whether the program loops.
    if is_first or _may_wait(sequence, 1 if sequence.has_started() else MAX_IN_FLIGHT):
        return False
    sequence.credit = 1
    return True


def _may_wait(sequence: Sequence, runs: int) -> bool:
    calls = sys.maxsize if sequence.state().has_looped else runs
    return any(resource.may_wait(calls) for resource in sequence.program.resources)


def _pace_main_thread(sequence: Sequence) -> int:
    """Wait where XLA might hold the thread behind a waiting run, and give the next credit."""
    state, devices = sequence.state(), sequence.program.devices
    # A hold cuts the credit short, which must not shorten the stride too.
    due, sequence.stride_end = min(sequence.stride_end, state.launched - _STRIDE), state.launched
    # A program's first run has yet to show whether it loops.
    strides = (_LONG_STRIDE, _STRIDE) if state.started else (_STRIDE,)
    if stride := _find_calm_stride(sequence, *strides):
        return stride
    if len(devices) >= max(2, _count_threads(devices[0].client)):
        # A launch on several devices needs one of XLA's threads, and the latest run has them all.
        sequence.wait(until=lambda: not _may_wait(sequence, 1 if sequence.has_started() else 2))
        return 1
    if max(state.started, state.ended) < due:
        sequence.wait(until=lambda: sequence.has_started(due))
        if sequence.state().started < due:  # Its runs make no calls, so each wait would drain it.
            return _LONG_STRIDE
    return _STRIDE


def _claim(sequence: Sequence, credit: int) -> None:
    claim = _Claim(sequence.state().launched, time.monotonic())
    _claims[weakref.ref(sequence, lambda key: _claims.pop(key, None))] = claim
    sequence.credit = credit


def _is_thread_to_spare(sequence: Sequence) -> bool:
    """One is kept for the main thread's runs, and one for programs that wait for nothing."""
    (device,) = sequence.program.devices
    limit = max(1, _count_threads(device.client) - 2)
    held = _list_held()
    if (sequence.owner, device) in held or _count_others(held, sequence) < limit:
        return True
    deadline = time.monotonic() + _NOTICE_SECONDS
    for key, claim in _claims.copy().items():
        other = key()
        if other is not None and _is_over(other, claim, deadline):
            _claims.pop(key, None)
            other.credit = 0
    return _count_others(_list_held(), sequence) < limit


def _list_held() -> set[tuple[threads.Launches, jax.Device]]:
    holders = (holder for key in _claims.copy() if (holder := key()))
    return {(holder.owner, device) for holder in holders for device in holder.program.devices}


def _count_others(held: set[tuple[threads.Launches, jax.Device]], sequence: Sequence) -> int:
    return sum(owner is not sequence.owner for owner, _ in held)


def _is_over(sequence: Sequence, claim: _Claim, deadline: float) -> bool:
    now, launched = time.monotonic(), sequence.state().launched
    if launched == claim.launched and now < claim.made_at + _TRUST_SECONDS:
        return False  # It is just about to launch.
    if now < claim.trusted_until:
        return sequence.has_ended(launched)
    claim.trusted_until = now + _TRUST_SECONDS
    return sequence.wait(deadline - now) and sequence.state().launched == launched


@functools.cache
def _count_threads(client: Any) -> int:
    """As XLA does: one for each core, unless a variable says otherwise, or for each device."""
    given = os.environ.get("PJRT_NPROC", os.environ.get("NPROC", ""))
    cores = int(given) if given.isdecimal() else len(os.sched_getaffinity(0))
    return max(cores, int(client.local_device_count()))
