"""Any array-like will do, wherever Python hands ferry a value."""

import array
import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest

import ferry
from support import dlpack, feeds
from support.values import COMPLEX, DTYPES, FLOATS, INTEGERS, assert_same, bounds


@pytest.fixture(params=["put", "infeed"])
def send(request, device):
    """Takes a value to the device as an array shape, and gives what arrived."""

    def send(value, shape, lend=False):
        if request.param == "put":
            return device.put(value, shape, lend).get()
        feed = feeds.Infeed(shape, device, capacity=1)
        feed.put(value, lend=lend)
        return feed.read()[0]

    return send


def unaligned(value):
    result = np.zeros(value.nbytes + 1, np.uint8)[1:].view(value.dtype).reshape(value.shape)
    result[...] = value
    return result


def field_of_records(value):
    records = np.zeros(value.shape, [("tag", "u1"), ("value", value.dtype)])
    records["value"] = value
    return records["value"]


class OffersArray:
    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return self.value


class OffersInterface:
    def __init__(self, value):
        self.value = value
        self.__array_interface__ = value.__array_interface__


class OffersDlpack:
    def __init__(self, value):
        self.__dlpack__ = value.__dlpack__
        self.__dlpack_device__ = value.__dlpack_device__


class Subclass(np.ndarray):
    pass


