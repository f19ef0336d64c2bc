"""Keeps an unnamed function for exactly as long as a program can call it.

JAX's list of objects to keep alive goes when its Python wrapper does, even under a program in
flight, and the fast path of `jit` tells Python of no launch. But the runtime holds an executable's
host callbacks until it is gone and its last run has ended. So the function poses as one of those.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ferry import _core
from ferry.jax._private import compilation_cache, compiler


class _Keeper:
    def __init__(self, function: _core.Function) -> None:
        self._function = function

    def __call__(self) -> _core.Function:
        """The runtime takes only callables, though no program calls this one."""
        return self._function


def keep_while_running(ctx: Any, function: _core.Function) -> None:
    """Tie `function` to the program that is being lowered."""
    ctx.module_context.add_host_callback(_Keeper(function))


def install() -> None:
    """Older releases of JAX keep programs with host callbacks out of the persistent cache."""
    if "host_callbacks" not in inspect.signature(compiler._cache_read).parameters:
        original = compiler.compile_or_get_cached
        compiler.compile_or_get_cached = functools.partial(_compile_through_cache, original)


def _compile_through_cache(
    original: Callable[..., Any],
    backend: Any,
    computation: Any,
    devices: Any,
    compile_options: Any,
    host_callbacks: Sequence[Any],
    executable_devices: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Compile or fetch the program without its keepers, and then load it again with them."""
    hide = (
        len(host_callbacks) > 0
        and all(isinstance(callback, _Keeper) for callback in host_callbacks)
        and compilation_cache.is_persistent_cache_enabled()
    )
    shown = () if hide else host_callbacks
    executable = original(
        backend, computation, devices, compile_options, shown, executable_devices, *args, **kwargs
    )
    if not hide:
        return executable
    serialized = backend.serialize_executable(executable)
    return backend.deserialize_executable(
        serialized, executable_devices, compile_options, host_callbacks
    )
