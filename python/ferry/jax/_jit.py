"""`jit`: calls of a function that uses ferry, on JAX's C++ dispatch path.

JAX keeps programs with effects off that path, since no Python runs there to follow them. Here a
`Launcher` announces each launch from C, and then calls a dispatcher of JAX's that has been given
the executable all the same. A call that misses the dispatcher's cache is an ordinary one of
`jax.jit`.

The launcher cannot see which executable a call will reach. So each dispatcher is made for one
`Program`, which stands for all that it may be given.
"""

import copy
import dataclasses
import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, overload

import jax

from ferry import _core
from ferry.jax._compat import features, private
from ferry.jax._effects import ORDERED, UNORDERED
from ferry.jax._runs import failures, launches, pacing, sequences, threads
from ferry.jax._runs.programs import Program, resources_of


@dataclasses.dataclass
class _Lane:
    """A dispatcher, for the executables that have the same devices and feeds."""

    dispatcher: Any
    program: Program | None  # With None, it is given only those that JAX itself would.
    members: set[weakref.ref[Any]]  # The executors that `program` stands for.


class _Miss(threading.local):
    """The arguments with which JAX last asked whether a call could take its C++ path."""

    depth = 0
    request: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]] | None = None


_miss = _Miss()


def is_in_miss(*_: Any) -> bool:
    """Whether the calling thread is in a call that missed the cache of a dispatcher of ferry's."""
    return _miss.depth > 0


