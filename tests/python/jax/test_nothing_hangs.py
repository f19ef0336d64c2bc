"""Every wait ends, and after a failed program the next one works."""

import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from support.backend import ON_CPU, SIDE
from support.waiting import in_thread, wait_until

DISPATCH_MODES = pytest.mark.parametrize(
    "asynchronous", [True, False], ids=["asynchronous", "synchronous"]
)

# For a child that must print no error. XLA's GPU back end logs whatever a machine lacks.
QUIET_XLA = {} if ON_CPU else {"TF_CPP_MIN_LOG_LEVEL": "3"}


def costly(action):
    """Runs on XLA's threads where JAX dispatches ahead, so that its failure comes later."""
    return jax.jit(lambda matrix: action(jnp.tanh(matrix @ matrix).sum()))


MATRIX = np.ones((SIDE, SIDE), np.float32)


def test_an_empty_infeed_times_out():
    infeed = fj.Infeed(np.int32(0), name="starved", timeout=0.05)
    with infeed, pytest.raises(JaxRuntimeError, match="DEADLINE_EXCEEDED.*starved.*put"):
        infeed.read()


@pytest.mark.parametrize(
    ("when_full", "code"), [("block", "DEADLINE_EXCEEDED"), ("error", "RESOURCE_EXHAUSTED")]
)
def test_a_full_outfeed_fails_the_write_and_loses_nothing(when_full, code):
    with fj.Outfeed(name="unread", capacity=1, when_full=when_full, timeout=0.05) as outfeed:
        outfeed.write(1)
        with pytest.raises(JaxRuntimeError, match=f"{code}.*unread"):
            outfeed.write(2)
        jax.effects_barrier()
        assert outfeed.get(0).value == 1
        outfeed.write(3)
        jax.effects_barrier()
        assert outfeed.get(0).value == 3


def test_a_reader_times_out_and_wakes_on_close(outfeed):
    outfeed.write(0)
    outfeed.get(20)
    with pytest.raises(ferry.Timeout, match="outfeed"):
        outfeed.get(0.01)
    waits = outfeed.stats().host_waits
    reading = in_thread(outfeed.get)
    wait_until(lambda: outfeed.stats().host_waits > waits)
    outfeed.close()
    assert isinstance(reading.exception(20), ferry.Closed)


def test_close_wakes_a_waiting_program(outfeed):
    infeed = fj.Infeed(np.int32(0), timeout=None)
    threading.Thread(target=lambda: (outfeed.get(), infeed.close())).start()
    with pytest.raises(JaxRuntimeError, match="closed"):
        jax.jit(lambda: (outfeed.write(0), infeed.read()))()[1].block_until_ready()


@pytest.mark.parametrize("next_device", [0, pytest.param(1, marks=pytest.mark.devices(2))])
def test_the_next_program_works_after_a_failure(next_device, outfeed):
    infeed = fj.Infeed(np.float32(0), timeout=0)
    with pytest.raises(JaxRuntimeError, match="DEADLINE_EXCEEDED"):
        costly(lambda x: x + infeed.read())(MATRIX).block_until_ready()
    costly(outfeed.write)(jax.device_put(MATRIX, jax.devices()[next_device]))
    jax.effects_barrier()
    assert outfeed.get(0).device == next_device


def test_jaxs_own_ordered_calls_work_after_a_failure():
    infeed, seen = fj.Infeed(np.float32(0), timeout=0), []

    def note(x):
        jax.debug.callback(seen.append, x, ordered=True)
        return x

    with pytest.raises(JaxRuntimeError, match="DEADLINE_EXCEEDED"):
        costly(lambda x: note(x + infeed.read()))(MATRIX).block_until_ready()
    jax.jit(note)(7)
    jax.effects_barrier()
    assert seen == [7]


def test_the_next_program_works_after_a_failure_that_is_not_ferrys(numbers, outfeed, drain):
    def fail(x):
        return jax.pure_callback(lambda _: 1 / 0, x, x)

    with pytest.raises(JaxRuntimeError, match="division by zero"):
        costly(lambda x: outfeed.write(fail(x)) or numbers.read())(MATRIX).block_until_ready()
    outfeed.write(numbers.read())
    assert drain(outfeed) == [1]


def test_the_failure_of_a_program_with_no_results_is_not_lost(caplog, outfeed):
    closed = fj.Outfeed()
    closed.close()
    try:
        costly(closed.write)(MATRIX)
    except JaxRuntimeError as error:  # Synchronous dispatch reports it at once.
        report = str(error)
    else:
        outfeed.write(0)
        report = caplog.text
    assert "closed" in report


