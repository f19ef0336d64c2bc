"""Recognises a program whose devices never wait for each other, and which needs no stop points."""

from typing import Any

from ferry.jax._compat import private
from ferry.jax._stop_points import survey
from ferry.jax._stop_points.survey import Survey


def are_independent(module: Survey) -> bool:
    """Whether it is only `shard_map`s with no collective, around which XLA need add none."""
    contents = module.contents_of(module.main)
    if contents.has_collectives or contents.has_sharded_writes:
        return False
    body = survey.body_of(module.main)
    *operations, end = survey.operations_of(body)
    arguments = list(body.arguments)
    held = dict(zip(arguments, module.shardings_of_main("arg_attrs", len(arguments)), strict=True))
    for operation in operations:
        if operation.name != survey.SHARD_MAP:
            if survey.takes_arrays(operation) or module.blocks_of(operation):
                return False
        elif module.covers_all_devices(survey.manual_axes_of(operation)) and all(
            map(
                _is_at_hand, map(held.get, operation.operands), survey.shardings_of(operation, "in")
            )
        ):
            held.update(zip(operation.results, survey.shardings_of(operation, "out"), strict=True))
        else:
            return False
    wanted = module.shardings_of_main("res_attrs", len(end.operands))
    return all(map(_is_at_hand, map(held.get, end.operands), wanted))


def _is_at_hand(held: Any, wanted: Any) -> bool:
    """Whether each device already holds the part of a value that it is to have."""
    if held is None or wanted is None or held == wanted:
        return True
    sharding = private.sdy.TensorShardingAttr(held)
    dimensions = map(private.sdy.DimensionShardingAttr, sharding.dimension_shardings)
    return not sharding.unreduced_axes and not any(dimension.axes for dimension in dimensions)
