"""Puts the stop points into the finished module of a program for several devices."""

import contextvars
import itertools
from collections.abc import Callable
from typing import Any

import jax

from ferry.jax import _runs, _statuses
from ferry.jax._compat import features, private
from ferry.jax._stop_points import last_point, survey
from ferry.jax._stop_points.building import add_settings, create, create_call, joint_settings
from ferry.jax._stop_points.independence import are_independent
from ferry.jax._stop_points.plan import Plan
from ferry.jax._stop_points.survey import Survey

_AWAITED_VERSION = 4
_CHOICE_BYTES = 4

# The options of the lowering in progress, unless it is known to end without stop points.
_options = contextvars.ContextVar[dict[str, Any] | None]("options", default=None)


def is_for_several_devices(*values: Any) -> bool:
    """Whether these arguments of `lower_jaxpr_to_module` say so."""
    contexts = (value for value in values if type(value).__name__ == "ShardingContext")
    has_several = any(getattr(context, "num_devices", 1) > 1 for context in contexts)
    return has_several and features.STOP_POINTS.cause is None


def lower_with_stop_points(lower: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Lower a program, and give it the stop points that it needs and can have."""

    def lower_expecting(options: dict[str, Any] | None) -> Any:
        outer = _options.set(options)
        try:
            return lower(*args, **kwargs)
        finally:
            _options.reset(outer)

    def protect(lowered: Any) -> bool:
        """Returns false if a sharded write has counted on stop points in vain."""
        uses_ferry = any(isinstance(item, _runs.Resource) for item in lowered.keepalive)
        if not uses_ferry or kwargs["lowering_parameters"].for_export:
            return True
        may_place, is_for_cpu = _may_place(kwargs), set(kwargs["platforms"]) == {"cpu"}
        module = lowered.module.operation
        with module.context, module.location:
            surveyed = Survey(module)
            contents = surveyed.contents_of(surveyed.main)
            _protect(surveyed, lowered.keepalive, may_place=may_place, is_for_cpu=is_for_cpu)
        return not (contents.has_foreign_effects and contents.has_sharded_writes)

    if not protect(lowered := lower_expecting(kwargs)):
        protect(lowered := lower_expecting(None))
    return lowered


def expects_stop_points() -> bool:
    """Whether the program that is being lowered can have them. If wrong, it is lowered again."""
    options = _options.get()
    return options is not None and _may_place(options)


def add_stop_point(device_count: int, point: int) -> None:
    """Emit the stop point that a sharded write was asked to bring, by its attribute `point`."""
    _Editor(device_count).add_stop_point(point)


def _may_place(options: dict[str, Any]) -> bool:
    """An exported program gets them from its caller, since only that knows where the run ends."""
    return (
        not options["lowering_parameters"].for_export
        and jax.config.values.get("jax_use_shardy_partitioner", True)
        and _is_in_one_process(options["axis_context"], options["backend"])
    )


def _is_in_one_process(axes: Any, backend: Any) -> bool:
    """Another process would not learn of a failure, and would take its zeros for data."""
    devices = axes.device_assignment or (backend.devices() if backend else ())
    return len({device.process_index for device in devices}) == 1


def _protect(surveyed: Survey, resources: list[Any], *, may_place: bool, is_for_cpu: bool) -> None:
    """Place the stop points. Where they may not prevent an abort, have the calls warn of it."""
    contents = surveyed.contents_of(surveyed.main)
    if not contents.has_calls:
        return
    if are_independent(surveyed):
        # The CPU's other devices take their results on to the next program and its collectives.
        has_results = bool(surveyed.main.attributes["function_type"].value.results)
        used = (item for item in resources if isinstance(item, _runs.Resource))
        is_exposed = is_for_cpu and has_results and not all(x.fails_everywhere() for x in used)
    elif not may_place or contents.has_foreign_effects:
        is_exposed = True  # Nothing would keep a stopping run's zeros from JAX's own callbacks.
    else:
        is_exposed = not _place(surveyed, resources, is_for_cpu=is_for_cpu)
    for call in surveyed.named_calls if is_exposed else ():
        add_settings(call, version=_AWAITED_VERSION, awaited=1)


def _place(surveyed: Survey, resources: list[Any], *, is_for_cpu: bool) -> bool:
    """Returns whether all devices are sure to come to the same stop point."""
    plan = Plan(surveyed, is_for_cpu=is_for_cpu)
    if not is_for_cpu and all(map(_fails_together, plan.calls)):
        return False
    may_part = any(_may_part_groups(surveyed, operation) for operation in plan.choices)
    editor = _Editor(surveyed.device_count)
    for call in plan.calls:
        editor.mark(call, meets=plan.must_meet(call) and not _fails_together(call))
    for operation in plan.choices:
        editor.choose_together(operation)
    for loop in plan.lone_loops:
        if loop not in plan.choices:
            editor.end_if_stopping(loop)
    for block in plan.stop_blocks:
        editor.stop_in(block)
    for call in plan.repeated_writes:
        editor.stop_beside(call)
    last_point.add(surveyed, is_for_cpu=is_for_cpu)
    if plan.choices:
        resources.append(_statuses.Use(_CHOICE_BYTES))
    return not may_part


def _may_part_groups(surveyed: Survey, choice: Any) -> bool:
    """Whether groups of devices may go different ways there, around collectives of their own."""
    contents = surveyed.contents_of(choice)
    is_fixed = choice.name == survey.WHILE and survey.is_counted(choice)
    return contents.has_collectives and not contents.has_collective_of_all and not is_fixed


def _fails_together(call: Any) -> bool:
    """That is enough on a GPU, whose devices all do their work in the same order."""
    is_raise = call.attributes["call_target_name"].value == _statuses.RAISE_TARGET
    return is_raise or survey.has_status(call)


class _Editor:
    def __init__(self, device_count: int) -> None:
        self._device_count = device_count
        self._points = itertools.count(1)
        self._pred = private.ir.Type.parse("tensor<i1>")
        self._integer = private.ir.Type.parse("tensor<i32>")

    def mark(self, call: Any, *, meets: bool) -> None:
        """Have a call put its failure off."""
        add_settings(call, **joint_settings(self._device_count, **{"meets": 1} if meets else {}))

    def choose_together(self, operation: Any) -> None:
        """Pass a loop's condition or a branch's index through `ferry_choose`."""
        user = _end_of_condition(operation) if operation.name == survey.WHILE else operation
        value = user.operands[0]
        with private.ir.InsertionPoint(user):
            own = create("stablehlo.convert", [self._integer], [value]).result
            chosen = create_call(
                self._device_count, "ferry_choose", [own], self._integer, point=next(self._points)
            )
            user.operands[0] = create("stablehlo.convert", [value.type], [chosen.result]).result

    def end_if_stopping(self, loop: Any) -> None:
        """Have a loop's condition ask `ferry_is_running` too."""
        end = _end_of_condition(loop)
        own = end.operands[0]
        with private.ir.InsertionPoint(end):
            is_running = create_call(
                self._device_count, "ferry_is_running", [own], self._pred
            ).result
            end.operands[0] = create("stablehlo.and", [self._pred], [own, is_running]).result

    def stop_in(self, block: Any) -> None:
        """Give a block a `ferry_stop_point`."""
        with private.ir.InsertionPoint.at_block_begin(block):
            self.add_stop_point(next(self._points))

    def stop_beside(self, write: Any) -> None:
        """Have a sharded write bring one, since XLA's partitioner would refuse it here."""
        add_settings(write, **joint_settings(self._device_count, point=next(self._points)))

    def add_stop_point(self, point: int) -> None:
        """Emit one for a loop's body."""
        call = create_call(self._device_count, "ferry_stop_point", [], point=point)
        # XLA schedules from the end, so this puts it first. Otherwise it may fail while a
        # collective is running on another stream, in memory that XLA then gives to someone else.
        hint = private.ir.Attribute.parse('{scheduler_hint = "force_delay"}')
        call.attributes["mhlo.frontend_attributes"] = hint


def _end_of_condition(loop: Any) -> Any:
    return survey.operations_of(survey.body_of(loop))[-1]
