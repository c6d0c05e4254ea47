"""The gradients of convolutions, at sizes that take each of their ways to the filters' gradient."""

import numpy as np
import pytest
from oracle import runtime
from transform_oracle import assert_gradient, assert_transforms, build, normal

import graph_builder as gb

CHANNELS = {"few": (3, 4, 1), "many": (6, 2, 1), "grouped": (4, 6, 2), "depthwise": (3, 3, 3), "multiplied": (2, 4, 2)}
SIZES = [(9,), (450,), (7, 6), (30, 33), (6, 150), (5, 6, 7)]


def convolution(kind, sizes, batch=2, transposed=False):
    (channels, filters, group), rank = CHANNELS[kind], len(sizes)
    rng = np.random.default_rng([channels, filters, transposed, *sizes])
    kernel, strides, dilations = (rng.integers(1, most, rank).tolist() for most in (4, 3, 3))
    attrs = {"strides": strides, "dilations": dilations, "pads": rng.integers(0, 2, 2 * rank).tolist(), "group": group}
    shape = (channels, filters // group) if transposed else (filters, channels // group)
    feeds = {"x": normal(batch, channels, *sizes, dtype=np.float32), "w": normal(*shape, *kernel, dtype=np.float32)}
    return lambda x, w: (gb.op.ConvTranspose if transposed else gb.op.Conv)(x, w, **attrs), feeds


def with_free_image(function, feeds):
    g = gb.GraphBuilder(21)
    x = g.input("x", np.float32, ("batch", feeds["x"].shape[1], *"abc"[: feeds["x"].ndim - 2]))
    g.output(function(x, g.input("w", np.float32, feeds["w"].shape)), "y")
    return g.to_onnx()


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("kind", CHANNELS)
def test_the_gradient_for_the_filters(kind, sizes):
    for batch, transposed in ((2, False), (1, False), (3, True)):
        function, feeds = convolution(kind, sizes, batch, transposed)
        assert_gradient(build(function, feeds, symbolic=False), feeds, "w", tries=1)
    assert_gradient(with_free_image(function, feeds), feeds, "w", tries=1)


@pytest.mark.parametrize("kind", ["few", "grouped", "depthwise"])
def test_it_composes_with_the_transforms(kind):
    function, feeds = convolution(kind, (30, 33))
    feeds = {"w": feeds["w"] / 4, "x": feeds["x"] / 4}
    assert_transforms(build(lambda w, x: function(x, w), feeds, symbolic=False), feeds)


@pytest.mark.parametrize("kind", CHANNELS)
def test_no_images_give_zeros(kind):
    function, feeds = convolution(kind, (30, 33))
    g = gb.GraphBuilder(with_free_image(function, feeds))
    g.output(gb.grad(g.var("y").sum(), g.var("w")), "slope")
    (slope,) = runtime(g.to_onnx()).run(["slope"], feeds | {"x": feeds["x"][:0]})
    np.testing.assert_array_equal(slope, np.zeros_like(feeds["w"]))


@pytest.mark.parametrize("group", [1, 2])
def test_filters_that_are_larger_than_the_image(group):
    feeds = {"x": normal(1, 8, 3, 2, dtype=np.float32), "w": normal(6, 8 // group, 3, 3, dtype=np.float32)}
    model = build(lambda x, w: gb.op.Conv(x, w, pads=[1, 2, 0, 1], group=group), feeds, symbolic=False)
    assert_gradient(model, feeds, "x")
