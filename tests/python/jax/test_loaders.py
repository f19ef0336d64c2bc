"""Epochs, `clear` and `loader_state`, which make resuming exact."""

import gc
import itertools
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj
from ferry.jax._feeds import loaders
from ferry.jax._runs import waits
from support.backend import SIDE
from support.waiting import in_thread, wait_until

INT = np.int32(0)
NAME = "resumed"


class Numbers:
    """An iterator whose state is its next number."""

    def __init__(self, start=0, stop=2**31):
        self.next, self.stop = start, stop

    def __iter__(self):
        return self

    def __next__(self):
        if self.next == self.stop:
            raise StopIteration
        self.next += 1
        return self.next - 1

    def get_state(self):
        return self.next


class Slow(Numbers):
    """Its draw of 2 waits to be released."""

    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def __next__(self):
        if self.next == 2:
            self.entered.set()
            assert self.released.wait(20)
        return super().__next__()


class Subclass(fj.Infeed):
    def put(self, value, **options):
        super().put(value, **options)


@pytest.fixture
def make(monkeypatch):
    """Makes infeeds of one name, so that the tests share their programs."""
    monkeypatch.setattr(loaders, "_GRACE_SECONDS", 20)  # A busy machine must not use it up.
    made = []

    def make(kind=fj.Infeed, spec=INT, **options):
        made.append(kind(spec, name=NAME, **{"timeout": 20} | options))
        return made[-1]

    yield make
    for each in made:
        each.close()


def take(infeed, count):
    """That many `try_read`s, with None for each false."""
    pairs = [infeed.try_read() for _ in range(count)]
    return [int(value) if ok else None for value, ok in pairs]


def feed(infeed, numbers, **options):
    infeed.feed(numbers, state=numbers.get_state, **options)
    return numbers


def wait_for_loaders(infeed):
    wait_until(lambda: not infeed._loaders.sources)


def test_a_loader_that_resets_itself_can_be_queued_for_several_epochs(make):
    class Loader(Slow):
        def __iter__(self):
            self.next, self.stop = 0, 3
            return self

    infeed, loader = make(), Loader()
    infeed.feed(loader, end_epoch=True)
    assert loader.entered.wait(20)
    infeed.feed(loader, end_epoch=True)
    infeed.feed(loader)
    loader.released.set()
    assert take(infeed, 12) == [0, 1, 2, None] * 3


def test_a_mark_gives_one_false_and_read_passes_over_it(make):
    infeed = make(capacity=2)
    for number in (1, 2):
        infeed.put(number, timeout=0)
        infeed.end_epoch()
    assert infeed.stats()[:4] == (2, 0, 0, 2)
    assert take(infeed, 3) == [1, None, 2]
    infeed.put(3)
    assert infeed.read() == 3
    infeed.close()
    with pytest.raises(ferry.Closed):
        infeed.end_epoch()


def test_a_compiled_loop_runs_one_epoch_at_a_time(make):
    infeed = make(capacity=2)

    @jax.jit
    def add_up():
        def step(carry):
            value, ok = infeed.try_read()
            return carry[0] + value, ok

        return lax.while_loop(lambda carry: carry[1], step, (0, True))[0]

    for epoch in (range(5), [], range(10)):
        infeed.feed(epoch, end_epoch=True)
    assert [add_up() for _ in range(3)] == [10, 0, 45]
    infeed.put(7)
    assert infeed.read() == 7


def test_a_mark_follows_the_loaders_values_unless_the_loader_makes_it(make):
    infeed = make(capacity=1)

    def epochs():
        for number in (1, 2):
            yield number
            infeed.end_epoch()

    infeed.feed(range(3), close=False)
    infeed.end_epoch()
    infeed.feed(epochs())
    with pytest.raises(ferry.Closed, match="ends on"):
        infeed.end_epoch()
    assert take(infeed, 8) == [0, 1, 2, None, 1, None, 2, None]


@pytest.mark.parametrize("kind", [fj.Infeed, Subclass])
def test_the_state_is_that_of_the_last_item_read_whatever_else_is_put(make, kind):
    infeed = make(kind)
    infeed.put(-1)
    feed(infeed, Numbers(0, 2), end_epoch=True)
    wait_for_loaders(infeed)
    infeed.put(-2)
    infeed.feed([-3], close=False)
    feed(infeed, Numbers(10, 12))
    seen = [infeed.loader_state()]
    seen += [(*take(infeed, 1), infeed.loader_state()) for _ in range(8)]
    assert seen == [0, (-1, 0), (0, 1), (1, 2), (None, 2), (-2, 2), (-3, 2), (10, 11), (11, 12)]
    infeed.cancel()
    assert infeed.loader_state() == 12


