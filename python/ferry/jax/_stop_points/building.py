"""Makes the MLIR operations of stop points."""

from collections.abc import Sequence
from typing import Any

from ferry.jax._compat import private
from ferry.jax._stop_points import survey

_VERSION = 3


def create(
    name: str, results: Sequence[Any], operands: Sequence[Any], regions: int = 0, **attributes: Any
) -> Any:
    """An operation at the current insertion point."""
    build = private.ir.Operation.create
    return build(name, list(results), list(operands), attributes, regions=regions).operation


def create_call(
    device_count: int, target: str, operands: Sequence[Any], *results: Any, **more: int
) -> Any:
    """One with a result is kept alive by that, so it can stand outside a `shard_map`."""
    ir = private.ir
    return create(
        survey.CUSTOM_CALL,
        results,
        operands,
        call_target_name=ir.StringAttr.get(target),
        api_version=ir.Attribute.parse("4 : i32"),
        has_side_effect=ir.BoolAttr.get(not results),
        backend_config=ir.DictAttr.get(_as_attributes(joint_settings(device_count, **more))),
    )


def joint_settings(device_count: int, **more: int) -> dict[str, int]:
    """Those of a call whose run stops on all its devices together."""
    return {"version": _VERSION, "devices": device_count, **more}


def add_settings(call: Any, **settings: int) -> None:
    """The call keeps its version if that is the newer."""
    old = {each.name: each.attr for each in call.attributes["mhlo.backend_config"]}
    settings["version"] = max(settings["version"], old["version"].value)
    new = old | _as_attributes(settings)
    call.attributes["mhlo.backend_config"] = private.ir.DictAttr.get(new)


def _as_attributes(settings: dict[str, int]) -> dict[str, Any]:
    return {name: private.ir.Attribute.parse(f"{n} : i64") for name, n in settings.items()}
