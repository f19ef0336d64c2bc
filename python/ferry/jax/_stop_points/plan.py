"""Decides where a program needs which of the stop points.

A loop that makes ferry calls must end when its run is stopping. From then on its values, like the
results of the calls, are spoilt: so whatever depends on them must not keep a loop going, send the
devices different ways around a collective, or reach the host.
"""

import enum
from typing import Any, NamedTuple

from ferry.jax._lowering import is_token
from ferry.jax._stop_points import survey
from ferry.jax._stop_points.survey import CALL, CASE, CUSTOM_CALL, SHARD_MAP, WHILE, Survey


class _Values(enum.IntEnum):
    """The worst that a stop can have done to the values that the program has so far."""

    SOUND = 0
    SPOILT_HERE = 1
    SPOILT_BY_OTHERS = 2


class _Place(NamedTuple):
    axes: frozenset[str] = frozenset()  # Those of the `shard_map`s around it.
    is_manual: bool = False  # They cover all devices, so XLA adds no collective.
    is_common: bool = True  # All devices get here equally often.
    is_in_counted_loop: bool = False  # Or in another that only a stop point can end early.


class Plan:
    """The operations and blocks to edit, each once and in the order of the program."""

    def __init__(self, module: Survey, *, is_for_cpu: bool) -> None:
        self._module = module
        self._is_for_cpu = is_for_cpu
        self._visited: dict[tuple[Any, _Place, _Values], _Values] = {}
        # A function may be called from several places, so these are known only at the end.
        self._uncommon: set[Any] = set()
        self._exposed_calls: set[Any] = set()
        self._repeated_blocks: dict[Any, None] = {}

        self.calls: dict[Any, None] = {}
        self.repeated_writes: dict[Any, None] = {}  # Sharded ones that must end their loop.
        self.choices: dict[Any, None] = {}  # Loops and branches that devices must take together.
        self.lone_loops: dict[Any, None] = {}  # Those that a device may leave by itself.
        self._visit_block(survey.body_of(module.main), _Place(), _Values.SOUND)
        self.stop_blocks = [block for block in self._repeated_blocks if block not in self._uncommon]

    def must_meet(self, call: Any) -> bool:
        """A GPU's handlers run ahead of its stream, and so of a failure that spoils their data."""
        return not self._is_for_cpu and call in self._exposed_calls and call not in self._uncommon

    def _visit_block(self, block: Any, place: _Place, values: _Values) -> _Values:
        key = block, place, values
        if key not in self._visited:
            if not place.is_common:
                self._uncommon.add(block)
            for operation in survey.operations_of(block)[:-1]:
                values = self._visit(operation, place, values)
            self._visited[key] = values
        return self._visited[key]

    def _visit(self, operation: Any, place: _Place, values: _Values) -> _Values:
        name = operation.name
        if name == CALL:
            return self._visit_block(self._module.blocks_of(operation)[0], place, values)
        if name == WHILE:
            return self._visit_loop(operation, place, values)
        if name == CASE:
            return self._visit_branches(operation, place, values)
        if name == CUSTOM_CALL and self._module.contents_of(operation).has_calls:
            return self._visit_call(operation, place, values)
        if values is _Values.SPOILT_HERE and self._moves_data(operation, place):
            values = _Values.SPOILT_BY_OTHERS
        return self._visit_shard_map(operation, place, values) if name == SHARD_MAP else values

    def _moves_data(self, operation: Any, place: _Place) -> bool:
        if place.is_manual:
            return self._module.contents_of(operation).has_collectives
        return survey.takes_arrays(operation)

    def _visit_call(self, call: Any, place: _Place, values: _Values) -> _Values:
        self.calls[call] = None
        if not place.is_common:
            self._uncommon.add(call)
        if place.is_in_counted_loop and survey.is_sharded_write(call):
            self.repeated_writes[call] = None
        has_data = not all(map(is_token, call.operands))
        if values is _Values.SPOILT_BY_OTHERS and has_data and survey.has_side_effect(call):
            self._exposed_calls.add(call)
        return max(values, _Values.SPOILT_HERE) if survey.gives_data(call) else values

    def _visit_shard_map(self, shard_map: Any, place: _Place, values: _Values) -> _Values:
        axes = place.axes | survey.manual_axes_of(shard_map)
        place = place._replace(axes=axes, is_manual=self._module.covers_all_devices(axes))
        self._note_repeats(survey.body_of(shard_map), place)
        return self._visit_block(survey.body_of(shard_map), place, values)

    def _visit_branches(self, case: Any, place: _Place, values: _Values) -> _Values:
        if values is not _Values.SOUND and self._may_communicate(case, place):
            self.choices[case] = None
        blocks = self._module.blocks_of(case)
        return max(self._visit_block(each, self._if_chosen(each, place), values) for each in blocks)

    def _visit_loop(self, loop: Any, place: _Place, values: _Values) -> _Values:
        condition, body = self._module.blocks_of(loop)
        contents, is_counted = self._module.contents_of(loop), survey.is_counted(loop)
        only_writes = contents.has_sharded_writes and not contents.has_other_calls
        after = _Values.SOUND
        # A GPU would wait for its stream to choose, and no stop can spoil such a loop's condition.
        if (is_counted or (only_writes and values is _Values.SOUND)) and not self._is_for_cpu:
            place = place._replace(is_in_counted_loop=True)
            self._note_repeats(body, place)
        elif contents.has_calls or (values is not _Values.SOUND and not is_counted):
            loops = self.choices if self._may_communicate(loop, place) else self.lone_loops
            loops[loop] = None
            after = _Values.SPOILT_HERE  # The steps that it does make are sound.
        place = place if is_counted else self._if_chosen(body, place)
        before = None
        while values is not before:
            before = values
            values = self._visit_block(body, place, self._visit_block(condition, place, values))
        return max(values, after)

    def _note_repeats(self, block: Any, place: _Place) -> None:
        has_calls = self._module.contents_of_block(block).has_calls
        if has_calls and place.is_manual and place.is_in_counted_loop:
            self._repeated_blocks[block] = None

    def _may_communicate(self, operation: Any, place: _Place) -> bool:
        return not place.is_manual or self._module.contents_of(operation).has_collectives

    def _if_chosen(self, block: Any, place: _Place) -> _Place:
        """The place inside a block that runs only when the data says so."""
        if not place.axes or self._module.contents_of_block(block).has_collective_of_all:
            return place
        return place._replace(is_common=False)
