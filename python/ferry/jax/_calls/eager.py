"""Makes a call outside any program: on the calling thread, with nothing to compile."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from ferry import _core, _signals
from ferry._causes import describe_for_callback
from ferry.jax import _devices, _opaque, _runs
from ferry.jax._bounded import is_bounded
from ferry.jax._calls import arrays, call_site, functions, nesting, uses
from ferry.jax._calls.arrays import WithJaxArrays
from ferry.jax._compat import features, private
from ferry.jax._runs import failures


def can_call(fn: Any) -> bool:
    """Whether nothing is being traced, and Python can call `fn` itself."""
    is_supported = features.CALLS.cause is None and features.EAGER.cause is None
    return is_supported and private.trace_state_clean() and functions.is_python(fn)


def try_call(fn: Any, leaves: Sequence[Any], structure: Any) -> bool:
    """Call `fn` with the leaves' values as `(args, kwargs)`, unless one needs a program."""
    types = types_of(leaves)
    if not all(map(is_at_hand, leaves, types)):
        return False
    wait_for_turn(leaves)
    is_like_jax = isinstance(fn, WithJaxArrays)
    convert = _to_jax if is_like_jax else to_numpy
    pairs = zip(leaves, types, strict=True)
    values = [x if aval is None else convert(x, aval) for x, aval in pairs]
    if is_like_jax:  # JAX lets the exception through.
        with arrays.on_cpu():
            _core.call_watched(_apply, fn.fn, structure, values)
    else:
        call("debug_callback", fn, structure, values)
    return True


def types_of(leaves: Sequence[Any]) -> list[Any]:
    """JAX's type for each leaf, or None where it has none."""
    return [None if is_bounded(leaf) else call_site.type_of(leaf) for leaf in leaves]


def call(api: str, fn: Any, structure: Any, values: Sequence[Any]) -> Any:
    """Call the function as a program would, with these leaves of `(args, kwargs)`."""
    try:
        return _core.call_watched(nesting.prefer_cpu(_apply), fn, structure, values)
    except BaseException as error:
        fail("UNKNOWN", api, fn, error)


def _apply(fn: Any, structure: Any, values: Sequence[Any]) -> Any:
    if isinstance(fn, WithJaxArrays):
        return fn(structure, *values)
    args, kwargs = structure.unflatten(values)
    return fn(*args, **kwargs)


def fail(code: str, api: str, fn: Any, error: BaseException) -> NoReturn:
    """Raise what a program would for this exception."""
    if _signals.has_raised(error):
        raise error
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    text, _ = describe_for_callback(error.with_traceback(frames))
    raise failures.as_error(f"{code}: {api} of {functions.stem_of(fn)!r}: {text}") from error


def is_at_hand(leaf: Any, aval: Any) -> bool:
    """Whether this process can have the value of a leaf of this type without running a program."""
    if aval is None:
        return not is_bounded(leaf)
    if type(leaf) is private.ArrayImpl:
        return leaf.is_fully_addressable and not aval.sharding.spec.unreduced
    if isinstance(leaf, private.Tracer) or not isinstance(aval, private.ShapedArray):
        return False
    return bool(getattr(leaf, "is_fully_addressable", True))


def wait_for_turn(leaves: Sequence[Any]) -> None:
    """Wait for what an ordered call would follow, in a program on the devices of the leaves."""

    def find_devices() -> set[jax.Device]:
        placed = [x for x in leaves if isinstance(x, jax.Array) and x.committed]
        return {device for array in placed for device in array.devices()} or {_devices.default()}

    _runs.finish_before_call(find_devices)
    uses.wait_for_deferred_calls()


def to_numpy(leaf: Any, aval: Any) -> Any:
    """The array that a function gets for a leaf, which is the function's own."""
    if _opaque.has_no_numpy_form(aval.dtype):
        leaf = _opaque.to_plain(leaf)
        aval = jax.typeof(leaf)
    if type(leaf) is private.ArrayImpl and private.download_guard.value:
        with jax.transfer_guard_device_to_host("allow"):
            return np.array(leaf, order="C")
    return np.array(leaf, aval.dtype, order="C")


def _to_jax(leaf: Any, aval: Any) -> Any:
    if type(leaf) is private.ArrayImpl:
        if arrays.is_in_place(leaf):
            return leaf
    elif _opaque.has_no_numpy_form(aval.dtype):
        return arrays.move_opaque(leaf)
    return arrays.to_jax(to_numpy(leaf, aval), aval.weak_type)
