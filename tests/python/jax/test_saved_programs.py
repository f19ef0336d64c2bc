"""Programs name their feeds, so they can be cached, exported and lowered for other platforms."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.sharding import PartitionSpec as P

import ferry
import ferry.jax as fj


def export(function, *args, **options):
    checks = fj.export_checks()
    return jax.export.export(jax.jit(function), disabled_checks=checks, **options)(*args)


def round_trip(exported):
    return jax.export.deserialize(exported.serialize())


CACHED = """
    hits = []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
    for name in ("named", None):
        with fj.Infeed(np.int32(0), name=name) as infeed, fj.Outfeed() as outfeed:
            infeed.put(int(sys.argv[1]))
            jax.jit(lambda: outfeed.write({"next": infeed.read() + 1}))()
        print(outfeed.get().value["next"])
    print(sum(hits))
"""


def test_a_second_process_hits_the_compilation_cache(run_python, tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert run_python(CACHED, 1, **cache).split() == ["2", "2", "0"]
    assert run_python(CACHED, 5, **cache).split() == ["6", "6", "2"]


IMPORTED = """
    import pathlib, urllib.parse
    exported = jax.export.deserialize(bytearray(pathlib.Path(sys.argv[1]).read_bytes()))
    program = jax.jit(exported.call)
    try:
        program(1.0).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        assert "NOT_FOUND" in str(error) and "rows" in str(error), error
    else:
        sys.exit("an unknown name was accepted")

    with fj.Infeed(ferry.Shape("f32[<=4]"), name="rows") as rows, fj.Outfeed(name="log") as log:
        rows.put([1, 2, 3])
        print(program(2.0))
    print(jax.tree.map(np.ndarray.tolist, log.get().value))
"""


def test_an_exported_program_runs_in_a_new_process(run_python, tmp_path):
    from urllib.parse import DefragResult  # A named tuple that both processes have.

    with fj.Infeed(ferry.Shape("f32[<=4]"), name="rows") as rows, fj.Outfeed(name="log") as log:

        def program(scale):
            row = rows.read()
            log.write(
                {"pair": DefragResult(fj.Bounded(row.data * scale, row.sizes), [None, scale])}
            )
            return row.data.sum()

        (tmp_path / "program").write_bytes(export(program, 1.0).serialize())
    assert run_python(IMPORTED, tmp_path / "program").splitlines() == [
        "6.0",
        "{'pair': DefragResult(url=[2.0, 4.0, 6.0], fragment=[None, 2.0])}",
    ]


@pytest.mark.parametrize("args", [(), (1.0,)], ids=["none", "unused"])
def test_an_exported_program_needs_no_arguments(args):
    with fj.Infeed(np.int32(0), name="in") as infeed:
        program = round_trip(export(lambda *_: infeed.read() + 1, *args))
        infeed.feed([1, 2])
        assert [program.call(*args), program.call(*args)] == [2, 3]


def test_an_exported_program_runs_on_several_devices(mesh):
    with fj.Outfeed(name="shards") as shards, fj.Outfeed(name="whole") as whole:

        def program(rows):
            jax.shard_map(shards.write, mesh=mesh, in_specs=P("x"), out_specs=None)(rows)
            whole.write(rows)
            return rows

        rows = jax.device_put(np.arange(4), jax.NamedSharding(mesh, P("x")))
        round_trip(export(program, rows)).call(rows)
    assert sorted((m.device, m.value.item()) for m in shards) == [(n, n) for n in range(4)]
    assert [message.value.tolist() for message in whole] == [[0, 1, 2, 3]]


def test_an_exported_program_cannot_be_differentiated():
    with fj.Infeed(np.float32(0), name="in", timeout=0) as infeed:
        exported = export(lambda x: x * infeed.read(), 1.0)
        with pytest.raises(ferry.InvalidArgument, match="would repeat.*value_and_grad"):
            jax.jit(jax.grad(exported.call))(1.0)
    assert jax.grad(export(lambda x: x * x, 1.0).call)(3.0) == 6


def test_lowering_an_exported_program_reserves_room():
    value = np.zeros(1 << 20, np.float32)
    with fj.Outfeed(name="large") as outfeed:
        exported = export(outfeed.write, value)
        assert outfeed.stats().pinned_room_bytes == 0
        jax.jit(exported.call).lower(value)
        assert outfeed.stats().pinned_room_bytes >= value.nbytes


def test_the_effect_keeps_the_name_that_exported_programs_store():
    with fj.Outfeed(name="log") as outfeed:
        assert b"<class 'ferry.jax._effects.OrderedEffect'>" in export(outfeed.write, 1).serialize()


def test_unnamed_feeds_cannot_leave_the_process(numbers, outfeed):
    with pytest.raises(ferry.InvalidArgument, match="unnamed infeed: name it"):
        export(numbers.read)
    with pytest.raises(ferry.InvalidArgument, match="unnamed outfeed: name it"):
        serialize_executable.serialize(jax.jit(outfeed.write).lower(1).compile())


def test_what_another_process_could_not_run_is_refused():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Local:
        data: object

    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with fj.Outfeed(name="log") as outfeed:
        with pytest.raises(ferry.InvalidArgument, match="Local.*could not rebuild"):
            export(lambda x: outfeed.write(Local(x)), 1)
        with pytest.raises(ferry.InvalidArgument, match="symbolic shape.*Bounded"):
            export(outfeed.write, symbolic)


@pytest.mark.parametrize("platforms", [["cuda"], ["rocm"], ["cpu", "cuda", "rocm"]], ids="+".join)
def test_programs_lower_for_gpus(platforms):
    with fj.Infeed(np.float32(0), name="in") as infeed, fj.Outfeed(name="out") as outfeed:
        exported = export(
            lambda: outfeed.write((infeed.read(), infeed.try_read())), platforms=platforms
        )
    calls = re.findall(r"custom_call @(\w+)\(%.*has_side_effect = true", exported.mlir_module())
    targets = ["ferry_infeed_read", "ferry_infeed_try_read", "ferry_outfeed_write"]
    assert calls == [target for target in targets for _ in platforms]