def note_request(get_data: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The function's own request comes last, after those of any that its tracing calls."""
    _miss.request = get_data, args, kwargs
    return get_data(*args, **kwargs)


class Jitted(_core.Launcher):
    """A function under `ferry.jax.jit`."""

    # Decorators copy a function's `__dict__`.
    __slots__ = ("__dict__", "__weakref__", "_lane", "_lanes", "_plain")

    def __init__(self, plain: Any) -> None:
        self.__dict__.update(plain.__dict__)
        self._plain = plain
        self._lanes: dict[Any, _Lane] = {}
        self._reset()

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """As under `jax.jit`."""
        return self._plain.lower(*args, **kwargs)  # type: ignore[no-any-return]

    def trace(self, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """As under `jax.jit`."""
        return self._plain.trace(*args, **kwargs)  # type: ignore[no-any-return]

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        """As under `jax.jit`."""
        return self._plain.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        """As under `jax.jit`."""
        self._reset()
        self._plain.clear_cache()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_plain"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._plain,)

    def __repr__(self) -> str:
        return f"<ferry.jax.jit of {self.__dict__.get('__wrapped__')!r}>"

    def _reset(self) -> None:
        self._lanes = {}
        self._use(self._make_lane(None, set()))

    def _use(self, lane: _Lane) -> None:
        """Nothing comes between these stores, so no other thread finds half of each lane."""
        earlier = getattr(self, "_lane", None)
        by_thread = lane.program.sequences if lane.program else None
        self._dispatcher, self._sequences, self._lane = lane.dispatcher, by_thread, lane
        del earlier

    def _make_lane(self, program: Program | None, members: set[weakref.ref[Any]]) -> _Lane:
        state = self._plain.__getstate__()
        # A weak reference lets the function, and the feeds that it closes over, go at once.
        on_miss = functools.partial(_on_miss, weakref.ref(self), program)
        # It is not given the cache, which `jax.jit` of the same function shares.
        rest = "static_argnums static_argnames global_cache_key pytree_registry shard_arg_fallback"
        dispatcher = private.make_dispatcher(
            state["function_name"], state["fun"], on_miss, *(state[name] for name in rest.split())
        )
        if program is None or not program.has_feeds:
            dispatcher._fun = state["fun"]  # What `jax_debug_nans` runs again.
        if program is not None:
            threads.when_dropped(dispatcher, sequences.retire_program, program)
        return _Lane(dispatcher, program, members)

    def _admit(self, executor: Any, lane_program: Program | None) -> bool:
        """Whether the dispatcher that missed may have the executor. If not, the next one may."""
        program = launches.program_of(executor)
        traits = program.has_results, program.has_callbacks
        key = program.devices, program.feed_names, traits
        lane = self._lanes.get(key)
        known = lane.program.resources if lane and lane.program else ()
        earlier = lane.program.call_counts if lane and lane.program else program.call_counts
        counts = earlier | program.call_counts
        if lane is None or not set(program.resources).issubset(known) or counts != earlier:
            merged = Program(program.devices, (*known, *program.resources), *traits, counts)
            lane = self._make_lane(merged, set(lane.members if lane else ()))
        # What an executable uses must go when it does.
        lane.members.add(weakref.ref(executor, functools.partial(_reset, weakref.ref(self))))
        self._lanes[key] = lane
        self._use(lane)
        return lane.program is lane_program

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The launcher's slow path, for a thread with no sequence that it can launch on."""
        program = self._lane.program
        if program is not None and private.trace_state_clean():
            try:
                sequence = sequences.current(program)
            except _core.InvalidArgument:
                sequence = None
            if sequence is None:  # A feed refuses one of the executables, perhaps not this call's.
                self._reset()
                return self._plain(*args, **kwargs)
            sequence.owner.unchecked.add(sequence)
            launches.log_failures(sequence)
            if sequence.is_outdated:
                sequence.retire()
            elif program.get_cancellation():  # The plain path is the one that refuses a launch.
                sequence.allows_short_cut = False
            elif sequence.allows_short_cut and (sequence.credit > 0 or pacing.admit(sequence)):
                return self(*args, **kwargs)
        return self._plain(*args, **kwargs)

    def _fail(self, sequence: sequences.Sequence, error: BaseException) -> None:
        """Raise what `jax.jit` would have, if that is not `error`."""
        sequence.drop_failure(error)
        launches.refuse_rerun(sequence.program, error)
        if type(error) is ValueError and failures.is_status(str(error)):
            raise failures.as_error(str(error))


def _reset(held: Callable[[], Jitted | None], _: object) -> None:
    if (jitted := held()) is not None:
        jitted._reset()


def _on_miss(
    held: Callable[[], Any], program: Program | None, /, *args: Any, **kw: Any
) -> tuple[Any, ...]:
    """Make the call on JAX's Python path, and tell the dispatcher how to make the next."""
    jitted = held()
    jitted._withdraw()
    _miss.depth += 1
    try:
        results, data, *rest = jitted._plain._cache_miss(*args, **kw)
        request = _miss.request
    finally:
        _miss.depth -= 1
        _miss.request = None
    if data is None and request is not None:
        data = _ask_again(jitted, program, *request)
    return results, data, *rest


@features.SHORT_CUT.guard
def _ask_again(
    jitted: Jitted,
    program: Program | None,
    get_data: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Repeat JAX's request for an executable that hides its effects, if they are all ferry's."""
    executable, *others = args
    executor, effects = getattr(executable, "unsafe_call", None), others[3]
    if not resources_of(executor) or not effects or not {ORDERED, UNORDERED}.issuperset(effects):
        return None
    stand_in = copy.copy(executable)
    stand_in._unsafe_call = copy.copy(executor)
    stand_in._unsafe_call.has_unordered_effects = False
    data = get_data(stand_in, *others, **kwargs)
    return data if data is not None and jitted._admit(executor, program) else None


@overload
def jit(fun: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(*fun: Any, **options: Any) -> Any:
    """`jax.jit`, whose calls stay on JAX's C++ dispatch path when the function uses ferry.

    It has the options and methods of `jax.jit`, and is a decorator with or without options.
    """
    if not fun:
        return functools.partial(jit, **options)
    plain = jax.jit(*fun, **options)
    needs = features.CALLS, features.SHORT_CUT, features.MARKERS, features.DEBUG_NANS
    return plain if any(feature.cause for feature in needs) else Jitted(plain)
