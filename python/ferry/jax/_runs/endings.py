"""What becomes of runs at exit, and in a forked child."""

import atexit
import logging
import os
import threading
import time

from ferry import _core
from ferry.jax._runs import sequences, threads, waits, watchers

_log = logging.getLogger("ferry")

_GRACE_SECONDS = 0.5


def install() -> None:
    """End ferry's runs at exit, before JAX's own hook waits for them."""
    atexit.register(_end_all)
    os.register_at_fork(after_in_child=sequences.disown_all)


def stop_for_exit() -> None:
    """Let the queued steps through, and then stop the runs that wait or loop, as Ctrl-C does."""
    if not waits.catch_up(lambda _: True):
        _log.warning("steps are still queued at exit, behind one that waits on a feed")
    mine = threads.list_own()
    for sequence in mine:
        sequence.log_failure()
    _core.xla_stop_runs()
    for sequence in mine:
        sequence.wait()


def _end_all() -> None:
    own, mine, others = threads.get_own(), threads.list_own(), sequences.list_open()
    for sequence in mine:
        if not sequence.state().is_stopped:
            sequence.log_failure()
    others = {other for other in others - mine if other.program.is_ordered}
    _core.xla_shutdown()
    for sequence in others:
        sequence.wait()
    for sequence in mine:
        sequence.finish(report=False)
    for kept in list(own.tokens.values()) if own else ():
        kept.withdraw()
    # A run ends before its thread wakes, so a thread with no run left may still be inside JAX.
    let_out(threads.list_launchers())
    watchers.join_all(time.monotonic() + _GRACE_SECONDS)


def let_out(waking: set[threading.Thread]) -> None:
    """At exit: a daemon thread that wakes inside JAX once Python is finalizing would abort it."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in waking - {threading.current_thread()}:
        thread.join(deadline - time.monotonic())
