"""The tests have the kind of dispatch that they claim to have."""

import os

import pytest

from support import backend

# The CPU runs a program on the caller's thread if it is cheap or has a callback object. So this one
# is costly, and its function has a name.
RETURNS_BEFORE_ITS_CALL_ENDS = """
import threading
import jax, numpy as np
import ferry.jax as fj
from support.backend import SIDE

returned, answers = threading.Event(), []
wait = fj.register("wait for return", lambda _: answers.append(returned.wait({seconds})))
matrix = jax.block_until_ready(jax.device_put(np.ones((SIDE, SIDE))))
jax.jit(lambda matrix: fj.io_callback(wait, None, matrix @ matrix))(matrix)
returned.set()
jax.effects_barrier()
"""


def script_for(asynchronous):
    return RETURNS_BEFORE_ITS_CALL_ENDS.format(seconds=20 if asynchronous else 0.5)


def test_this_process_has_the_dispatch_that_was_asked_for():
    default = "asynchronous" if backend.ON_CPU else "synchronous"
    asynchronous = os.environ.get("FERRY_TEST_DISPATCH", default) == "asynchronous"
    names = {}
    exec(script_for(asynchronous), names)
    assert names["answers"] == [asynchronous]


@pytest.mark.parametrize("given", [True, False, None])
def test_a_child_has_the_dispatch_that_it_is_given_or_inherits(run_python, given):
    expected = backend.IS_ASYNCHRONOUS if given is None else given
    assert run_python(f"{script_for(expected)}print(*answers)", asynchronous=given) == str(expected)
