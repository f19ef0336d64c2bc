"""Lowers a program so that it makes its own order token, in place of taking one and giving it back.

JAX would upload a token for each launch, wait for the program before, and keep the program off its
C++ path. To JAX the program then has an unordered effect. An exported program keeps its tokens,
since it may be called in the middle of another.
"""

import weakref
from collections.abc import Callable
from typing import Any

from ferry.jax._compat import features, private
from ferry.jax._effects import ORDERED, UNORDERED, effects_in
from ferry.jax._runs import call_counts

# JAX caches a lowering under its jaxpr, for as long as that lives.
_stand_ins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def is_ordered_program(jaxpr: Any = None, /, *values: Any) -> bool:
    """Whether these are the arguments for lowering a program that has ordered calls, to run."""
    if features.NO_TOKEN.cause or ORDERED not in effects_in(jaxpr):
        return False
    return not any(getattr(value, "for_export", None) is True for value in values)


def lower_without_token(lower: Callable[..., Any], jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
    """Lower a copy that does not declare the effect which its equations have."""
    if jaxpr not in _stand_ins:
        inner = private.open_jaxpr(jaxpr)
        copy = inner.replace(effects=frozenset(inner.effects) - {ORDERED} | {UNORDERED})
        _stand_ins.setdefault(jaxpr, copy if inner is jaxpr else jaxpr.replace(jaxpr=copy))
    try:
        return lower(_stand_ins[jaxpr], *args, **kwargs)
    except KeyError as error:
        if error.args != (ORDERED,):
            raise
        features.NO_TOKEN.lose("this JAX lowers a program's body in another way", error)
        features.report()
    return lower(jaxpr, *args, **kwargs)


def is_stand_in(_: Any = None, jaxpr: Any = None, /, *__: Any) -> bool:
    """Whether these are the arguments for lowering the body of such a copy."""
    return effects_in(jaxpr) == {UNORDERED} and ORDERED in effects_in(*getattr(jaxpr, "eqns", ()))


def lower_with_new_token(
    lower: Callable[..., Any], ctx: Any, jaxpr: Any, names: Any, tokens: Any, *args: Any, **kw: Any
) -> Any:
    """Start the body's chain of calls from a token that the program itself makes."""
    call_counts.attach(ctx, jaxpr)
    tokens = type(tokens)({**dict(tokens.items()), ORDERED: private.create_token()})
    return lower(ctx, jaxpr, names, tokens, *args, **kw)
