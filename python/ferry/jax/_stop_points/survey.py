"""Answers questions about the operations of a finished module."""

import dataclasses
import math
import re
from typing import Any

from ferry.jax._compat import private
from ferry.jax._lowering import is_token

CALL = "func.call"
CASE = "stablehlo.case"
CUSTOM_CALL = "stablehlo.custom_call"
SHARD_MAP = "sdy.manual_computation"
WHILE = "stablehlo.while"

# The target of a write outside `shard_map`, until XLA has partitioned the program.
SHARDED_WRITE = "ferry_sharded_write"

_COLLECTIVES = ("stablehlo.all_", "stablehlo.collective_", "stablehlo.reduce_scatter")
# Newer versions of JAX give a collective's groups by the axes of a mesh.
_WHOLE_AXIS = re.compile(r'axis_ref<name = "([^"]*)">')


@dataclasses.dataclass
class Contents:
    """What an operation is or holds, at any depth and in the functions that it calls."""

    has_sharded_writes: bool = False
    has_other_calls: bool = False
    has_unordered_calls: bool = False  # They have a side effect, and no token.
    has_collectives: bool = False  # Another library's custom call may be one.
    has_collective_of_all: bool = False
    has_foreign_effects: bool = False

    @property
    def has_calls(self) -> bool:
        """Whether it has any of ferry's."""
        return self.has_sharded_writes or self.has_other_calls

    def add(self, other: "Contents") -> None:
        """Take in what a part holds."""
        self.has_other_calls |= other.has_other_calls
        self.has_unordered_calls |= other.has_unordered_calls
        self.has_sharded_writes |= other.has_sharded_writes
        self.has_collectives |= other.has_collectives
        self.has_collective_of_all |= other.has_collective_of_all
        self.has_foreign_effects |= other.has_foreign_effects


class Survey:
    """A module, and what has been found in it. It is stale once the module is edited."""

    def __init__(self, module: Any) -> None:
        self.device_count = int(module.attributes["mhlo.num_partitions"].value)
        self.symbols = private.ir.SymbolTable(module)
        self.main = self.symbols["main"].operation
        self.meshes = {
            operation.attributes["sym_name"].value: {
                axis.name: axis.size for axis in map(private.sdy.MeshAxisAttr, mesh.axes)
            }
            for operation in operations_of(body_of(module))
            if operation.name == "sdy.mesh"
            for mesh in [private.sdy.MeshAttr(operation.attributes["mesh"])]
        }
        self._known: dict[Any, Contents] = {}
        self.named_calls: dict[Any, None] = {}  # Those found so far on a feed or a function.

    def blocks_of(self, operation: Any) -> list[Any]:
        """Those of its regions, or of the function that it calls."""
        if operation.name == CALL:
            operation = self.symbols[operation.attributes["callee"].value]
        return [block for region in operation.regions for block in region.blocks]

    def contents_of(self, operation: Any) -> Contents:
        """Each block is searched once."""
        if operation.name == CUSTOM_CALL:
            if operation.attributes["call_target_name"].value.startswith("ferry_"):
                settings = _find(operation.attributes, "mhlo.backend_config") or ()
                if "feed" in settings or "function" in settings:
                    self.named_calls[operation] = None
                is_write = is_sharded_write(operation)
                return Contents(
                    has_sharded_writes=is_write,
                    has_other_calls=not is_write,
                    has_unordered_calls=_is_unordered(operation),
                )
            return Contents(has_collectives=True, has_foreign_effects=has_side_effect(operation))
        if operation.name.startswith(_COLLECTIVES):
            return Contents(has_collectives=True, has_collective_of_all=self._has_all(operation))
        contents = Contents()
        for block in self.blocks_of(operation):
            contents.add(self.contents_of_block(block))
        return contents

    def contents_of_block(self, block: Any) -> Contents:
        """The same for one branch or body."""
        if block not in self._known:
            self._known[block] = contents = Contents()
            for operation in operations_of(block):
                contents.add(self.contents_of(operation))
        return self._known[block]

    def covers_all_devices(self, axes: frozenset[str]) -> bool:
        """Whether these axes of a mesh, taken together, tell each device from every other."""
        sizes = (math.prod(mesh.get(axis, 0) for axis in axes) for mesh in self.meshes.values())
        return self.device_count in sizes

    def shardings_of_main(self, which: str, count: int) -> list[Any]:
        """Those in its `arg_attrs` or `res_attrs`, with None where XLA may choose."""
        given = [_find(each, "sdy.sharding") for each in _find(self.main.attributes, which) or ()]
        return given + [None] * (count - len(given))

    def _has_all(self, collective: Any) -> bool:
        if "replica_groups" not in collective.attributes:
            return False
        groups = collective.attributes["replica_groups"]
        if isinstance(groups, private.ir.DenseIntElementsAttr):
            return list(groups.type.shape) == [1, self.device_count]
        return self.covers_all_devices(frozenset(_WHOLE_AXIS.findall(str(groups))))


