import math

import numpy as np
import pytest
from rewriting import model_of

import graph_builder as gb

X = "float[N, 4] x"


def deep(changed):
    steps = [f"m{i} = MatMul(v{i}, w4x4)  v{i + 1} = {'Softsign' if i == changed else 'Tanh'}(m{i})" for i in range(12)]
    return model_of(X, f"v0 = Neg(x)  {'  '.join(steps)}  y = Neg(v12)")


def test_the_value_where_an_operator_was_changed_is_named():
    report = gb.compare(deep(None), deep(7))
    assert report.first_difference == "v8"
    assert report.values["m7"].absolute == 0 < report.outputs["y"].relative
    assert "'v8', from Tanh against Softsign" in str(report)


def test_rounding_is_no_difference():
    report = gb.compare(model_of(X, "y = Identity(x)"), model_of(X, "t = Add(x, three)  y = Sub(t, three)"))
    assert report.first_difference is None
    assert 0 < report.outputs["y"].relative < 1e-6


def test_the_figures_are_over_all_feeds():
    feeds = [{"x": np.array([[3, -4, 0, 0]], np.float32)}, {"x": np.array([[0, 0, 12, 0]], np.float32)}]
    gap = gb.compare(model_of(X, "y = Identity(x)"), model_of(X, "y = Relu(x)"), feeds).outputs["y"]
    assert (gap.absolute, gap.relative) == (4, pytest.approx(4 / 13))


@pytest.mark.parametrize("body", ["y = Slice(x, at_0, at_1)", "y = Sqrt(x)"])
def test_another_shape_or_a_nan_is_infinitely_far(body):
    report = gb.compare(model_of(X, "y = Abs(x)"), model_of(X, body))
    assert report.outputs["y"].absolute == report.outputs["y"].relative == math.inf


def test_models_with_other_outputs_cannot_be_compared():
    with pytest.raises(gb.VerificationError, match="the outputs differ"):
        gb.compare(model_of(X, "y = Abs(x)"), model_of(X, "z = Abs(x)"))


def test_names_stay_text_in_a_notebook():
    g = gb.GraphBuilder()
    g.output(-g.input("x", np.float32, (2,)), "<b>")
    page = gb.compare(g, g)._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
