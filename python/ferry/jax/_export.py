"""Support for `jax.export`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

from ferry import _core
from ferry.jax import _feed_calls
from ferry.jax._effects import ORDERED
from ferry.jax._private import call_exported_p, mlir

_FEED_TARGETS = (_feed_calls.READ_TARGET, _feed_calls.TRY_READ_TARGET, _feed_calls.WRITE_TARGET)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` that let `jax.export` accept ferry's custom calls."""
    targets = sorted({target for target, _, _ in _core.xla_handlers()})
    return [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]


def install() -> None:
    """Wrap the lowering of a call to an exported program.

    That is the only moment at which this process can learn which feeds the program uses, and for
    what shapes: ferry's own lowering rules ran in the process that exported it.
    """
    entry = mlir._lowerings[call_exported_p]
    rule = functools.partial(_lower_exported, entry.rule)
    mlir._lowerings[call_exported_p] = dataclasses.replace(entry, rule=rule)


def _lower_exported(rule: Callable[..., Any], ctx: Any, *args: Any, exported: Any) -> Any:
    results = rule(ctx, *args, exported=exported)
    if ORDERED in exported.ordered_effects:
        for call in _custom_calls(ctx.module_context.module.operation):
            target = call.attributes["call_target_name"].value
            if target in _FEED_TARGETS:
                attributes = call.attributes["mhlo.backend_config"]
                _feed_calls.note_use(
                    ctx, target, attributes["feed"].value, attributes["shape"].value
                )
    return results


def _custom_calls(operation: Any) -> Iterator[Any]:
    if operation.name == "stablehlo.custom_call":
        yield operation
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from _custom_calls(inner.operation)
