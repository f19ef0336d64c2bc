"""`prefetch`: its items, its loader's state, and its thread's life."""

import contextlib
import contextvars
import gc
import itertools
import pathlib
import re
import signal
import sqlite3
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry.jax._transfers import prefetch
from support import backend
from support.waiting import WAIT_LIMIT, in_thread, wait_until


class Counter:
    """A loader of the numbers from 0, which reuses its buffer and notes who draws."""

    def __init__(self, end=None, failures=()):
        self.drawn, self.end, self.failures = 0, end, dict(failures)
        self.buffer = np.zeros(4, np.int32)
        self.threads = []

    def __iter__(self):
        return self

    def __next__(self):
        if self.drawn == self.end:
            raise StopIteration
        self.threads.append(threading.current_thread())
        self.buffer[:] = self.drawn
        self.drawn += 1
        if error := self.failures.get(self.drawn - 1):
            raise error
        return self.buffer

    def get_state(self):
        return self.drawn


def number(array):
    (value,) = set(np.asarray(array).tolist())
    return value


def judge_loops(monkeypatch, *, quick):
    """Takes the machine's speed out of the choice of who draws. A quick loop stays so."""
    monkeypatch.setattr(prefetch, "_WATCH_SECONDS", 10 * WAIT_LIMIT)
    for name in "_QUICK_DRAW_SECONDS", "_QUICK_STEP_SECONDS":
        monkeypatch.setattr(prefetch, name, float("inf") if quick else -1)


@pytest.fixture(params=["slow", "quick"])
def pace(request, monkeypatch):
    judge_loops(monkeypatch, quick=request.param == "quick")
    return request.param


def test_items_and_states_come_in_order(pace):
    loader = Counter(300)
    with fj.prefetch(loader, state=loader.get_state) as items:
        assert items.loader_state() == 0
        seen = [(item, items.loader_state()) for item in items]
        assert list(items) == []
    assert [(number(item), state) for item, state in seen] == [(n, n + 1) for n in range(300)]
    assert items.loader_state() == 300
    assert (threading.current_thread() in loader.threads) == (pace == "quick")


@pytest.mark.timeout(WAIT_LIMIT)
def test_the_thread_leaves_no_loop_waiting_when_it_steps_aside(monkeypatch):
    judge_loops(monkeypatch, quick=True)
    for _ in range(20):
        assert len(list(fj.prefetch(Counter(20), size=1))) == 20


@pytest.mark.parametrize("size", [1, 3])
def test_it_keeps_size_items_ahead(pace, size, monkeypatch):
    monkeypatch.setattr(prefetch, "_WATCH_SECONDS", 0.01)  # The thread notices the loop's pause.
    loader = Counter()
    with fj.prefetch(loader, size=size) as items:
        wait_until(lambda: loader.drawn == size)
        for taken in range(1, 101):
            next(items)
            assert loader.drawn <= taken + size
        wait_until(lambda: loader.drawn == 100 + size)
    assert loader.drawn == 100 + size


@pytest.mark.devices(4)
def test_shapes_and_structures_may_change(mesh):
    rows = NamedSharding(mesh, P("x"))
    values = [np.ones(4), {"a": np.ones((8, 2), np.int8)}, None, (np.ones(12), jnp.ones(4))]
    for got, value in zip(fj.prefetch(values, rows), values, strict=True):
        describe = lambda x: (x.sharding, x.dtype, np.asarray(x).tolist())  # noqa: E731
        assert jax.tree.map(describe, got) == jax.tree.map(describe, jax.device_put(value, rows))


def test_an_exception_takes_its_items_place(pace):
    failures = {0: KeyError("first"), 70: OSError("later")}
    loader, seen = Counter(80, failures), []
    with fj.prefetch(loader, state=loader.get_state) as items:
        for place in range(80):
            try:
                seen.append(number(next(items)))
            except Exception as error:
                seen.append(error)
                assert items.loader_state() == place
    assert seen == [failures.get(place, place) for place in range(80)]


