"""The effects that keep ferry's calls alive and in program order.

`jax.export` stores the module and name of an effect's class, so neither may ever change.
"""

import dataclasses
from typing import Any

from ferry.jax._private import core, effects


@dataclasses.dataclass(frozen=True)
class OrderedEffect(core.Effect):  # type: ignore[misc]
    """Shared by all of ferry's ordered calls, so that each device has one order for them."""

    def __str__(self) -> str:
        return "ferry"


@dataclasses.dataclass(frozen=True)
class UnorderedEffect(core.Effect):  # type: ignore[misc]
    """A call that must be made, at any time after its operands are ready."""

    def __str__(self) -> str:
        return "ferry unordered"


ORDERED = OrderedEffect()
UNORDERED = UnorderedEffect()

# Primitives whose calls a transformation is free to move, repeat or drop.
REPEATABLE: set[Any] = set()

effects.ordered_effects.add_type(OrderedEffect)
effects.shardable_ordered_effects.add_type(OrderedEffect)
for _table in (
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
    effects.partial_eval_kept_effects,
):
    _table.add_type(OrderedEffect)
    _table.add_type(UnorderedEffect)


def uses_ferry(*parts: Any) -> bool:
    """Whether these jaxprs or equations have, at any depth, a call to be made exactly once."""
    return any(map(_uses_ferry, parts))


def _uses_ferry(part: Any) -> bool:
    if ORDERED not in part.effects and UNORDERED not in part.effects:
        return False
    if not hasattr(part, "primitive"):
        return uses_ferry(*part.eqns)
    inner = list(core.jaxprs_in_params(part.params))
    return uses_ferry(*inner) if inner else part.primitive not in REPEATABLE