def body_of(operation: Any, index: int = 0) -> Any:
    """The one block of a region."""
    return operation.regions[index].blocks[0]


def operations_of(block: Any) -> list[Any]:
    """Its own, of which the last returns its values."""
    return [view.operation for view in block.operations]


def manual_axes_of(shard_map: Any) -> frozenset[str]:
    """The axes that it maps over, without those of one around it."""
    axes = private.sdy.ManualAxesAttr(shard_map.attributes["manual_axes"])
    return frozenset(axes)


def shardings_of(shard_map: Any, side: str) -> list[Any]:
    """Those of its operands if `side` is "in", and of its results if it is "out"."""
    listed = private.sdy.TensorShardingPerValueAttr(shard_map.attributes[f"{side}_shardings"])
    return list(listed.shardings)


def takes_arrays(operation: Any) -> bool:
    """Whether XLA might move its operands between devices. Each device has all scalars."""
    return any(getattr(value.type, "rank", 0) > 0 for value in operation.operands)


def has_side_effect(call: Any) -> bool:
    """Whether a custom call has one."""
    return _is_set(call.attributes, "has_side_effect")


def is_sharded_write(call: Any) -> bool:
    """Whether a custom call is one."""
    return bool(call.attributes["call_target_name"].value == SHARDED_WRITE)


def has_status(call: Any) -> bool:
    """Whether a ferry call reports its failure in a result."""
    return _is_set(call.attributes["mhlo.backend_config"], "status")


def gives_data(call: Any) -> bool:
    """Whether a ferry call has results that its failure would leave as zeros."""
    return sum(not is_token(result) for result in call.results) > has_status(call)


def is_counted(loop: Any) -> bool:
    """Whether it counts from one constant up to another, as a `scan` does, whatever its data."""
    condition, body = body_of(loop), body_of(loop, 1)
    test = _producer_of(operations_of(condition)[-1].operands[0], "stablehlo.compare")
    if test is None or "direction LT" not in str(test.attributes["comparison_direction"]):
        return False
    counter, limit = test.operands
    if counter not in list(condition.arguments):
        return False
    index = list(condition.arguments).index(counter)
    step = _producer_of(operations_of(body)[-1].operands[index], "stablehlo.add")
    if step is None or step.operands[0] != body.arguments[index]:
        return False
    constants = loop.operands[index], step.operands[1], limit
    return all(_producer_of(value, "stablehlo.constant") for value in constants)


def _is_unordered(call: Any) -> bool:
    is_stop_point = call.attributes["call_target_name"].value == "ferry_stop_point"
    return has_side_effect(call) and not is_stop_point and not any(map(is_token, call.results))


def _find(attributes: Any, name: str) -> Any:
    return attributes[name] if name in attributes else None  # noqa: SIM401 - It is no dict.


def _is_set(attributes: Any, name: str) -> bool:
    flag = _find(attributes, name)
    return flag is not None and bool(flag.value)


def _producer_of(value: Any, name: str) -> Any:
    """The operation that has this result, if it has that name."""
    is_argument = isinstance(value.owner, private.ir.Block)
    return None if is_argument or value.owner.operation.name != name else value.owner.operation
