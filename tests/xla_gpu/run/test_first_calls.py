"""No handler allocates memory, or makes a stream or a thread, even in a process's first program."""

import contextlib
import pathlib

import jax
import numpy as np
from jax import lax

import ferry
import ferry.jax as fj
from support import standin
from support.waiting import WAIT_LIMIT, wait_until

SMALL = np.ones(1024, np.float32)
LARGE = np.ones(1 << 19, np.float32)  # Enough for a snapshot, and for a copy on several threads.


def thread_names():
    for thread in pathlib.Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # One of XLA's has ended.
            yield (thread / "comm").read_text()


def list_what_was_made():
    """The pool's counts show a handler that would have allocated, but for some idle memory."""
    made = {"threads": sorted(name for name in thread_names() if name.startswith("ferry-"))}
    for kind in ("pinned_allocations", "device_allocations", "streams_created", "pageable_copies"):
        made[kind] = sum(getattr(tally.counters, kind) for tally in standin.tallies())
    return made | {"acquisitions": ferry.Device("cuda").pinned_stats().acquisitions}


def run_once(body, mesh=None):
    """One of JAX's own callbacks looks first, after the host has prepared for the launch."""
    seen = []

    def look():
        seen.append(list_what_was_made())
        return True

    def program(x):
        return lax.cond(jax.pure_callback(look, np.bool_(True)), body, lambda x: x, x)

    x = jax.device_put(SMALL, mesh and jax.NamedSharding(mesh, jax.P("x")))
    try:
        jax.jit(program)(x).block_until_ready()
        jax.effects_barrier()
        failure = None
    except jax.errors.JaxRuntimeError as error:
        failure = str(error)
    made = list_what_was_made()
    assert seen == [made], f"{seen} became {made}"
    assert standin.take_violations() == []
    return failure


def on_device(index, make_body):
    """Each kind of call has a GPU to itself, so that another's preparation cannot serve it."""
    with jax.default_device(jax.devices()[index]):
        assert run_once(make_body()) is None


def reads():
    small, large = fj.Infeed(SMALL, timeout=WAIT_LIMIT), fj.Infeed(LARGE, timeout=WAIT_LIMIT)
    small.feed([SMALL, SMALL])
    large.put(LARGE)
    wait_until(lambda: small.stats().written == 2)
    return lambda x: small.read() + small.try_read()[0] + small.try_read()[0] + large.read()[0]


def writes():
    outfeed = fj.Outfeed(timeout=WAIT_LIMIT)

    def body(x):
        outfeed.write(x)
        outfeed.write(fj.Bounded(jax.numpy.empty_like(LARGE), 5))
        return x

    return body


def calls():
    def body(x):
        fj.debug_callback(lambda _: None, x)
        x = fj.device_call(lambda *_: None, x, x, input_output_aliases={0: 0})
        return x + fj.pure_callback(lambda _: LARGE, LARGE, x)[0]

    return body


def raise_on_all():
    outfeed = fj.Outfeed(capacity=1, when_full="error")

    def body(x):
        outfeed.write(x)
        outfeed.write(x)
        return x

    return run_once(body, jax.sharding.Mesh(jax.devices()[2:], ("x",)))


def call_every_target():
    on_device(0, reads)
    on_device(1, writes)
    on_device(2, calls)
    assert "RESOURCE_EXHAUSTED" in raise_on_all()


def test_the_first_call_of_every_target(in_new_worker):
    in_new_worker(call_every_target)
