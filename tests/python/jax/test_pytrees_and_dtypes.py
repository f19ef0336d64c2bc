"""Any pytree and dtype crosses unchanged, and a wrong one is refused where it is given."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ferry
import ferry.jax as fj
from support.jax_types import NAMED, is_in_programs, is_on_devices

Pair = collections.namedtuple("Pair", "left right")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Sample:
    data: object
    note: object = dataclasses.field(metadata={"static": True})


def echo(value):
    """Sends a value through an infeed and an outfeed, and gives what each end saw."""
    with fj.Infeed(value) as infeed, fj.Outfeed() as outfeed:

        @jax.jit
        def program():
            seen = infeed.read()
            outfeed.write(seen)
            return seen

        infeed.put(value)
        seen = program()
    return seen, outfeed.get().value


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (got.dtype, got.shape, got.tolist()) == (wanted.dtype, wanted.shape, wanted.tolist())


ONE, ROW, NOTHING = np.float32(1), np.arange(3, dtype=np.int32), np.zeros((0, 2), np.float32)


@pytest.mark.parametrize(
    "value",
    [
        ROW,
        (ROW,),
        [ONE, ROW],
        ((ONE, NOTHING), (), [None, (ROW,)]),
        {"b": ONE, "a": {3: ROW}},
        collections.OrderedDict(z=ONE, a=ROW),
        Pair(ONE, Sample(ROW, "text")),
        Sample(ROW, object()),
        None,
    ],
    ids=lambda value: type(value).__name__,
)
def test_pytrees(value):
    for seen in echo(value):
        assert_identical(seen, value)


def test_structures_that_differ_only_in_static_data(outfeed):
    notes = [object(), object(), "a", "b"]
    for note in notes:
        outfeed.write(Sample(1, note))
    assert [outfeed.get().value.note for _ in notes] == notes


def test_every_dtype_that_a_program_can_have_at_an_odd_length():
    """This fails when JAX gains a type that ferry lacks."""
    names = sorted(name for name, dtype in NAMED.items() if is_in_programs(dtype))
    assert {"bfloat16", "float8_e4m3fn", "int4", "complex128"} <= set(names)
    value = [np.array([1, 2, 3, -1, 0, -2, 7]).astype(NAMED[name]) for name in names]
    value = [np.where(array == array, array, array[0]) for array in value]  # No NaNs.
    with jax.enable_x64():
        for seen in echo(value):
            assert_identical(seen, value)


def test_every_dtype_that_xla_can_hold_has_a_shape():
    held = [dtype for dtype in NAMED.values() if is_on_devices(dtype)]
    assert len(held) > 20
    assert [ferry.Shape.array(dtype, (7,)).dtype for dtype in held] == held


@pytest.mark.parametrize(
    "name",
    ["bcomplex32", "complex32", "uint1", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"],
)
def test_a_dtype_that_xla_cannot_pass_is_refused(name):
    if name not in NAMED or is_in_programs(NAMED[name]):
        pytest.skip("this ml_dtypes lacks it, or this XLA can pass it")
    when = " before JAX .*" if name.startswith("float") else ""
    with pytest.raises(
        ferry.InvalidArgument, match=f"{name}, which XLA cannot.*call{when}: .*astype"
    ):
        fj.Infeed(jax.ShapeDtypeStruct((7,), NAMED[name]))


def test_odd_int4_lengths_as_the_program_computes_with_them(outfeed, drain):
    values = [-8, -3, -1, 0, 1, 5, 7]
    infeed = fj.Infeed(jax.ShapeDtypeStruct((7,), jnp.int4))
    infeed.put(values)

    @jax.jit
    def program(wide):
        outfeed.write(wide.astype(jnp.int4))
        return infeed.read().astype(jnp.int32)

    assert program(jnp.array(values)).tolist() == values
    assert drain(outfeed) == [values]


def test_a_transposed_value_arrives_in_its_logical_order(outfeed, drain):
    jax.jit(lambda x: outfeed.write(x.T))(np.arange(6).reshape(2, 3))
    assert drain(outfeed) == [[[0, 3], [1, 4], [2, 5]]]


def test_a_spec_takes_the_types_that_jax_computes_in():
    infeed = fj.Infeed({"x": np.zeros(2), "pair": ferry.Shape("(s64[], f32[2,2]{0,1})")})
    infeed.put({"x": [1, 2], "pair": (3, [[4, 5], [6, 7]])})
    expected = {"x": np.float32([1, 2]), "pair": (np.int32(3), np.float32([[4, 5], [6, 7]]))}
    assert_identical(infeed.read(), expected)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"x": np.zeros(4, np.int32)}, r"value\['x'\]"),
        ({"x": np.zeros(3, np.float32)}, r"value\['x'\]"),
        ({"y": ROW}, "'y'"),
        (ROW, "dict"),
    ],
)
def test_put_checks_the_value(value, complaint):
    infeed = fj.Infeed({"x": ROW}, name="checked")
    with infeed, pytest.raises(ferry.InvalidArgument, match=f"(?s)'checked'.*{complaint}"):
        infeed.put(value)
    assert infeed.stats().written == 0


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"x": 3}, r"spec\['x'\] is 3, which has no shape"),
        (np.float32, "no shape and dtype"),
        (ferry.Shape("(f32[], token[])"), "token"),
        (jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), int), r"int32\[n\].*symbolic"),
    ],
)
def test_bad_specs(spec, complaint):
    with pytest.raises(ferry.InvalidArgument, match=complaint):
        fj.Infeed(spec)


def test_bad_writes(outfeed):
    with pytest.raises(ferry.InvalidArgument, match=r"value\['name'\] is not an array"):
        outfeed.write({"name": "text"})
    with pytest.raises(ferry.InvalidArgument, match=r"value\[1\] is Ref.*ref\[...\]"):
        outfeed.write((0, jax.new_ref(np.float32(1))))
    assert outfeed.stats().written == 0
