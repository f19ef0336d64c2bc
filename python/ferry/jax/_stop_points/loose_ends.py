"""Finds tokens that follow every call with a side effect, so that something can come after all.

Ordered calls form a chain, which ends in such a token. An unordered call has none, so it is given
one, and each function, `shard_map`, loop and branch around it hands that on as one more result.
"""

from typing import Any

from ferry.jax._compat import private
from ferry.jax._lowering import extend_operation, is_token
from ferry.jax._stop_points import survey
from ferry.jax._stop_points.building import create, create_call
from ferry.jax._stop_points.survey import CALL, CUSTOM_CALL, SHARD_MAP, WHILE, Survey


class LooseEnds:
    """It goes by what the survey found before the module was edited."""

    def __init__(self, module: Survey) -> None:
        self._module = module
        self._token = private.ir.Type.parse("!stablehlo.token")
        self._extended_functions: set[str] = set()

    def gather(self, block: Any) -> list[Any]:
        """The block's tokens that nothing uses, once its unordered calls have theirs."""
        for operation in survey.operations_of(block):
            if self._module.contents_of(operation).has_unordered_calls:
                with private.ir.InsertionPoint(operation):
                    self._give_token(operation)
        results = (each for made in survey.operations_of(block) for each in made.results)
        return [each for each in results if is_token(each) and not list(each.uses)]

    def _give_token(self, operation: Any) -> None:
        if operation.name == CUSTOM_CALL:
            self._follow_call(operation)
        elif operation.name == CALL:
            self._extend_function(operation.attributes["callee"].value)
            self._extend(operation)
        elif operation.name == WHILE:
            condition, body = self._module.blocks_of(operation)
            condition.add_argument(self._token, operation.location)
            self._return_token(body, body.add_argument(self._token, operation.location))
            self._extend(operation, self._join([]))
        else:
            for block in self._module.blocks_of(operation):
                self._return_token(block)
            if operation.name == SHARD_MAP:
                self._add_out_sharding(operation)
            self._extend(operation)

    def _follow_call(self, call: Any) -> None:
        if call.results:  # Moving its results up would mean renumbering their aliases.
            count, pred = self._module.device_count, private.ir.Type.parse("tensor<i1>")
            follower = create_call(
                count, "ferry_is_running", call.results, self._token, pred, first=1
            )
            follower.move_after(call)
            return
        if "result_layouts" in call.attributes:
            layouts = private.ir.Attribute.parse("[dense<> : tensor<0xindex>]")
            call.attributes["result_layouts"] = layouts
        self._extend(call)

    def _extend_function(self, name: str) -> None:
        if name in self._extended_functions:
            return
        self._extended_functions.add(name)
        ir, function = private.ir, self._module.symbols[name].operation
        self._return_token(survey.body_of(function))
        attributes, old = function.attributes, function.attributes["function_type"].value
        new = ir.FunctionType.get(old.inputs, [*old.results, self._token])
        attributes["function_type"] = ir.TypeAttr.get(new)
        if "res_attrs" in attributes:
            attributes["res_attrs"] = ir.ArrayAttr.get(
                [*attributes["res_attrs"], ir.DictAttr.get()]
            )

    def _add_out_sharding(self, shard_map: Any) -> None:
        sdy = private.sdy
        ins, outs = (survey.shardings_of(shard_map, side) for side in ("in", "out"))
        if ins or outs:
            mesh = sdy.TensorShardingAttr([*ins, *outs][0]).mesh_or_ref
        else:
            axes = survey.manual_axes_of(shard_map)
            name = next(name for name, sizes in self._module.meshes.items() if axes <= {*sizes})
            mesh = private.ir.FlatSymbolRefAttr.get(name)
        whole = sdy.TensorShardingAttr.get(mesh, [])
        shard_map.attributes["out_shardings"] = sdy.TensorShardingPerValueAttr.get([*outs, whole])

    def _return_token(self, block: Any, *earlier: Any) -> None:
        tokens = self.gather(block)
        end = survey.operations_of(block)[-1]
        with private.ir.InsertionPoint(end):
            create(end.name, [], [*end.operands, self._join([*earlier, *tokens])])
        end.erase()

    def _join(self, tokens: list[Any]) -> Any:
        return create("stablehlo.after_all", [self._token], tokens).result

    def _extend(self, old: Any, *operands: Any) -> None:
        extend_operation(old, operands, [self._token])
