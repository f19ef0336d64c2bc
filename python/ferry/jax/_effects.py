"""The effect that keeps ferry's calls alive and in program order.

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


ORDERED = OrderedEffect()

for _table in (
    effects.lowerable_effects,
    effects.ordered_effects,
    effects.shardable_ordered_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
    effects.partial_eval_kept_effects,
):
    _table.add_type(OrderedEffect)


def uses_ferry(*parts: Any) -> bool:
    """Whether any of these jaxprs or equations makes an ordered call, at any depth."""
    return any(ORDERED in part.effects for part in parts)