@pytest.mark.parametrize("block", [lambda feed: feed, lambda feed: feed.consume(id)])
def test_a_with_block_raises_the_failure_of_a_program_with_no_results(outfeed, block):
    closed = fj.Infeed(np.float32(0))
    closed.close()
    with pytest.raises(JaxRuntimeError, match="closed"), block(outfeed):
        costly(lambda x: outfeed.write(x + closed.read()))(MATRIX)
    jax.effects_barrier()


def test_one_failing_device_ends_the_waits_of_the_others(mesh):
    infeed = fj.Infeed(np.zeros(1, np.int32), timeout=None)
    program = jax.jit(jax.shard_map(infeed.read, mesh=mesh, in_specs=(), out_specs=P("x")))
    infeed.feed([], device=jax.devices()[2])
    with pytest.raises(JaxRuntimeError, match="closed"):
        np.asarray(program())
    infeed.put([5], device=jax.devices()[0])
    assert infeed.read() == 5


def test_a_loader_that_calls_jax_does_not_starve_behind_the_program():
    infeed = fj.Infeed(np.float32(0), capacity=1, timeout=20)
    infeed.feed(jnp.float32(n) * 2 for n in range(20))
    total = costly(lambda x: lax.fori_loop(0, 20, lambda _, t: t + infeed.read(), x * 0))
    assert total(MATRIX) == 380


INTERRUPTED = """
    infeed, outfeed = fj.Infeed(np.float32(0), timeout=None), fj.Outfeed(capacity=1, timeout=None)
    other = fj.Outfeed()

    def announce_the_wait(feed):
        while not feed.stats().program_waits:
            threading.Event().wait(0.01)
        print("waiting", flush=True)

    def flood(matrix):
        lax.map(outfeed.write, matrix @ matrix)
        return matrix

    for feed, program in [(infeed, lambda _: infeed.read()), (outfeed, flood)]:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # As notebooks do for each cell.
        threading.Thread(target=announce_the_wait, args=(feed,)).start()
        try:
            jax.jit(program)(np.ones((SIDE, SIDE))).block_until_ready()
        except KeyboardInterrupt:
            other.write(0)  # A program on one of XLA's threads fails a moment later. This waits.
            infeed.put(3)
            print("interrupted, then read", infeed.read(), flush=True)
"""


@DISPATCH_MODES
def test_ctrl_c_ends_a_programs_wait(start_python, asynchronous):
    child = start_python(INTERRUPTED, asynchronous=asynchronous, **QUIET_XLA)
    for _ in range(2):
        assert child.stdout.readline() == "waiting\n"
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "interrupted, then read 3.0\n"
    assert child.communicate(timeout=20) == ("", "")
    assert child.returncode == 0


@pytest.mark.gpu_only("only there does a program run ahead of its debug_callbacks")
def test_ctrl_c_ends_a_wait_for_deferred_calls_in_a_program_with_no_feed(run_python):
    script = """
        import os
        caught = threading.Event()

        def stall(_):
            while not caught.wait(1):  # Until one comes while the program is waiting.
                os.kill(os.getpid(), signal.SIGINT)

        def step(count, _):
            fj.debug_callback(stall, count)
            return count + 1, None

        try:
            jax.jit(lambda: lax.scan(step, 0, length=1100)[0])().block_until_ready()
        except KeyboardInterrupt:
            caught.set()
            print("caught")
    """
    assert run_python(script) == "caught"


@DISPATCH_MODES
def test_ctrl_c_is_caught_by_the_clause_around_the_wait(run_python, asynchronous):
    script = """
        import os, time
        infeed, matrix = fj.Infeed(np.float32(0), timeout=None), jnp.ones((SIDE, SIDE))
        other = fj.Outfeed()
        program = jax.jit(lambda matrix: (matrix @ matrix).sum() + infeed.read())

        def interrupt(waits):
            while infeed.stats().program_waits == waits:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        for wait in [jax.block_until_ready, float] * 3:
            threading.Thread(target=interrupt, args=(infeed.stats().program_waits,)).start()
            try:
                wait(program(matrix))
            except KeyboardInterrupt:
                print("caught")
            other.write(0)  # Waits until the program has failed.
    """
    assert run_python(script, asynchronous=asynchronous).split() == ["caught"] * 6