def test_so_does_a_refusal_an_exit_or_a_failure_of_state():
    items = fj.prefetch([1, "text", 3])
    assert next(items) == 1
    with pytest.raises(TypeError, match="text"):
        next(items)
    assert list(items) == [3]

    with pytest.raises(SystemExit):
        next(fj.prefetch(Counter(2, {0: SystemExit()})))
    with pytest.raises(RuntimeError, match="state raised StopIteration"):
        next(fj.prefetch(Counter(), state=iter([0]).__next__))


def test_an_interrupt_of_the_callers_own_draw_loses_nothing(monkeypatch):
    judge_loops(monkeypatch, quick=True)
    loader, main, interrupts = Counter(300), threading.current_thread(), [KeyboardInterrupt()]

    def get_state():
        if loader.drawn and interrupts and threading.current_thread() is main:
            raise interrupts.pop()

    seen = []
    with fj.prefetch(loader, state=get_state) as items:
        with pytest.raises(KeyboardInterrupt):
            seen.extend(items)
        seen.extend(items)
    assert list(map(number, seen)) == list(range(300))


def test_a_loader_that_is_tied_to_a_thread_is_told_why_it_failed(monkeypatch):
    judge_loops(monkeypatch, quick=True)

    class Own(threading.local):
        pass

    def query(**options):
        with contextlib.closing(sqlite3.connect(":memory:", **options)) as connection:
            yield from (connection.execute("select 1").fetchone() for _ in range(50))

    def remember(own):
        own.value = 1
        yield from (own.value for _ in range(50))

    with contextlib.closing(sqlite3.connect(":memory:")) as callers:
        rows = callers.execute("select 1")
        for loader in rows, remember(threading.local()), remember(Own()):
            with pytest.raises((sqlite3.Error, AttributeError), match="not be tied to one thread"):
                list(fj.prefetch(loader))
    assert len(list(fj.prefetch(query(check_same_thread=False)))) == 50
    with pytest.raises(OSError, match="^other$"):
        list(fj.prefetch(Counter(50, {40: OSError("other")})))


@pytest.mark.timeout(WAIT_LIMIT)
def test_a_signal_handler_may_close_it_during_the_callers_own_draw(monkeypatch):
    judge_loops(monkeypatch, quick=True)

    def load():
        yield from range(50)
        signal.raise_signal(signal.SIGUSR1)
        yield from itertools.count(50)

    items = fj.prefetch(load(), state=dict)
    earlier = signal.signal(signal.SIGUSR1, lambda *_: items.close())
    try:
        assert list(items) == list(range(51))
    finally:
        signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iterable": 3}, "needs an iterable"),
        ({"size": 0}, "size must be"),
        ({"size": 1.5}, "size must be"),
        ({"state": {}}, "state must be a function"),
        ({}, "loader_state needs"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ferry.InvalidArgument, match=message):
        fj.prefetch(**{"iterable": []} | arguments).loader_state()


@pytest.mark.devices(4)
def test_the_loader_has_the_callers_settings(mesh):
    variable = contextvars.ContextVar("variable")

    def load():
        yield np.ones(4), jnp.ones(4), jax.random.uniform(jax.random.key(variable.get()), (4,))

    variable.set(7)
    for setting, target in (
        (lambda: jax.set_mesh(mesh), P("x")),
        (lambda: jax.default_device(jax.devices()[2]), None),
    ):
        with setting(), jax.enable_x64(True):
            items, wanted = fj.prefetch(load(), target), jax.device_put(next(load()), target)
        for ours, theirs in zip(next(items), wanted, strict=True):
            assert (ours.dtype, ours.sharding) == (np.float64, theirs.sharding)
            np.testing.assert_array_equal(ours, theirs)


