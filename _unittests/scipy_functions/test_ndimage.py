import numpy as np
import pytest
from random_image_calls import FAMILIES, RandomCall
from scipy import ndimage
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise
from transform_oracle import all_op_types

import graph_builder as gb

pytestmark = pytest.mark.old_runtime
DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5
KERNEL = noise((4, 5), seed=3) * (noise((4, 5), seed=4) > -0.5)
LINEAR = {
    "gaussian": lambda x: ndimage.gaussian_filter(x, 1.2),
    "sobel": lambda x: ndimage.sobel(x, mode="constant", cval=2),
    "uniform": lambda x: ndimage.uniform_filter(x, (3, 4), mode="wrap"),
    "correlate": lambda x: ndimage.correlate(x, KERNEL, mode="mirror"),
    "cross": lambda x: ndimage.convolve(x, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mode="nearest"),
    "zoom": lambda x: ndimage.zoom(x, 1.5, order=1),
    "shift": lambda x: ndimage.shift(x, (0.3, -1.2), mode="reflect"),
    "rotate": lambda x: ndimage.rotate(x, 20, reshape=False, order=2),
}
RANKED = {
    "maximum": lambda x: ndimage.maximum_filter(x, 4),
    "opening": lambda x: ndimage.grey_opening(x, footprint=DISK),
    "structure": lambda x: ndimage.grey_dilation(x, structure=KERNEL),
    "median": lambda x: ndimage.median_filter(x, 3),
    "percentile": lambda x: ndimage.percentile_filter(x, 70, 4),
}
BINARY = {
    "closing": lambda x: ndimage.binary_closing(x > 0, iterations=2),
    "fill_holes": lambda x: ndimage.binary_fill_holes(x > -0.3),
    "propagation": lambda x: ndimage.binary_propagation(x > 1.5, mask=x > 0),
    "propagation_from_outside_the_mask": lambda x: ndimage.binary_propagation(x < -1.5, mask=x > -0.3, border_value=1),
    "propagation_over_corners": lambda x: ndimage.binary_propagation(x > 1.5, np.ones((3, 3)), x > 0.3),
    "fill_holes_in_a_volume": lambda x: ndimage.binary_fill_holes(np.stack([x > -1, x > 0, x > -1.2])),
}
CALLS = LINEAR | RANKED | BINARY


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(12))
def test_random_calls(family, seed):
    RandomCall(family, seed).check(is_free=seed % 3 == 0, optimize=seed % 2 == 0)


@pytest.mark.parametrize("name", CALLS)
def test_free_sizes_down_to_none(name):
    sizes = [(12, 9), (33, 48), (1, 7), (6, 1), (0, 4), (3, 0)]
    assert_like_scipy(CALLS[name], ("n", "m"), sizes=sizes, dtype="float32", tolerance=2e-7)


@pytest.mark.parametrize("name", LINEAR)
def test_nan_spreads_as_far_as_in_scipy(name):
    x = noise((30, 40))
    x[7, 21] = np.nan
    Traced(LINEAR[name], [x.dtype], [x.shape]).check(x)


def test_infinity_stays_inside_the_window():
    x = noise((30, 40))
    x[7, 21], x[20, 3] = np.inf, -np.inf
    Traced(lambda x: (LINEAR["gaussian"](x), LINEAR["correlate"](x)), [x.dtype], [x.shape]).check(x)


def test_a_flat_image_stays_flat():
    traced = Traced(lambda x: ndimage.gaussian_filter(x, 2.3), ["float32"], [(20, 20)])
    assert (traced(np.ones((20, 20), np.float32))[0] == 1).all()


def test_several_chunks():
    def both(x):
        return ndimage.median_filter(x, 7), ndimage.affine_transform(x, [[0.9, 0.2], [-0.1, 1]])

    assert_like_scipy(both, ("n", 91), sizes=[101, 7])


