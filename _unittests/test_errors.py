import sys
import traceback

import numpy as np
import pytest

import graph_builder as gb

MISTAKES = [
    lambda g, x: x @ np.ones((5, 2)),
    lambda g, x: np.sum(x, axis=4),
    lambda g, x: np.add(x, np.ones(5)),
    lambda g, x: x[0, 0, 0],
    lambda g, x: x.reshape(-1, -1),
    lambda g, x: bool(x),
    lambda g, x: range(x.shape[0]),
    lambda g, x: gb.op.Softmaxx(x),
    lambda g, x: gb.op.Softmax(x, axis=7),
    lambda g, x: g.op.Softmax("x", axis=7),
    lambda g, x: g.make_node("Softmax", ["x"], axis=7),
    lambda g, x: g.make_initializer(np.ones(2), "x"),
    lambda g, x: g.input("x", np.int8),
    lambda g, x: g.run({"x": np.ones(7)}, x),
    lambda g, x: gb.optimize(g, opset=1),
    lambda g, x: gb.cond(x.sum() > 0, lambda: gb.fori_loop(0, 2, lambda i, c: c @ c.T[:1], x), lambda: x),
]


def files_in_traceback(mistake):
    g = gb.GraphBuilder()
    with pytest.raises(gb.GraphBuilderError) as caught:
        mistake(g, g.input("x", np.float32, ("n", 3)))
    return [frame.filename for frame in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_traceback_holds_only_the_users_lines(mistake):
    files = files_in_traceback(mistake)
    assert set(files if sys.version_info >= (3, 11) else files[:2]) == {__file__}
    assert len(files) <= 6


def test_the_lines_of_the_users_callbacks_stay():
    assert files_in_traceback(MISTAKES[-1]).count(__file__) == 4


def test_the_whole_traceback_can_be_had(monkeypatch):
    monkeypatch.setenv("GRAPH_BUILDER_TRACEBACK", "full")
    assert len(set(files_in_traceback(MISTAKES[0]))) > 3


def test_a_str_that_names_nothing_says_how_to_write_a_literal():
    g = gb.GraphBuilder()
    s = g.input("s", str, ("n",))
    for mistake in (lambda: gb.op.StringConcat(s, "!"), lambda: gb.cond(s[0] == "a", lambda: "!", lambda: s[0])):
        with pytest.raises(gb.GraphError, match=r"string literal, write np.array\('!'\)"):
            mistake()
    y = gb.op.StringConcat(s, np.array("!"))
    assert g.run({"s": np.array([b"ab", "é".encode()])}, y)[y.name].tolist() == ["ab!", "é!"]
