"""Threads, child interpreters, and waiting for both."""

import concurrent.futures
import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import threading
import time

WAIT_LIMIT = 30  # Seconds after which a wait that should have ended fails its test.

TESTS = pathlib.Path(__file__).parents[1]

PRELUDE = f"""\
import os, signal, sys, threading
sys.path.append({str(TESTS)!r})
import numpy as np
import ferry
from support.waiting import in_thread, wait_until
"""


def wait_until(condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


def in_thread(function, *args, **kwargs):
    """Calls a function on a daemon thread, and gives a future of its result."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def once_waiting(handler):
    """Calls `handler` as a signal handler, inside the block's first wait on the main thread."""
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    interval = sys.getswitchinterval()
    armed = threading.Lock()
    try:
        # The thread cannot have the GIL, and so cannot send the signal, until the block waits.
        sys.setswitchinterval(1000)
        with armed:
            in_thread(lambda: armed.acquire() and signal.raise_signal(signal.SIGUSR1))
        yield
    finally:
        sys.setswitchinterval(interval)
        signal.signal(signal.SIGUSR1, previous)


def run_script(script, *, prelude=PRELUDE, **environment):
    """Runs a script in a new interpreter, which must end well and quietly, and gives its output."""
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", prelude + textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=2 * WAIT_LIMIT,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
