import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import ferry
from ferry import Shape
from support import golden
from support.values import DTYPES


def in_preorder(shape):
    yield shape
    for child in shape.children:
        yield from in_preorder(child)


def test_text_and_sizes_are_those_of_xla():
    refused = []
    for text, canonical, sizes in golden.rows("shapes.tsv"):
        try:
            shape = Shape(text)
        except ferry.Error:
            refused.append(text)
            continue
        assert str(shape) == canonical
        assert ",".join(str(node.device_nbytes) for node in in_preorder(shape)) == sizes
    assert refused == []


def test_what_xla_rejects_is_rejected():
    for row in golden.rows("shapes_rejected.tsv"):
        with pytest.raises(ferry.Error):
            Shape("\t".join(row))


def test_the_parts_of_a_tree():
    shape = Shape("(f32[<=100,3]{0,1}, (s4[7]{0:E(4)}, token[]), ())")
    array, inner, empty = shape.children
    assert shape.leaves == (array, *inner.children)
    assert (shape.dtype, shape.dims, shape.dynamic_axes, shape.minor_to_major) == (None, (), (), ())
    assert (array.children, array.leaves) == ((), (array,))
    assert (array.dtype, array.dims) == (np.float32, (100, 3))
    assert (array.dynamic_axes, array.minor_to_major) == ((0,), (0, 1))
    assert [leaf.dtype for leaf in inner.leaves] == [ml_dtypes.int4, None]
    assert (empty.children, empty.leaves) == ((), ())
    assert [node.device_nbytes for node in in_preorder(shape)] == [24, 1208, 16, 4, 0, 0]


def test_every_type_has_its_dtype():
    for name, dtype in DTYPES.items():
        assert Shape(f"{name}[2]").dtype == dtype
        assert Shape.array(dtype, [2]) == Shape(f"{name}[2]")


def test_building_from_parts():
    array = Shape.array("float32", np.array([100, 3]), dynamic_axes=[0])
    assert array == Shape("f32[<=100,3]")
    assert Shape.tuple([array, "u8[]"]) == Shape("(f32[<=100,3], u8[])")
    assert Shape.array(np.longlong, ()) == Shape("s64[]")
    assert Shape.array(">i2", ()) == Shape("s16[]")


def test_a_shape_is_a_value():
    shape = Shape("( f32[2,3] )")
    assert shape == Shape("(f32[2,3]{1,0})") == Shape(shape)
    assert shape != Shape("(f32[2,3]{0,1})")
    assert shape != str(shape)
    assert {shape: 1}[Shape(str(shape))] == 1
    assert eval(repr(shape)) == pickle.loads(pickle.dumps(shape)) == copy.deepcopy(shape) == shape
    with pytest.raises(AttributeError):
        shape.dims = ()


def test_a_child_outlives_its_tuple():
    child = Shape("(u8[1], (f64[4]))").children[1].children[0]
    assert str(child) == "f64[4]{0}"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shape((2, 3)), "neither a ferry.Shape nor its text"),
        (lambda: Shape(b"f32[]"), "neither a ferry.Shape nor its text"),
        (lambda: Shape("f32[]\0"), "5"),
        (lambda: Shape("f32[\ud800]"), "the shape's text"),
        (lambda: Shape("f32[8,128]{1,0:T(8,128)}"), "[Tt]il"),
        (lambda: Shape("f32[?]"), "[Uu]nbounded"),
        (lambda: Shape(f"u8[{','.join('1' * 65)}]"), "64"),
        (lambda: Shape("(" * 10_000 + ")" * 10_000), "256"),
        (lambda: Shape(f"u8[<={2**31}]"), r"2\^31|2147483647"),
        (lambda: Shape(f"f32[{2**40},{2**40}]"), r"2\^63|9223372036854775807"),
        (lambda: Shape.array("U3", [1]), "<U3 is not one of XLA's"),
        (lambda: Shape.array("nonsense", [1]), "nonsense"),
        (lambda: Shape.array("int8", 3), "dims"),
        (lambda: Shape.array("int8", [-1]), "dims: an entry is -1"),
        (lambda: Shape.array("int8", [1.5]), "dims: an entry"),
        (lambda: Shape.array("int8", [1] * 65), "limit on rank is 64"),
        (lambda: Shape.array("int8", [1], dynamic_axes=[1]), "the rank is 1"),
        (lambda: Shape.tuple(3), "Shape.tuple"),
        (lambda: Shape.tuple([3]), "neither a ferry.Shape"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ferry.Error, match=message):
        make()
