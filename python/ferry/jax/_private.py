"""Every import from JAX's private modules, behind a check of its version.

Other modules reach `jax._src` only through these names. A release of JAX that moves one of them
fails here, on import, with the versions that work.
"""

import re
from collections.abc import Sequence
from typing import Any

_OLDEST = (0, 9)
_NEWEST_TESTED = (0, 12)
_SUPPORTED = "JAX {}.{} to {}.{}".format(*_OLDEST, *_NEWEST_TESTED)

try:
    import jax
except ModuleNotFoundError as error:
    raise ImportError(
        f"ferry.jax needs {_SUPPORTED}: install it with `pip install 'ferry-xla[jax]'`"
    ) from error


def _unsupported(cause: object) -> ImportError:
    return ImportError(
        f"ferry.jax supports {_SUPPORTED}, but this is JAX {jax.__version__} ({cause}): "
        "install a supported JAX, or a ferry that was released after this JAX"
    )


VERSION = tuple(map(int, re.findall(r"\d+", jax.__version__)[:2]))
if VERSION < _OLDEST:
    raise _unsupported("too old")


def _import_all() -> tuple[Any, ...]:
    """Untyped on purpose: the signatures behind these names differ between versions."""
    from jax._src import (
        ad_checkpoint,
        checkify,
        compilation_cache,
        compiler,
        config,
        core,
        debugging,
        dispatch,
        effects,
        shard_map,
        sharding_impls,
    )
    from jax._src.export import _export
    from jax._src.interpreters import batching, mlir, partial_eval, pxla
    from jax._src.lax.control_flow import loops

    # Looked up now, so that a missing one stops the import before anything has been wrapped.
    for owner, names in (
        (batching, "batch_jaxpr fancy_primitive_batchers primitive_batchers"),
        (checkify, "error_checks"),
        (compilation_cache, "is_persistent_cache_enabled"),
        (compiler, "_cache_read compile_or_get_cached"),
        (config, "_check_vma transfer_guard_host_to_device"),
        (core, "weakref_cache_key_types"),
        (debugging, "debug_callback_p"),
        (_export, "_wrap_main_func call_exported_p"),
        (dispatch, "apply_primitive prim_requires_devices_during_lowering runtime_tokens"),
        (dispatch.runtime_tokens, "current_tokens get_token_input output_runtime_tokens"),
        (effects, "partial_eval_kept_effects shardable_ordered_effects"),
        (mlir, "_lowerings"),
        (partial_eval, "custom_partial_eval_rules partial_eval_jaxpr_custom_rules"),
        (partial_eval, "dce_rules prune_closed_jaxpr_outputs"),
        (pxla.ExecuteReplicated, "_local_devices keepalive ordered_effects out_handler"),
        (pxla.MeshExecutable, "create_cpp_call"),
        (shard_map, "shard_map_p"),
    ):
        for name in names.split():
            getattr(owner, name)
    return (
        (ad_checkpoint, batching, config, core, dispatch, effects, loops, mlir, partial_eval),
        (compilation_cache, compiler, debugging, _export, pxla, sharding_impls.SPMDAxisContext),
        (checkify, shard_map.shard_map_p),
    )


try:
    (
        (ad_checkpoint, batching, config, core, dispatch, effects, loops, mlir, partial_eval),
        (compilation_cache, compiler, debugging, export, pxla, SPMDAxisContext),
        (checkify, shard_map_p),
    ) = _import_all()
except (ImportError, AttributeError) as error:
    raise _unsupported(error) from error


def per_device_aval(dims: tuple[int, ...], dtype: Any, like: Sequence[Any] | None = None) -> Any:
    """The type of an array that may differ on each device of an enclosing `shard_map`.

    With `like`, it differs only along the axes that one of those types does.
    """
    mesh = jax.sharding.get_abstract_mesh()
    axes = frozenset(mesh.manual_axes if config._check_vma.value else ())
    aval = core.ShapedArray(dims, dtype, sharding=jax.NamedSharding(mesh, jax.P()))  # type: ignore[no-untyped-call]
    is_new = hasattr(core, "ManualAxisType")
    if like is not None:
        axes &= {axis for x in like for axis in (x.manual_axis_type.varying if is_new else x.vma)}
    if is_new:
        return aval.update(manual_axis_type=core.ManualAxisType(varying=axes))
    return aval.update(vma=axes)
