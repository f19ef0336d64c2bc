"""Adds the last stop point, which must follow every call and collective of its program.

XLA orders operations only by their data, and a call that took all results would make it gather
them. The way around that differs between the CPU and a GPU.
"""

from collections.abc import Sequence
from typing import Any

from ferry.jax._compat import private
from ferry.jax._lowering import operations_in
from ferry.jax._stop_points import survey
from ferry.jax._stop_points.building import create, create_call
from ferry.jax._stop_points.loose_ends import LooseEnds
from ferry.jax._stop_points.survey import Survey


def add(module: Survey, *, is_for_cpu: bool) -> None:
    """Make this the module's last edit."""
    if is_for_cpu or _has_unordered_call_on_some_axes(module):
        _enclose(module)
    else:
        _append(module)


def _has_unordered_call_on_some_axes(module: Survey) -> bool:
    """Its token would have to leave a partial `shard_map`, which can crash the compiler."""
    return any(
        module.contents_of(shard_map).has_unordered_calls
        and not module.covers_all_devices(survey.manual_axes_of(shard_map))
        for shard_map in operations_in(module.main.parent, survey.SHARD_MAP)
    )


def _enclose(module: Survey) -> None:
    """Make the program a function that is not inlined, between two calls."""
    ir, main = private.ir, module.main
    pred, signature = ir.Type.parse("tensor<i1>"), main.attributes["function_type"].value
    program = _move_into_function(module, signature, pred)
    with ir.InsertionPoint(main.regions[0].blocks.append(*signature.inputs)):
        never_inline = {"mhlo.frontend_attributes": ir.Attribute.parse('{inlineable = "false"}')}
        has_begun = create_call(module.device_count, "ferry_is_running", [], pred, first=1).result
        *results, has_run = create(
            survey.CALL,
            [*signature.results, pred],
            [*survey.body_of(main).arguments, has_begun],
            callee=program,
            **never_inline,
        ).results
        _stop_after(module, [has_run])
        create("func.return", [], results)


def _append(module: Survey) -> None:
    """Have the stop point follow the tokens of all calls, and a barrier around the results.

    A GPU's compiler fuses nothing in a function that is not inlined. Unlike the CPU's, it keeps a
    barrier until it has scheduled the program.
    """
    ir, body = private.ir, survey.body_of(module.main)
    tokens = LooseEnds(module).gather(body)
    end = survey.operations_of(body)[-1]
    shardings = module.shardings_of_main("res_attrs", len(end.operands))
    computed = {
        index: value
        for index, value in enumerate(end.operands)
        if value not in list(body.arguments)
    }
    with ir.InsertionPoint(end):
        true = ir.Attribute.parse("dense<true> : tensor<i1>")
        values = [
            *(_move(value, shardings[index]) for index, value in computed.items()),
            create("stablehlo.constant", [true.type], [], value=true).result,
        ]
        barrier = create("stablehlo.optimization_barrier", [each.type for each in values], values)
        *results, has_run = barrier.results
        _stop_after(module, [has_run, *tokens])
    for index, result in zip(computed, results, strict=True):
        end.operands[index] = result


def _move(value: Any, sharding: Any) -> Any:
    """A result must get to its devices ahead of the stop point."""
    if sharding is None:
        return value
    return create("sdy.sharding_constraint", [value.type], [value], sharding=sharding).result


def _stop_after(module: Survey, scalars: Sequence[Any]) -> None:
    """XLA's partitioner takes a call with a side effect only inside a `shard_map`."""
    ir = private.ir
    mesh = ir.Attribute.parse(f'#sdy.mesh<["ferry"={module.device_count}]>')
    whole = f"<{_declare(module, 'sdy.mesh', 'ferry_devices', mesh=mesh)[1]}, []>"
    shardings = ", ".join([whole] * len(scalars))
    on_each_device = create(
        survey.SHARD_MAP,
        [],
        scalars,
        regions=1,
        in_shardings=ir.Attribute.parse(f"#sdy.sharding_per_value<[{shardings}]>"),
        out_shardings=ir.Attribute.parse("#sdy.sharding_per_value<[]>"),
        manual_axes=ir.Attribute.parse('#sdy<manual_axes{"ferry"}>'),
    )
    inner = on_each_device.regions[0].blocks.append(*(each.type for each in scalars))
    with ir.InsertionPoint(inner):
        create_call(module.device_count, "ferry_stop_point", inner.arguments)
        create("sdy.return", [], [])


def _move_into_function(module: Survey, signature: Any, pred: Any) -> Any:
    """Leave `main` with no body, and return the name of the function that has it."""
    ir, main = private.ir, module.main
    inputs, results = [*signature.inputs, pred], [*signature.results, pred]
    # With the shardings, a result is moved to its devices ahead of the last stop point.
    shardings = module.shardings_of_main("res_attrs", len(results))
    kept = [{} if each is None else {"sdy.sharding": each} for each in shardings]
    function, name = _declare(
        module,
        "func.func",
        "ferry_program",
        regions=1,
        function_type=ir.TypeAttr.get(ir.FunctionType.get(inputs, results)),
        sym_visibility=ir.StringAttr.get("private"),
        res_attrs=ir.ArrayAttr.get(list(map(ir.DictAttr.get, kept))),
    )
    survey.body_of(main).append_to(function.regions[0])
    has_begun = survey.body_of(function).add_argument(pred, main.location)
    end = survey.operations_of(survey.body_of(function))[-1]
    with ir.InsertionPoint(end):
        # XLA may ask this at any time, and without `first` a false answer stops later writes.
        has_run = create_call(module.device_count, "ferry_is_running", [has_begun], pred, first=1)
        create("func.return", [], [*end.operands, has_run.result])
    end.erase()
    return name


def _declare(module: Survey, kind: str, name: str, **options: Any) -> tuple[Any, Any]:
    """Add a symbol to the module. Returns it and a reference to it, whose name is unique."""
    with private.ir.InsertionPoint(module.main):
        operation = create(kind, [], [], sym_name=private.ir.StringAttr.get(name), **options)
    module.symbols.insert(operation)
    return operation, private.ir.FlatSymbolRefAttr.get(operation.attributes["sym_name"].value)
