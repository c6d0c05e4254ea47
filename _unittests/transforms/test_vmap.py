"""gb.vmap's axes, structures, nesting and loops."""

import numpy as np
import pytest
from oracle import assert_close, run, snapshot
from transform_oracle import all_op_types, build, normal

import graph_builder as gb
from graph_builder import op


def test_axes_and_structures():
    def row(pair, shared, *, scale):
        return {"product": np.outer(pair["a"], pair["b"]) * scale, "same": shared * 2, "repeated": shared}

    def whole(a, b, shared, scale):
        mapped = gb.vmap(row, ({"a": 1, "b": -1}, None), {"product": 1, "same": None, "repeated": -1})
        return list(mapped({"a": a, "b": b}, shared, scale=scale).values())

    a, b, shared, scale = normal(2, 5), normal(3, 5), normal(4), normal(5)
    feeds = {"a": a, "b": b, "shared": shared, "scale": scale}
    expected = [np.einsum("ir,jr,r->irj", a, b, scale), shared * 2, np.repeat(shared[:, None], 5, 1)]
    assert_close(run(build(whole, feeds), **feeds), expected)


def test_it_nests():
    feeds = {"a": normal(4, 3), "b": normal(5, 3)}
    model = build(gb.vmap(gb.vmap(lambda p, q: np.linalg.norm(p - q), (None, 0)), (0, None)), feeds)
    assert_close(run(model, **feeds), [np.linalg.norm(feeds["a"][:, None] - feeds["b"], axis=-1)])
    assert "Loop" not in all_op_types(model)


@pytest.mark.parametrize("group", [1, 2])
def test_a_gradient_for_each_sample(group):
    def slopes(image, w):
        return gb.grad(np.tanh(op.Conv(image[None], w, pads=[1] * 4, strides=[2, 1], group=group)).sum(), w)

    images, w = normal(5, 4, 6, 7, dtype=np.float32), normal(8, 4 // group, 3, 3, dtype=np.float32)
    single = build(slopes, {"image": images[0], "w": w}, symbolic=False)
    model = build(gb.vmap(slopes, (0, None)), {"images": images, "w": w})
    assert_close(run(model, images=images, w=w), [np.stack([run(single, image=x, w=w)[0] for x in images])])
    assert "Loop" not in all_op_types(model)


def test_rows_with_shapes_of_their_own_loop_with_a_warning():
    x = normal(5, 4)
    with pytest.warns(UserWarning, match="'(Compress|NonZero)' could not be batched"):
        model = build(gb.vmap(lambda row: np.tanh(row[row > 0].sum())), {"x": x})
    assert_close(run(model, x=x), [np.tanh(np.maximum(x, 0).sum(1))])
    assert model.graph.node[-1].op_type == "Tanh"


def test_each_row_draws_its_own_numbers():
    g = gb.GraphBuilder()
    g.output(gb.vmap(lambda row: row + op(g).RandomNormal(shape=[2]))(g.input("x", np.float32, ("n", 2))), "y")
    (found,) = run(g, x=np.zeros((5, 2), np.float32))
    assert len(np.unique(found)) == 10


def test_a_weight_that_is_made_inside_can_be_used_outside():
    g, made = gb.GraphBuilder(), []

    def scaled(row):
        made.append(g.constant(np.float32([1, 2]), "w"))
        return row * made[0]

    g.output(gb.grad(gb.vmap(scaled)(g.input("x", np.float32, ("n", 2))).sum(), made[0]), "slopes")
    assert_close(run(g, x=np.ones((3, 2), np.float32)), [np.float32([3, 3])])


def test_bad_arguments_change_nothing():
    g = gb.GraphBuilder()
    a, b = g.input("a", np.float32, (2, 3)), g.input("b", np.float32, (4, 3))
    g.output(-a, "y")
    before = snapshot(g)
    for error, message, axes in [
        (gb.ShapeError, "differ, 2 and 4", (0,)),
        (gb.OutOfRangeError, "in_axes has 2", (2,)),
        (gb.SignatureError, "in_axes must have one structure", ((0,),)),
        (gb.SignatureError, "at least one", (None,)),
        (gb.ShapeError, "out_axes has None", ((0, None), None)),
        (gb.OutOfRangeError, "out_axes has 3", ((0, None), 3)),
    ]:
        with pytest.raises(error, match=message):
            gb.vmap(np.add, *axes)(a, b)
    assert snapshot(g) == before