@pytest.mark.parametrize("lend", [False, True])
def test_large_items_and_jax_arrays_have_states_too(make, lend):
    infeed, numbers = make(spec=np.zeros(1 << 17, np.int32), capacity=3), Numbers()
    full = [np.full, lambda *args: jax.device_put(np.full(*args))]
    values = (full[n % 2](1 << 17, n, np.int32) for n in numbers)
    infeed.feed(values, state=numbers.get_state, lend=lend)
    for number in range(3):
        assert (np.asarray(infeed.read())[-1], infeed.loader_state()) == (number, number + 1)


def test_the_state_and_clear_come_after_the_steps_that_were_launched(make, jit):
    infeed = make(capacity=4)
    step = jit(lambda matrix, total: (jnp.tanh(matrix @ matrix), total + infeed.read()))
    numbers, carry = feed(infeed, Numbers()), (np.ones((SIDE, SIDE), np.float32), INT)
    for _ in range(10):
        carry = step(*carry)
    assert infeed.loader_state() == 10
    for _ in range(10):
        carry = step(*carry)
    infeed.clear()
    assert infeed.loader_state() == 20
    numbers.next = 10
    feed(infeed, numbers)
    assert infeed.loader_state() == 10
    assert step(*carry)[1] == sum(range(20)) + 10


@pytest.mark.asynchronous
def test_neither_waits_for_a_run_that_only_the_caller_can_serve(make):
    infeed = make()
    feed(infeed, Numbers(0, 1), close=False)
    step = jax.jit(lambda m: infeed.read() + infeed.read() + 0 * (m @ m).sum())
    result = step(np.ones((SIDE, SIDE), np.float32))
    assert (infeed.loader_state(), infeed.clear()) == (1, 0)
    infeed.put(5)
    assert result == 5


def test_the_state_waits_for_a_step_that_another_feed_holds_up(make, monkeypatch):
    monkeypatch.setattr(waits, "_STALL_SECONDS", 0)
    infeed, matrix = make(), np.ones((SIDE, SIDE), np.float32)
    with fj.Infeed(INT, timeout=20) as other:
        step = jax.jit(lambda m: other.read() + infeed.read() + 0 * (m @ m).sum())
        feed(infeed, Numbers())
        state = in_thread(lambda: (step(matrix), infeed.loader_state())[1])
        wait_until(lambda: other.stats().program_waits)
        with pytest.raises(TimeoutError):
            state.result(0.1)
        other.put(0)
        assert state.result(20) == 1


def test_states_are_kept_only_while_they_are_needed(make):
    infeed, alive = make(capacity=2), weakref.WeakSet()

    def get_state():
        alive.add(state := Numbers())
        return state

    infeed.feed(itertools.count(), state=get_state)
    take(infeed, 20)
    wait_until(lambda: infeed.stats().written == 22)
    assert len(alive) <= 5  # The queue's, the last one read, and one either side of those.
    infeed.clear()
    assert set(alive) == {infeed.loader_state()}


def test_a_state_that_refers_to_the_feed_does_not_keep_it(monkeypatch):
    monkeypatch.setattr(loaders, "_IDLE_SECONDS", 0.01)
    infeed = fj.Infeed(INT, capacity=1)
    infeed.feed(itertools.count(), state=lambda held=infeed: held)
    (loader,), gone = infeed._loaders.sources, weakref.ref(infeed)
    del infeed
    wait_until(lambda: gc.collect() is None or gone() is None)
    assert loader.over.wait(20)


