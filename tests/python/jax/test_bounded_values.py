"""Bounded values cross at their live sizes, under one compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ferry
import ferry.jax as fj

GRID = np.arange(12, dtype=np.int32).reshape(4, 3)


def test_one_compilation_writes_every_length(outfeed, drain):
    rows = np.arange(200).reshape(100, 2)
    program = jax.jit(lambda n: outfeed.write(fj.Bounded(rows, n))).lower(0).compile()
    for length in range(101):
        program(length)
    assert drain(outfeed) == [rows[:length].tolist() for length in range(101)]


def test_one_compilation_reads_every_length_padded_with_zeros():
    infeed = fj.Infeed(ferry.Shape("s32[<=4,3]"))
    program = jax.jit(infeed.read).lower().compile()
    for length in (4, 0, 3, 1):
        infeed.put(GRID[:length] + 1)
        value = program()
        assert (value.sizes.dtype, value.sizes.tolist()) == (np.int32, [length, 3])
        np.testing.assert_array_equal(
            value.data, np.pad(GRID[:length] + 1, [(0, 4 - length), (0, 0)])
        )


def test_inner_axes_among_other_leaves(outfeed, drain):
    infeed = fj.Infeed({"a": fj.Bounded(GRID, 0), "b": GRID[0], "c": ferry.Shape("s4[2,<=5]")})
    infeed.put({"a": fj.Bounded(GRID, (3, 2)), "b": [7, 8, 9], "c": [[1, 2, 3], [4, 5, -6]]})
    jax.jit(lambda: outfeed.write(infeed.read()))()
    assert drain(outfeed) == [
        {"a": GRID[:3, :2].tolist(), "b": [7, 8, 9], "c": [[1, 2, 3], [4, 5, -6]]}
    ]


def test_a_drained_feed_gives_no_live_elements():
    infeed = fj.Infeed(ferry.Shape("s32[<=4,3]"))
    infeed.close()
    value, ok = infeed.try_read()
    assert (bool(ok), value.sizes.tolist(), value.data.any()) == (False, [0, 3], False)


def test_it_is_a_loop_carry(outfeed, drain):
    def grow(value, _):
        outfeed.write(value)
        return fj.Bounded(value.data, value.sizes + 1), None

    lax.scan(grow, fj.Bounded(GRID, [1, 1]), length=2)
    assert drain(outfeed) == [[[0]], [[0, 1], [3, 4]]]


@pytest.mark.parametrize(
    "sizes", [2, np.uint8(2), np.int64(2), (2, 3), [np.int16(2), 3], np.array([2, 3])], ids=repr
)
def test_sizes_read_back_as_a_vector(sizes):
    for build in (fj.Bounded, jax.jit(fj.Bounded)):
        vector = build(GRID, sizes).sizes
        assert (vector.dtype, vector.tolist()) == (np.int32, [2, 3])


@pytest.mark.parametrize("size", [5, -1, 2**32 + 1, -(2**32) + 1])
def test_a_size_outside_its_bound_fails_only_its_own_get(outfeed, size):
    with jax.enable_x64():
        write = jax.jit(lambda n: outfeed.write(fj.Bounded(GRID, n)))
        for length in (1, size, 2):
            write(length)
    assert outfeed.get(20).value.tolist() == GRID[:1].tolist()
    with pytest.raises(ferry.Error, match="bound" if size > 0 else "negative"):
        outfeed.get(20)
    assert outfeed.get(20).value.tolist() == GRID[:2].tolist()


def test_put_refuses_a_size_outside_its_bound():
    infeed = fj.Infeed(ferry.Shape("s32[<=3,3]"))
    for value in (GRID, fj.Bounded(GRID[:2], 3), fj.Bounded(GRID[:2], -1), GRID[:2, :2]):
        with pytest.raises(ferry.InvalidArgument):
            infeed.put(value)
    assert infeed.stats().written == 0


@pytest.mark.parametrize(
    ("data", "sizes", "complaint"),
    [
        (GRID, 1.5, "must be integers"),
        (GRID, True, "must be integers"),
        (GRID, (1, 2, 3), "one for each axis"),
        (GRID, [1], "one for each axis"),
        (GRID, np.ones((2, 2), int), "one for each axis"),
        (1.0, 1, "at least one axis"),
    ],
)
def test_bad_sizes(data, sizes, complaint):
    with pytest.raises(ferry.InvalidArgument, match=complaint):
        fj.Bounded(data, sizes)


def test_a_stacked_one_is_refused(outfeed):
    stacked = lax.map(lambda n: fj.Bounded(GRID, n), jnp.arange(2))
    with pytest.raises(ferry.InvalidArgument, match="stacking"):
        outfeed.write(stacked)


def test_a_shapes_text_will_do_for_a_spec():
    with fj.Infeed({"rows": "s32[<=3]", "pair": "(f32[], pred[])"}, timeout=20) as infeed:
        infeed.put({"rows": [7, 8], "pair": (0.5, True)})
        value = infeed.read()
    assert value["pair"] == (0.5, True)
    flipped = fj.pure_callback(np.flip, "s32[<=4]", value["rows"])
    assert (flipped.data.tolist(), flipped.sizes.tolist()) == ([8, 7, 0, 0], [2])
    with pytest.raises(ferry.InvalidArgument, match="64-bit"):
        fj.pure_callback(np.flip, "s64[<=4]", value["rows"])
    with pytest.raises(ferry.InvalidArgument, match=r"spec\['rows'\]"):
        fj.Infeed({"rows": "float32"})
