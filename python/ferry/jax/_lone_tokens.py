"""Keeps the order token from being the only operand of a function or a `shard_map`.

XLA takes such a call for one of JAX's `program_order`, and inlines it with a control dependency on
each instruction. Later passes cannot replace those. Some abort, and the one that moves an
all-reduce out of a loop does not notice: it leaves both loops, and uses the one with no all-reduce.

Any array operand may be simplified away before that, so each body that takes one token is passed it
twice, and begins by waiting for both. This edits the finished module, because many of JAX's
primitives emit such calls, and an exported program brings its own.
"""

from collections.abc import Callable
from typing import Any

from ferry.jax._compat import private
from ferry.jax._lowering import extend_operation, is_token, operations_in


def lower_with_spare_tokens(lower: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Lower a program to a module that has no such call."""
    lowered = lower(*args, **kwargs)
    module = lowered.module.operation
    with module.context, module.location:
        for shard_map in _with_one_token(module, "sdy.manual_computation"):
            _mend_shard_map(shard_map)
        calls = _with_one_token(module, "func.call")
        functions = private.ir.SymbolTable(module)
        for name in {call.attributes["callee"].value for call in calls}:
            _mend_function(functions[name].operation)
        for call in calls:
            _pass_token_twice(call)
    return lowered


def _with_one_token(module: Any, name: str) -> list[Any]:
    """An order token also comes out again, unlike the one that `program_order` passes."""
    return [
        operation
        for operation in operations_in(module, name)
        if sum(map(is_token, operation.operands)) == 1 and any(map(is_token, operation.results))
    ]


def _mend_shard_map(shard_map: Any) -> None:
    _take_token_twice(shard_map)
    index = list(map(is_token, shard_map.operands)).index(True)
    shardings = private.ShardingsAttr(shard_map.attributes["in_shardings"]).shardings
    shard_map.attributes["in_shardings"] = private.ShardingsAttr.get([*shardings, shardings[index]])
    _pass_token_twice(shard_map)


def _mend_function(function: Any) -> None:
    ir, attributes = private.ir, function.attributes
    inputs = [argument.type for argument in _take_token_twice(function)]
    results = attributes["function_type"].value.results
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    if "arg_attrs" in attributes:
        attributes["arg_attrs"] = ir.ArrayAttr.get([*attributes["arg_attrs"], ir.DictAttr.get()])


def _take_token_twice(operation: Any) -> Any:
    """Give the operation's body a last argument, and return all of them."""
    ((body,),) = operation.regions
    (token,) = filter(is_token, body.arguments)
    spare = body.add_argument(token.type, operation.location)
    with private.ir.InsertionPoint.at_block_begin(body):
        both = private.ir.Operation.create("stablehlo.after_all", [token.type], [token, spare])
    token.replace_all_uses_except(both.result, both.operation)
    return body.arguments


def _pass_token_twice(operation: Any) -> None:
    extend_operation(operation, list(filter(is_token, operation.operands)))