def test_an_ignored_sigint_stays_ignored(run_python):
    script = """
        import os, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        infeed = fj.Infeed(np.int32(0), timeout=None)

        def interrupt_and_put():
            while not infeed.stats().program_waits:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)  # Long enough for a wait to notice an interrupt, if it had one.
            infeed.put(3)

        threading.Thread(target=interrupt_and_put).start()
        print(infeed.read())
    """
    assert run_python(script) == "3"


EXITS_IN_A_MESS = """
    import itertools
    starved, stuffed = (fj.Infeed(np.float32(0), capacity=1, timeout=None) for _ in range(2))
    started, silent = fj.Outfeed(), fj.Outfeed()

    @jax.jit
    def wait_for_ever(matrix):
        started.write((matrix @ matrix).sum())
        return starved.read()

    def launch():
        try:
            wait_for_ever(np.ones((SIDE, SIDE))).block_until_ready()
        except jax.errors.JaxRuntimeError:
            pass

    stuffed.feed(itertools.count())
    threading.Thread(target=silent.get, daemon=True).start()
    threading.Thread(target=launch, daemon=True).start()
    started.get()
    if support.backend.IS_ASYNCHRONOUS:
        wait_for_ever(jax.device_put(np.ones((SIDE, SIDE)), jax.devices()[1]))
    sys.exit(7)
"""


# What the main thread does last. All but the first end the other's run before ferry's last hook.
LAST_WORDS = {
    "nothing": "",
    "a cancellation": "starved.cancel(); failed.wait()",
    "an earlier hook": "atexit.register(lambda: (starved.close(), failed.wait()))",
}


@pytest.mark.parametrize("last_words", LAST_WORDS.values(), ids=LAST_WORDS)
def test_exit_lets_a_daemon_thread_out_of_jax_before_python_finalizes(run_python, last_words):
    script = f"""
        import atexit
        atexit.register(lambda: print(thread.is_alive()))  # This runs after the hooks of ferry.
        import threading, time, jax, numpy as np, ferry.jax as fj
        starved, started = fj.Infeed(np.float32(0), timeout=None), fj.Outfeed()
        failed = threading.Event()

        def launch():
            try:
                jax.jit(lambda: started.write(0) or starved.read())().block_until_ready()
            except jax.errors.JaxRuntimeError:
                failed.set()
                time.sleep(0.1)  # As if the system were slow to run it.

        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        started.get()
        {last_words}
    """
    assert run_python(script, imports=False) == "False"


def test_exit_lets_out_a_daemon_thread_whose_calls_are_unordered(run_python):
    script = """
        import atexit
        atexit.register(lambda: print(thread.is_alive()))  # This runs after the hooks of ferry.
        import threading, time, jax, numpy as np, ferry.jax as fj
        started = threading.Event()

        def go_on(_):
            return fj.io_callback(lambda: started.set() or np.True_, np.True_)

        def launch():
            try:
                jax.lax.while_loop(lambda on: on, go_on, True).block_until_ready()
            except jax.errors.JaxRuntimeError:
                time.sleep(0.1)  # As if the system were slow to run it.

        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        started.wait()
    """
    assert run_python(script, imports=False) == "False"


def test_exit_passes_over_a_launching_thread_that_cannot_be_joined(start_python):
    script = """
        import _thread
        started, launched = fj.Outfeed(), threading.Event()

        def launch():
            jax.jit(lambda: started.write(0))()
            launched.set()
            threading.Event().wait()

        _thread.start_new_thread(launch, ())
        launched.wait()
    """
    child = start_python(script, **QUIET_XLA)
    assert child.communicate(timeout=30) == ("", "")


def test_exit_lets_a_loader_out_of_jax_before_python_finalizes(run_python):
    script = """
        import atexit
        atexit.register(lambda: print(threading.active_count()))  # After the hooks of ferry.
        import itertools, threading, jax.numpy as jnp, ferry.jax as fj
        ones = jnp.ones(9)
        infeed = fj.Infeed(ones, capacity=10**7)
        infeed.feed((ones * n for n in itertools.count()), close=False)
        infeed.feed([ones])
        infeed.read()
    """
    assert run_python(script, imports=False) == "1"


@DISPATCH_MODES
def test_exit_is_clean_with_feeds_open_and_programs_waiting(start_python, asynchronous):
    devices = 2 if asynchronous else 1
    child = start_python(EXITS_IN_A_MESS, asynchronous=asynchronous, devices=devices, **QUIET_XLA)
    assert child.communicate(timeout=30) == ("", "")
    assert child.returncode == 7