def test_output_may_be_a_view_or_the_input():
    def in_place(x):
        canvas = np.zeros((2, *x.shape), np.float32)
        ndimage.gaussian_filter(x, 1, output=canvas[0])
        ndimage.binary_dilation(x > 1, iterations=2, output=canvas[1, ::-1])
        ndimage.median_filter(x, 3, output=x)
        ndimage.uniform_filter1d(x, 3, output=x)
        return canvas, x

    assert_like_scipy(in_place, ("n", 8), sizes=[6, 11])


def test_complex_images_and_weights():
    def filtered(x):
        return (
            ndimage.convolve1d(x, [1, 2j, -1], mode="constant", cval=1j),
            ndimage.zoom(x, 2),
            ndimage.uniform_filter(x),
        )

    assert_like_scipy(filtered, (6, 7), dtype="complex128")


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_parameters_that_are_inputs(dtype):
    def filtered(x, p):
        return (
            ndimage.gaussian_filter(x, 0.5 + abs(p)),
            ndimage.uniform_filter(x, len(x) // 2 + 2, mode="constant", cval=abs(p)),
            ndimage.minimum_filter(x, 3, mode="constant", cval=abs(p)),
            ndimage.binary_erosion(x, iterations=int(9 * abs(p)) + 1),
            ndimage.rotate(x, 50 * p, reshape=False, order=1, output=np.float64),
            ndimage.zoom(x, 1 + abs(p), order=0),
        )

    assert_like_scipy(filtered, ("n", 9), (), sizes=[8, 21], dtype=[dtype, "float64"])


def test_a_fixed_image_at_points_that_are_an_input():
    table = noise((9, 7))
    assert_like_scipy(lambda at: ndimage.map_coordinates(table, 4 + 3 * at.T), ("n", 2), sizes=[20, 1, 0])


@pytest.mark.parametrize("order", [0, 1, 3])
def test_points_that_are_not_finite_lie_outside(order):
    at = np.array([[np.nan, 1, np.inf, 2, 1e30], [1, -np.inf, 2, 2, 0]])
    function = lambda x, at: ndimage.map_coordinates(x, at, order=order, cval=5)  # noqa: E731
    Traced(function, [float, float], [(4, 4), at.shape]).check(noise((4, 4)), at)


@pytest.mark.parametrize("name", LINEAR | RANKED)
def test_gradients_and_batches(name):
    assert_transforms(CALLS[name], noise((7, 6)))


def test_gradients_of_weights_and_of_coordinates():
    x = noise((7, 6))
    assert_transforms(ndimage.correlate, x, KERNEL[:3, :3])
    assert_transforms(ndimage.convolve1d, x, KERNEL[1])
    assert_transforms(lambda x, at: ndimage.map_coordinates(x, at, mode="mirror"), x, 5 * noise((2, 9)))
    assert_transforms(lambda x, by: ndimage.shift(x, by, order=1, mode="nearest"), x, noise(2))


@pytest.mark.parametrize("name", BINARY)
def test_batches_of_binary_images(name):
    stack = noise((3, 9, 8))
    traced = Traced(lambda stack: gb.vmap(BINARY[name])(stack), [float], [("n", 9, 8)])
    np.testing.assert_array_equal(traced(stack)[0], [BINARY[name](x) for x in stack])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ndimage.gaussian_filter(x, 30),
        lambda x: ndimage.gaussian_filter(x.astype(np.uint8), 30),
        lambda x: ndimage.correlate(x, noise((31, 31))),
        lambda x: ndimage.maximum_filter(x, 101),
        lambda x: ndimage.median_filter(x, 21),
        lambda x: ndimage.binary_dilation(x, iterations=100),
    ],
)
def test_a_large_filter_is_a_small_model(function):
    assert len(all_op_types(Traced(function, ["float32"], [(512, 512)], optimize=True).model)) < 120


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ndimage.gaussian_filter(x.astype(np.float16), 1), "float16"),
        (lambda x: ndimage.binary_erosion(x, x[:3, :3] > 0), "structure"),
        (lambda x: ndimage.geometric_transform(x, lambda at: at), "map_coordinates"),
        (lambda x: ndimage.watershed_ift(x.astype(np.uint8), x.astype(int)), "watershed_ift"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(gb.GraphBuilderError, match=message):
        Traced(function, [float], [(5, 5)])