def test_settings_stay_with_the_side_that_made_them(monkeypatch):
    judge_loops(monkeypatch, quick=True)

    def load():
        with jax.enable_x64(True):
            yield from (jax.config.jax_enable_x64 for _ in range(100))

    assert all(list(fj.prefetch(load())))
    late = list(fj.prefetch(itertools.chain([True] * 100, load(), [True])))
    assert all(late)
    assert not jax.config.jax_enable_x64
    items = fj.prefetch(jax.config.jax_enable_x64 for _ in range(100))
    with jax.enable_x64(True):
        seen = list(items)
    assert not any(seen)


def test_close_ends_the_thread_and_the_generator():
    ended = []

    def load():
        try:
            yield from itertools.count()
        finally:
            ended.append(threading.current_thread())

    with fj.prefetch(load()) as items:
        next(items)
    wait_until(lambda: ended and not ended[0].is_alive())
    assert list(items) == []
    items.close()


def test_close_wakes_a_reader_and_gives_up_on_a_loader_that_is_stuck(monkeypatch):
    monkeypatch.setattr(prefetch, "_CLOSE_SECONDS", 0.01)
    begun, release = threading.Event(), threading.Event()
    items = fj.prefetch(iter(lambda: (begun.set(), release.wait()), None))
    reader = in_thread(list, items)
    assert begun.wait(WAIT_LIMIT)
    items.close()
    assert reader.result(WAIT_LIMIT) == []
    release.set()


def test_with_a_state_close_waits_for_the_draw(monkeypatch):
    monkeypatch.setattr(prefetch, "_CLOSE_SECONDS", 0)
    begun, release = threading.Event(), threading.Event()
    items = fj.prefetch(iter(lambda: (begun.set(), release.wait()), None), state=dict)
    assert begun.wait(WAIT_LIMIT)
    closing = in_thread(items.close)
    with pytest.raises(TimeoutError):
        closing.result(0.1)
    release.set()
    closing.result(WAIT_LIMIT)


def test_the_thread_of_an_abandoned_one_ends(pace):
    class Trainer:
        def __init__(self, loader):
            self.items = fj.prefetch(self.load(loader))

        def load(self, loader):
            yield from loader

    loader = Counter()
    trainer = Trainer(loader)
    for _ in range(50):
        next(trainer.items)
    del trainer
    wait_until(lambda: (gc.collect(), not loader.threads[0].is_alive())[1])


def test_ctrl_c_a_fork_and_an_exit(start_python):
    child = start_python("""
        import itertools, os, time, warnings
        release = threading.Event()
        def load():
            print("waiting", flush=True)
            release.wait()
            yield 1
            threading.Event().wait()
        try:
            gate = threading.Event()
            stuck = fj.prefetch(value for _ in [0] if gate.wait() for value in load())
            gate.set()
            next(stuck)
        except KeyboardInterrupt:
            release.set()
            print(next(stuck), flush=True)

        warnings.simplefilter("ignore")
        if os.fork() == 0:
            try:
                next(stuck)
            except ferry.Closed as error:
                stuck.close()
                print("parent" in str(error), flush=True)
            os._exit(0)
        os.wait()
        busy = fj.prefetch((jnp.full(3, n) for n in itertools.count()), size=10**9)
        next(busy)
    """)
    assert child.stdout.readline() == "waiting\n"
    child.send_signal(signal.SIGINT)
    out, errors = child.communicate(timeout=WAIT_LIMIT)
    errors = backend.without_plugin_logs(errors)
    assert (child.returncode, out.split(), errors) == (0, ["1", "True"], "")


@pytest.mark.devices(4)
def test_the_guides_example():
    page = (pathlib.Path(__file__).parents[3] / "docs/jax-transfers.md").read_text()
    (example,) = re.findall(r"```python\n(rows = .*?)```", page, re.DOTALL)
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    names = {"jax": jax, "fj": fj, "mesh": mesh, "loader": Counter(4), "params": 0, "step": jnp.add}
    names |= {"restored": {"w": np.ones(4)}, "shardings": {"w": NamedSharding(mesh, P())}}
    exec(example, names)
    assert (number(names["params"]), names["position"], number(names["weights"]["w"])) == (6, 4, 1)
