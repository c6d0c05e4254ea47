import numpy as np
import pytest
from oracle import assert_close, run

import graph_builder as gb


def start(width, dtype=np.float32):
    g, rng = gb.GraphBuilder(), np.random.default_rng(0)
    weight = rng.normal(0, width**-0.5, (width, width)).astype(np.float32)
    return g, g.input("x", dtype, ("n", width)), weight, rng.normal(size=(2, width)).astype(dtype)


@pytest.mark.parametrize("width", [2, 64, 512])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spell", [lambda x, w: x @ w, lambda x, w: x @ w.T, lambda x, w: gb.op.MatMul(x, w)])
def test_an_array_that_is_used_again_is_stored_once(width, dtype, spell):
    g, x, w, data = start(width, dtype)
    g.output(spell(spell(spell(x, w), w), w), "y")
    assert len(g.to_onnx(optimize=False).graph.initializer) == 1
    matrix = w.T if "T" in spell.__code__.co_names else w
    assert_close(run(g, x=data), [data @ matrix @ matrix @ matrix])


@pytest.mark.parametrize("change", [lambda w: w.__setitem__((3, 5), 9), lambda w: np.negative(w, out=w)])
def test_each_use_has_the_values_that_the_array_had_then(change):
    g, x, w, data = start(8)
    first, expected = x @ w, data @ w
    change(w)
    g.output(first @ w @ w, "y")
    assert len(g.graph.initializers) == 2
    assert_close(run(g, x=data), [expected @ w @ w])


def test_equal_arrays_stay_separate_weights():
    g, x, w, _ = start(8)
    for _ in range(20):
        x = x @ w.copy()  # each takes the memory of the one before
    assert len(g.graph.initializers) == 20


def test_a_weight_that_was_edited_or_undone_is_stored_anew():
    g, x, w, data = start(8)
    with pytest.raises(gb.ShapeError):
        x[:, :3] @ w
    first = x @ w
    g.initializers_dict[first.value.producer.inputs[1].name] = 2 * w
    g.output(first @ w, "y")
    assert_close(run(g, x=data), [data @ (2 * w) @ w])


def test_a_borrowed_array_that_has_changed_serves_once_its_old_uses_are_gone():
    g, x, w, data = start(512)
    g.output(x @ w, "y")
    w[7, 7] += 1
    g.output(x @ w, "y", replace=True)
    assert_close(run(g, x=data), [data @ w])