def test_a_state_that_raises_is_the_loaders_failure(make):
    infeed, numbers = make(), Numbers()
    with pytest.raises(ZeroDivisionError):
        infeed.feed(numbers, state=lambda: 1 // 0)
    infeed.feed(numbers, state=lambda: 2 // (2 - numbers.next))
    assert take(infeed, 1) == [0]
    with pytest.raises(JaxRuntimeError, match="feeding it failed") as caught:
        infeed.try_read()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert infeed.loader_state() == 2


def test_mistakes_are_named(make):
    infeed = make()
    with pytest.raises(ferry.InvalidArgument, match="state must be a function.*not 0"):
        infeed.feed([1], state=Numbers().get_state())
    infeed.feed([1])
    with pytest.raises(ferry.InvalidArgument, match=r"needs feed\(..., state=...\)"):
        infeed.loader_state()
    with pytest.raises(ferry.InvalidArgument, match="must be a jax.Device"):
        infeed.clear(device=0)
    assert take(infeed, 2) == [1, None]


@pytest.mark.parametrize("kind", [fj.Infeed, Subclass])
def test_clear_stops_a_loader_that_waits_for_room_and_those_behind_it(make, kind):
    infeed = make(kind, capacity=3)
    numbers, later = feed(infeed, Numbers(), end_epoch=True), feed(infeed, Numbers())
    assert take(infeed, 2) == [0, 1]
    wait_until(lambda: numbers.next == 6)
    assert infeed.clear() == 3
    assert not infeed._loaders.sources
    assert (infeed.stats()[:4], later.next, infeed.closed) == ((5, 2, 3, 0), 0, False)
    numbers.next = infeed.loader_state()
    feed(infeed, numbers)
    assert take(infeed, 2) == [2, 3]


def test_a_program_that_races_clear_skips_nothing(make):
    infeed, numbers, seen = make(capacity=4), Numbers(), []
    reader = in_thread(lambda: seen.extend(take(infeed, 200)))
    while not reader.done():
        before = infeed.stats().read
        feed(infeed, numbers)
        wait_until(lambda before=before: reader.done() or infeed.stats().read > before)
        infeed.clear()
        wait_until(lambda: infeed.stats().queued_items == 0)  # A read may have begun.
        numbers.next = infeed.loader_state()
    assert seen == list(range(200))


def test_clear_waits_for_the_draw_of_a_loader_with_a_state(make, monkeypatch):
    monkeypatch.setattr(loaders, "_GRACE_SECONDS", 0.01)
    infeed = make(timeout=0)
    slow = feed(infeed, Slow())
    assert slow.entered.wait(20)
    with pytest.raises(ferry.Timeout, match="not yet safe to use"):
        infeed.clear()
    monkeypatch.setattr(loaders, "_GRACE_SECONDS", 20)
    cleared = in_thread(lambda: (infeed.clear(), slow.next))
    slow.released.set()
    assert cleared.result(20) == (0, 3)
    assert (infeed.stats()[:4], infeed.loader_state()) == ((2, 0, 2, 0), 0)


def test_a_stuck_loader_with_no_state_holds_up_only_its_own_iterator(make, monkeypatch):
    monkeypatch.setattr(loaders, "_GRACE_SECONDS", 0.01)
    infeed, slow = make(), Slow()
    values = (number for number in slow)  # A generator refuses to be entered twice.
    infeed.feed(values)
    assert slow.entered.wait(20)
    assert infeed.clear() == 2
    infeed.feed([7], close=False)
    infeed.feed(values)
    assert take(infeed, 1) == [7]
    slow.released.set()
    assert take(infeed, 2) == [3, 4]


@pytest.mark.parametrize("last", [[], ["not a number"]], ids=["ended", "failed"])
def test_clear_opens_a_queue_that_its_loader_has_ended(make, last):
    infeed = make()
    infeed.feed([1, 2, *last])
    wait_for_loaders(infeed)
    assert take(infeed, 1) == [1]
    assert infeed.clear() == 1
    infeed.put(3)
    infeed.feed([4])
    assert take(infeed, 3) == [3, 4, None]


@pytest.mark.parametrize("end", [fj.Infeed.close, fj.Infeed.cancel])
def test_clear_does_not_undo_close_or_cancel(make, end):
    infeed = make()
    infeed.put(1)
    end(infeed)
    infeed.clear()
    assert infeed.stats().dropped == 1
    with pytest.raises(ferry.Closed):
        infeed.put(2)


def test_each_devices_queue_has_its_own_marks_and_state(make, mesh):
    infeed, devices = make(), jax.devices()
    read = jax.jit(
        jax.shard_map(
            lambda: jnp.where(*infeed.try_read()[::-1], -1)[None],
            mesh=mesh,
            in_specs=(),
            out_specs=P("x"),
        )
    )
    for n, device in enumerate(devices):
        feed(infeed, Numbers(10 * n, 10 * n + 2), device=device, close=False)
    infeed.end_epoch()
    assert read().tolist() == [0, 10, 20, 30]
    assert [infeed.loader_state(device=each) for each in devices] == [1, 11, 21, 31]
    with pytest.raises(ferry.InvalidArgument, match="each of 4 devices"):
        infeed.loader_state()
    wait_for_loaders(infeed)
    assert infeed.clear(device=devices[1]) == 1
    infeed.end_epoch(device=devices[1])
    infeed.put(7, device=devices[1])
    assert [read().tolist() for _ in range(2)] == [[1, -1, 21, 31], [-1, 7, -1, -1]]


def test_a_feed_with_a_sharding_resumes_across_epochs(mesh, jit):
    sharding, numbers = jax.NamedSharding(mesh, P("x")), Numbers()

    def feed_epochs():
        for _ in range(3):
            epoch = (np.full(4, n) for n in itertools.islice(numbers, 2))
            infeed.feed(epoch, end_epoch=True, state=numbers.get_state)

    def take_whole(count):
        pairs = [read() for _ in range(count)]
        state = infeed.loader_state()
        return [np.asarray(value).sum() // 4 if ok else None for value, ok in pairs], state

    with fj.Infeed(np.zeros(4, np.int32), sharding=sharding, timeout=20) as infeed:
        read = jit(infeed.try_read)
        feed_epochs()
        assert take_whole(4) == ([0, 1, None, 2], 3)
        wait_for_loaders(infeed)
        assert infeed.clear() == 3
        numbers.next = infeed.loader_state()
        feed_epochs()
        assert take_whole(3) == ([3, 4, None], 5)
