"""XLA aborts where other libraries raise, so these tests leave it to a process of its own."""

import concurrent.futures
import contextlib
import faulthandler
import multiprocessing
import pathlib
import sys

import pytest

sys.path.append(str(pathlib.Path(__file__).parents[1] / "python"))

WAIT_LIMIT = 100  # Seconds after which a call is taken to hang.


def _call_or_exit(function, *args):
    faulthandler.enable()
    faulthandler.dump_traceback_later(WAIT_LIMIT, exit=True)
    try:
        return function(*args)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """Calls a module's functions in a child, which is replaced only after a failure."""

    def __init__(self):
        self._pool = None

    def __call__(self, function, *args):
        spawn = multiprocessing.get_context("spawn")
        self._pool = self._pool or concurrent.futures.ProcessPoolExecutor(1, spawn)
        try:
            return self._pool.submit(_call_or_exit, function, *args).result()
        except concurrent.futures.BrokenExecutor:
            self.close()
        except Exception:  # JAX could raise it again in the next call.
            self.close()
            raise
        pytest.fail(f"the process died or hung in {function.__name__}: see stderr", pytrace=False)

    def close(self):
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None


@pytest.fixture(scope="session")
def in_worker():
    with contextlib.closing(Worker()) as worker:
        yield worker


@pytest.fixture
def in_new_worker():
    """For a test that changes JAX's settings for good."""
    with contextlib.closing(Worker()) as worker:
        yield worker
