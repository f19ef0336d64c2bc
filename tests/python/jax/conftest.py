"""The JAX tests run on four CPU devices.

FERRY_TEST_DISPATCH=synchronous makes every call wait for its program's handlers, as on a GPU.
"""

import contextlib
import ctypes
import os
import pathlib
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest

import ferry.jax as fj
from support.programs import turned_on

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
if os.environ.get("FERRY_TEST_DISPATCH") == "synchronous":
    jax.config.update("jax_cpu_enable_async_dispatch", False)

PATIENCE = 20  # Seconds after which a wait that should have ended fails its test.

# JAX reads no environment variable for its dispatch. A child inherits an ignored SIGINT, as from
# a shell's background job, for which Python then installs no handler.
SETTINGS = """\
import jax, signal
jax.config.update("jax_cpu_enable_async_dispatch", {asynchronous})
signal.signal(signal.SIGINT, signal.default_int_handler)
"""

# On a JAX newer than it was tested with, ferry logs a line, which the child's test does not expect.
PRELUDE = """\
import logging, sys, threading
import jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.sharding import PartitionSpec as P
logging.getLogger("ferry").disabled = True
import ferry, ferry.jax as fj
logging.getLogger("ferry").disabled = False
"""


@pytest.fixture
def outfeed():
    feed = fj.Outfeed(timeout=PATIENCE)
    yield feed
    feed.close()


@pytest.fixture
def numbers():
    """An infeed that holds the float32 scalars 1 to 20."""
    feed = fj.Infeed(np.float32(0), timeout=PATIENCE)
    for number in range(1, 21):
        feed.put(number)
    yield feed
    feed.close()


@pytest.fixture
def step(numbers, outfeed):
    """Neither the read nor the first write has an operand that varies in a loop."""

    def step(x):
        outfeed.write(0.0)
        x = x * numbers.read()
        outfeed.write(x)
        return x

    return step


@pytest.fixture
def drain():
    """Waits for programs, closes an outfeed, and gives the values in it as Python's own types."""

    def drain(feed):
        with feed:
            pass
        return [jax.tree.map(np.ndarray.tolist, message.value) for message in feed]

    return drain


@pytest.fixture
def mesh():
    return jax.sharding.Mesh(jax.devices(), ("x",))


@pytest.fixture
def turn_on():
    """Turns one of JAX's options on until the test ends, or skips the test if there is none."""
    with contextlib.ExitStack() as undo:

        def turn_on(option):
            if option not in jax.config.values:
                pytest.skip(f"this JAX has no {option}")
            undo.enter_context(turned_on(option))

        yield turn_on


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    """Builds C source against ferry's headers, and loads it."""

    def build(source):
        library = tmp_path_factory.mktemp("c") / "functions.so"
        include = pathlib.Path(__file__).parents[3] / "include"
        command = ["cc", "-shared", "-fPIC", f"-I{include}", "-o", library, "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(library)

    return build


@pytest.fixture
def start_python():
    """Starts a new interpreter on a script, after the usual imports, with this one's dispatch."""
    children = []

    def start(script, *args, imports=True, asynchronous=None, **environment):
        if asynchronous is None:
            asynchronous = jax.config.read("jax_cpu_enable_async_dispatch")
        settings = SETTINGS.format(asynchronous=asynchronous)
        script = settings + (PRELUDE if imports else "") + textwrap.dedent(script)
        child = subprocess.Popen(
            [sys.executable, "-c", script, *map(str, args)],
            env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        children.append(child)
        return child

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def run_python(start_python):
    """Runs such a script, which must succeed, and gives what it printed."""

    def run(script, *args, **options):
        child = start_python(script, *args, **options)
        out, errors = child.communicate(timeout=3 * PATIENCE)
        assert child.returncode == 0, errors
        return out.strip()

    return run
