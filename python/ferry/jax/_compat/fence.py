"""Refuses a lost feature where JAX's code, not ferry's, would go on to do the harm.

If a wrapper cannot be put around one of JAX's rules, nothing of ferry's runs when the rule does.
But each transformation binds a program's primitives anew. So the fence watches `Primitive.bind`,
and tells the transformation by the modules on the stack. It goes up only if such a feature is lost,
and it errs towards refusing: a name of its own that has gone matches everything.
"""

import dataclasses
import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ferry.jax._compat import features, private
from ferry.jax._compat.features import Feature
from ferry.jax._compat.versions import Versions
from ferry.jax._effects import OrderedEffect

# A transformation is known by the module that defines one of these.
_DIFFERENTIATION = "jax.interpreters.ad:JVPTracer"
_VMAP = "jax.interpreters.batching:defvectorized"
_CHECKPOINT = "jax:checkpoint"
_CHECKIFY = "jax.experimental.checkify:checkify"
_LOOP = "jax.lax:scan"
_COND = "jax.lax:cond"
_CUSTOM_DERIVATIVE = "jax:custom_vjp"
_HIJAX = "jax.experimental.hijax:HiType"

_Test = Callable[[Any, Sequence[Any]], bool]  # It gets a primitive, and its operands and params.


def _is(name: str) -> _Test:
    def test(primitive: Any, _: Sequence[Any]) -> bool:
        found = _find(f"jax.extend.core.primitives:{name}")
        return found is None or primitive is found

    return test


def _is_on(option: str) -> _Test:
    return lambda *_: bool(getattr(jax.config, option, True))


def _is_classic_checkpoint(*_: Any) -> bool:
    """The option came with JAX 0.10.2, and will go when the classic `jax.checkpoint` does."""
    return not getattr(jax.config, "jax_remat3", Versions(since="0.10.2").include_installed())


def _is_exported(_: Any, values: Sequence[Any]) -> bool:
    return any(isinstance(value, jax.export.Exported) for value in values)


def _is_ordered_on_a_mesh(primitive: Any, values: Sequence[Any]) -> bool:
    """Where no mesh shows until the program is lowered, JAX refuses the effect itself."""
    is_ordered = primitive.name in ("ferry_read", "ferry_write") or any(
        isinstance(getattr(value, "effect", None), OrderedEffect) for value in values
    )
    arrays = (jax.typeof(value) for value in values if isinstance(value, jax.Array))
    meshes = (jax.sharding.get_abstract_mesh(), *(array.sharding.mesh for array in arrays))
    return is_ordered and any(mesh.size > 1 for mesh in meshes)


def _is_partly_manual(*_: Any) -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    return 0 < len(mesh.manual_axes) < len(mesh.axis_names)


@dataclasses.dataclass(frozen=True)
class _Case:
    """A bind that needs `feature`: of a ferry call, or of something that has one inside."""

    feature: Feature
    under: str | None = None
    test: _Test = lambda *_: True


_CASES = (
    _Case(features.CONTROL_FLOW, _LOOP),
    _Case(features.CONTROL_FLOW, _COND),
    _Case(features.CUSTOM_DERIVATIVES, _CUSTOM_DERIVATIVE),
    _Case(features.DERIVATIVES, _DIFFERENTIATION),
    _Case(features.SCAN_DERIVATIVE, _DIFFERENTIATION, _is("scan_p")),
    _Case(features.WHILE_DERIVATIVE, _DIFFERENTIATION, _is("while_p")),
    _Case(features.VMAP, _VMAP),
    _Case(features.COND_VMAP, _VMAP, _is("cond_p")),
    _Case(features.WHILE_VMAP, _VMAP, _is("while_p")),
    _Case(features.WHILE_CHECKIFY, _CHECKIFY, _is("while_p")),
    _Case(features.CHECKPOINT, _CHECKPOINT),
    _Case(features.CLASSIC_CHECKPOINT, _CHECKPOINT, _is_classic_checkpoint),
    _Case(features.SCAN_CHECKPOINT, _CHECKPOINT, _is("scan_p")),
    _Case(features.WHILE_CHECKPOINT, _CHECKPOINT, _is("while_p")),
    _Case(features.REMAT3, _CHECKPOINT, _is_on("jax_remat3")),
    _Case(features.SCAN3, _LOOP, _is_on("jax_scan3")),
    _Case(features.CUSTOM3, _HIJAX, _is_on("jax_custom_jvp3")),
    _Case(features.CUSTOM3, _HIJAX, _is_on("jax_custom_vjp3")),
    _Case(features.PARTIAL_SHARD_MAP, test=_is_partly_manual),
    _Case(features.SEVERAL_DEVICES, test=_is_ordered_on_a_mesh),
    _Case(features.EXPORTED, test=_is_exported),
    _Case(features.EXPORTED_DERIVATIVE, _DIFFERENTIATION, _is_exported),
    # An exported program is not traced, so ferry's own code is not there to ask for this.
    _Case(features.CALLS, test=_is_exported),
)


def put_up(has_ferry_calls: Callable[..., Any]) -> None:
    """Refuse the lost features, if any. The argument looks for calls in a primitive's params."""
    cases = [case for case in _CASES if case.feature.cause is not None]
    if not cases:
        return
    with features.CALLS.set_up("jax.extend.core:Primitive.bind"):
        bind = private.Primitive.bind

        @functools.wraps(bind)
        def checked(primitive: Any, /, *args: Any, **params: Any) -> Any:
            if primitive.name.startswith("ferry_") or has_ferry_calls(*params.values()):
                _check(cases, primitive, [*args, *params.values()])
            return bind(primitive, *args, **params)

        private.Primitive.bind = checked


def _check(cases: Sequence[_Case], primitive: Any, values: Sequence[Any]) -> None:
    for case in cases:
        if case.test(primitive, values) and (case.under is None or is_called_from(case.under)):
            case.feature.require()


def is_called_from(target: str) -> bool:
    """Whether code of the module that defines `target` is on this thread's stack."""
    module = getattr(_find(target), "__module__", None)
    frames = traceback.walk_stack(sys._getframe())
    return module is None or any(frame.f_globals.get("__name__") == module for frame, _ in frames)


@functools.cache
def _find(target: str) -> Any:
    try:
        return private.find(target)
    except (ImportError, AttributeError):
        return None