FORMS = {
    "transposed": lambda x: x.T.copy().T,
    "sliced": lambda x: x.repeat(2, 0).repeat(3, 1)[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "record field": field_of_records,
    "big-endian": lambda x: x.astype(">i4"),
    "big-endian and transposed": lambda x: x.T.astype(">i4", order="C").T,
    "subclass": lambda x: x.view(Subclass),
    "list of rows": list,
    "memoryview": memoryview,
    "__array__": OffersArray,
    "__array_interface__": OffersInterface,
    "__dlpack__": lambda x: OffersDlpack(x.T.copy().T),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array(send, form):
    for (rows, columns), lend in [((3, 5), False), ((300, 301), False), ((300, 301), True)]:
        value = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
        assert_same(send(FORMS[form](value), f"s32[{rows},{columns}]", lend), value)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_keeps_its_type_where_no_shape_is_given(device, form):
    value = np.arange(15, dtype=np.int32).reshape(3, 5)
    assert_same(device.put(FORMS[form](value)).get(), value)


def test_broadcast_and_overlapping_arrays(send):
    row = np.arange(6, dtype=np.int16)
    windows = np.lib.stride_tricks.sliding_window_view(row, 3)
    for value in [np.broadcast_to(row[:3], (4, 3)), np.broadcast_to(row[1], (4, 3)), windows]:
        assert_same(send(value, "s16[4,3]"), value)


@pytest.mark.parametrize("lend", [False, True])
def test_a_read_only_mapping(send, tmp_path, lend):
    value = np.arange(1 << 20, dtype=np.int32)
    (tmp_path / "file").write_bytes(b"x" + value.tobytes())
    mapped = np.memmap(tmp_path / "file", np.int32, "r", offset=1)
    assert_same(send(mapped, f"s32[{value.size}]", lend), value)


@pytest.mark.parametrize(
    ("value", "shape", "expected"),
    [
        (7, "u8[]", 7),
        (True, "pred[]", True),
        (0.5, "bf16[]", 0.5),
        (1 + 2j, "c64[]", 1 + 2j),
        (np.float32(3), "f32[]", 3),
        (np.array(3, ">u2"), "u16[]", 3),
        (np.array([1 + 2j], ">c8"), "c64[1]", [1 + 2j]),
        (ml_dtypes.bfloat16(3), "f32[]", 3),
        (ml_dtypes.int4(-3), "s32[]", -3),
        ([], "s32[0]", []),
        ([[], []], "pred[2,0]", [[], []]),
        (np.zeros((0, 3), np.int64), "s8[0,3]", []),
        ([[1, 2], (3, 4)], "f16[2,2]", [[1, 2], [3, 4]]),
        (range(3), "s4[3]", [0, 1, 2]),
        (array.array("q", [1, 2]), "s64[2]", [1, 2]),
        (bytearray(b"ab"), "s32[2]", [97, 98]),
        (b"ab", "u8[2]", [97, 98]),
        (b"", "u8[0]", []),
        ([0, 2**64 - 1], "u64[2]", [0, 2**64 - 1]),
        ([np.uint64(2**63 - 1), np.int64(-1)], "s64[2]", [2**63 - 1, -1]),
        (2**70, "f32[]", 2.0**70),
        ([2**70, 1j], "c128[2]", [2.0**70, 1j]),
        (np.array([1, np.True_], object), "s4[2]", [1, 1]),
        (np.array([0.5], np.longdouble), "bf16[1]", [0.5]),
        (np.array([1j], np.clongdouble), "c64[1]", [1j]),
    ],
)
def test_scalars_sequences_and_empty_values(send, value, shape, expected):
    result = send(value, shape)
    assert result.dtype == ferry.Shape(shape).dtype
    assert result.tolist() == expected


def test_a_tensor_of_a_type_that_numpy_cannot_import(send):
    value = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3)
    tensor = dlpack.Producer(value.ctypes.data, (3, 2), (1, 3), code=dlpack.BFLOAT, bits=16)
    assert_same(send(tensor, "bf16[3,2]"), value.T)
    assert len(tensor.deletions) == 1


def test_integers_convert_exactly_when_every_value_fits(device):
    for source, target in itertools.product(INTEGERS, repeat=2):
        (least, greatest), (low, high) = bounds(source), bounds(target)
        fitting = [max(least, low), min(greatest, high)]
        result = device.put(np.array(fitting, DTYPES[source]), f"{target}[2]").get()
        assert (result.dtype, result.tolist()) == (DTYPES[target], fitting)
        for outside in [number for number in (low - 1, high + 1) if least <= number <= greatest]:
            message = f"expected {DTYPES[target]}, got {DTYPES[source]} with the value {outside},"
            with pytest.raises(ferry.InvalidArgument, match=message):
                device.put(np.array([0, outside], DTYPES[source]), f"{target}[2]")


def test_any_number_converts_to_its_own_kind_or_a_higher_one(device):
    pairs = [
        *itertools.product(INTEGERS + FLOATS, FLOATS + COMPLEX),
        *itertools.product(COMPLEX, COMPLEX),
    ]
    for source, target in pairs:
        if source == "s1" and target in ("f8e5m3fnu", "f8e8m0fnu"):
            continue  # These have no sign, and so cannot hold its -1.
        number = -1 if source == "s1" else 1
        result = device.put(np.array([number], DTYPES[source]), f"{target}[1]").get()
        assert (result.dtype, result.tolist()) == (DTYPES[target], [number]), (source, target)


def test_a_step_down_is_refused_with_both_types_named(device):
    pairs = [*itertools.product(FLOATS + COMPLEX, INTEGERS), *itertools.product(COMPLEX, FLOATS)]
    for source, target in pairs:
        message = f"expected {DTYPES[target]}, got {DTYPES[source]},"
        with pytest.raises(ferry.InvalidArgument, match=message):
            device.put(np.ones(1, DTYPES[source]), f"{target}[1]")


def test_a_narrower_float_rounds_as_numpy_does(send):
    value = np.array([1 / 3, -1e-50, np.inf, np.nan])
    assert_same(send(value, "f32[4]"), value.astype(np.float32))
    with warnings.catch_warnings(action="ignore"):
        assert send(1e300, "f16[]") == np.inf


@pytest.mark.parametrize(
    ("value", "shape", "message"),
    [
        (256, "u8[]", "the value 256, which does not fit"),
        (2, "pred[]", "the value 2, which does not fit"),
        (2**64, "u64[]", "expected uint64, got an integer that does not fit"),
        ([-1, 2**63], "s64[2]", "does not fit"),
        ([-1, 2**63], "u64[2]", "does not fit"),
        (10**400, "f64[]", "too large"),
        (1.0, "s32[]", "expected int32, got float64"),
        ([1, 2.0], "s32[2]", "expected int32, got float64"),
        ([2**70, 0.5], "s64[2]", "fractional"),
        ([2**70, 1j], "f64[2]", "imaginary"),
        ("1", "s32[]", "not a type of number"),
        (b"abcd", "s32[1]", r"shape \(4,\)"),
        (np.array([b"a"]), "u8[1]", "not a type of number"),
        (np.zeros(1, "V4"), "f32[1]", "not a type of number"),
        (np.zeros(1, [("x", "f4")]), "f32[1]", "not a type of number"),
        (np.zeros(1, "M8[s]"), "s64[1]", "not a type of number"),
        (np.zeros(1, "m8[s]"), "s64[1]", "not a type of number"),
        (None, "f32[]", "not a type of number"),
        ([1.0, None], "f32[2]", "not a type of number"),
        (np.array(["1.5"], object), "f32[1]", "not a type of number"),
        (np.array([np.str_("1.5")], object), "f32[1]", "not a type of number"),
        (np.array([np.datetime64(1, "s")], object), "f64[1]", "not a type of number"),
        ([[1], [2, 3]], "f32[2,2]", "inhomogeneous"),
    ],
)
def test_what_does_not_convert_is_refused(send, value, shape, message):
    with pytest.raises(ferry.InvalidArgument, match=message):
        send(value, shape)


def test_the_failure_of_an_array_like_is_the_cause(send):
    class Failing:
        def __init__(self, error):
            self.error = error

        def __array__(self, dtype=None, copy=None):
            raise self.error

    with pytest.raises(ferry.InvalidArgument, match="needs a gradient") as caught:
        send(Failing(RuntimeError("it needs a gradient")), "f32[]")
    assert isinstance(caught.value.__cause__, RuntimeError)
    with pytest.raises(KeyboardInterrupt):
        send(Failing(KeyboardInterrupt()), "f32[]")
