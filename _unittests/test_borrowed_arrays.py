"""A large array that changes after its use never changes the model in silence."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import graph_builder as gb

SIDE = 768
VIEWS = {
    "whole": lambda base: base,
    "transposed": lambda base: base.T,
    "reversed": lambda base: base[::-1, ::-1],
    "strided": lambda base: base[:, ::2],
    "broadcast": lambda base: np.broadcast_to(base[5], base.shape),
    "bfloat16": lambda base: base.view(ml_dtypes.bfloat16),
}
USES = [
    lambda g, array: g.constant(array),
    lambda g, array: gb.op(g).Identity(array),
    lambda g, array: gb.op(g).Constant(value=array),
    lambda g, array: g.make_initializer(array),
    lambda g, array: g.make_node("Identity", [array]),
    lambda g, array: g.initializers_dict.update(w=array) or "w",
]
READS = [
    lambda g, folder: g.to_onnx(),
    lambda g, folder: g.save(folder / "m.onnx", external_data=True),
    lambda g, folder: g.run(),
    lambda g, folder: gb.optimize(g),
    lambda g, folder: gb.to_code(g),
    lambda g, folder: pickle.dumps(g),
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("turn", range(len(USES)))
def test_a_change_of_any_one_element_is_noticed(tmp_path, view, turn):
    rng = np.random.default_rng(turn)
    base = np.memmap(tmp_path / "w", np.float32, "w+", shape=(SIDE, SIDE)) if turn % 2 else np.zeros((SIDE, SIDE), "f")
    g = gb.GraphBuilder()
    g.output(USES[turn](g, VIEWS[view](base)), "y")
    place = 5 if view == "broadcast" else rng.integers(SIDE), 2 * rng.integers(SIDE // 2)
    base[place] = -0.0
    for read in READS:
        with pytest.raises(gb.GraphError, match=r"has changed.*array\.copy\(\)"):
            read(g, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {"w"}
    base[place] = 0
    assert g.to_onnx().graph.output[0].name == "y"


def test_a_large_array_is_not_copied_and_stays_writable():
    g, array = gb.GraphBuilder(), np.ones((2048, 1024), np.float32)
    x = g.input("x", np.float32, (1, 1024))
    x @ array[:2].T
    tracemalloc.start()
    try:
        x @ array.T
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 4
    finally:
        tracemalloc.stop()
    assert array.flags.writeable
