"""Writes that move out of a loop."""

import numpy as np
import pytest
from oracle import runtime

import graph_builder as gb

X = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)


def scatters_in_loop(write, dtype=np.float32, trips=None):
    """Whether the optimized loop still scatters. Its results must be those of the plain one."""
    g = gb.GraphBuilder(21)
    x, count = g.input("x", dtype, ("n", "m")), g.input("count", np.int64, ())
    out, total = gb.fori_loop(0, trips or count, lambda i, s: (write(s[0], i, x[i]), s[1] + i), (x[::-1], np.int64(0)))
    g.output(out, "out")
    g.output(total, "total")
    plain, optimized = g.to_onnx(optimize=False), gb.optimize(g.to_onnx())
    rows = (X * 9).astype(dtype) if dtype != np.str_ else X.astype(str).astype(object)
    for length, steps in [(9, 9), (9, 4), (9, 0), (0, 0)][: 1 if trips else None]:
        feeds = {"x": rows[:length], "count": np.array(steps)}
        for found, expected in zip(*(runtime(each).run(None, feeds) for each in (optimized, plain)), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
    bodies = [node.attrs["body"] for node in gb.GraphBuilder(optimized).graph if node.op_type == "Loop"]
    return any(node.op_type.startswith("Scatter") for body in bodies for node in body)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.bool_])
def test_rows_are_written_after_the_loop(dtype):
    assert not scatters_in_loop(lambda out, i, row: out.at[i // 2].set(row).at[-i].set(row[::-1]), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.bool_])
def test_a_row_that_was_just_written_is_carried(dtype):
    assert not scatters_in_loop(lambda out, i, row: out.at[i].set(np.where(row > out[i], out[i - 1], row)), dtype)


@pytest.mark.parametrize(
    "write",
    [
        lambda out, i, row: out.at[i].set(row + out[i - 2]),  # the second step reads from the end
        lambda out, i, row: out.at[i - 1].set(row + out[i]),
        lambda out, i, row: out.at[i].set(row + out[i - 1]).at[0].set(row),
        lambda out, i, row: out.at[i].set(row + out[i // 2]),
        lambda out, i, row: out.at[i].set(row) * 2,
        lambda out, i, row: gb.op.ScatterND(out, (i // 2).reshape(1, 1), row[None], reduction="add"),
    ],
)
def test_an_array_that_is_read_or_added_to_stays(write):
    assert scatters_in_loop(write)


def test_strings_stay():
    assert scatters_in_loop(lambda out, i, row: out.at[i].set(row), np.str_)


def test_a_short_loop_stays():
    assert scatters_in_loop(lambda out, i, row: out.at[i].set(row), trips=3)
