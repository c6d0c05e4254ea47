import numpy as np
import pytest
from scipy import interpolate
from traced_like_scipy import Traced, assert_transforms, noise

KNOTS = np.array([-2, -1.5, -0.25, 0, 0.5, 1.25, 1.5, 2])
VALUES, TABLE = noise(8), noise((8, 8), seed=1)
POINTS = np.concatenate([KNOTS, 1.5 * noise(20), [-3, 3, np.nan]])
CURVES = {
    "cubic": interpolate.CubicSpline(KNOTS, TABLE[:3], axis=1),
    "periodic": interpolate.CubicSpline(KNOTS, np.append(VALUES[:-1], VALUES[0]), bc_type="periodic"),
    "complex": interpolate.CubicSpline(KNOTS, VALUES + 1j * TABLE[0]),
    "pchip": interpolate.PchipInterpolator(KNOTS, VALUES),
    "akima": interpolate.Akima1DInterpolator(KNOTS, VALUES),
    "descending": interpolate.PPoly(TABLE[:3, 1:], KNOTS[::-1]),
    "one piece": interpolate.PPoly(TABLE[:2, :1], [0, 1]),
    "repeated breakpoints": interpolate.PPoly.from_spline(interpolate.splrep(KNOTS, VALUES)),
    "bernstein": interpolate.BPoly(TABLE[:5, 1:], KNOTS),
    "bspline": interpolate.make_interp_spline(KNOTS, TABLE[:3], axis=1),
    "quintic": interpolate.make_interp_spline(KNOTS, VALUES * (1 + 2j), 5),
    "steps": interpolate.BSpline(KNOTS, VALUES, 0),
    "periodic bspline": interpolate.BSpline(KNOTS, VALUES[:5], 2, "periodic"),
    "repeated knots": interpolate.BSpline([-2, -2, -2, 0, 0, 0, 2, 2, 2], VALUES[:6], 2),
}


def assert_evaluates(function, points=POINTS):
    traced = Traced(function, [points.dtype], [("n", *points.shape[1:])], optimize=True)
    for x in points, points[:1], points[:0]:
        traced.check(x)


@pytest.mark.parametrize("name", CURVES)
def test_curves(name):
    spline = CURVES[name]
    beyond = getattr(spline, "k", 3) + 1
    nus = 1, min(2, beyond), beyond
    assert_evaluates(
        lambda x: (spline(x), spline(x[:, None], nus[0], True), spline(x, nus[1], False), spline(x.sum(), nus[2]))
    )


@pytest.mark.parametrize("k", [1, 3, 4])
def test_fitpack(k):
    tck, spline = interpolate.splrep(KNOTS, VALUES, k=k), interpolate.UnivariateSpline(KNOTS, VALUES, k=k, s=0.5, ext=3)
    curve = interpolate.splprep(TABLE[:2], k=k, s=0)[0]

    def function(x):
        values = [interpolate.splev(x, tck, der, ext) for der in (0, 1) for ext in (0, 1, 3)]
        return values, spline(x), spline(x, 1, "zeros"), interpolate.splev(x, curve)

    Traced(function, ["float32"], [("n",)]).check(POINTS[:-1].astype(np.float32), tolerance=1e-11)
    with pytest.raises(Exception, match="outside"):
        Traced(lambda x: spline(x, ext="raise"), ["float64"], [("n",)])(POINTS)


def test_a_surface():
    spline = interpolate.RectBivariateSpline(KNOTS, KNOTS[:6], TABLE[:, :6], ky=2)

    def function(x):
        return spline.ev(x, x[::-1]), spline(x[:, None], 0.3, 2, 1, grid=False), spline(np.sort(x), [0, 0.1, 5], dx=1)

    assert_evaluates(function, POINTS[:-1])


@pytest.mark.parametrize(
    "function",
    [
        interpolate.interp1d(KNOTS, TABLE, bounds_error=False),
        interpolate.interp1d(KNOTS, VALUES, "cubic", fill_value="extrapolate"),
        interpolate.interp1d(KNOTS, VALUES, "previous", bounds_error=False, fill_value=(1, 2)),
    ],
)
def test_interp1d(function):
    assert_evaluates(function)


@pytest.mark.parametrize(
    ("grid", "values", "method", "fill_value"),
    [
        ((KNOTS, KNOTS[::-1]), TABLE, "linear", None),
        ((KNOTS, [0.0]), TABLE[:, :1], "linear", None),
        ((KNOTS, KNOTS[:4]), TABLE.reshape(8, 4, 2), "linear", 7),
        ((KNOTS, KNOTS), TABLE, "nearest", np.nan),
        ((KNOTS, KNOTS), TABLE, "cubic", None),
    ],
)
def test_a_regular_grid(grid, values, method, fill_value):
    function = interpolate.RegularGridInterpolator(grid, values, method, False, fill_value)
    assert_evaluates(lambda x: function((x, x[::-1])))


def test_a_point_outside_the_grid_fails_the_run():
    traced = Traced(interpolate.RegularGridInterpolator((KNOTS, KNOTS), TABLE), ["float32"], [("n", 2)])
    traced.check(np.float32([[0.1, 2]]))
    with pytest.raises(Exception, match=r"out.of.bounds"):
        traced(np.float32([[0.1, 2.5]]))


@pytest.mark.parametrize(
    "fit", [interpolate.CubicSpline, interpolate.PchipInterpolator, interpolate.make_interp_spline]
)
def test_a_fit_to_traced_values(fit):
    Traced(lambda y: fit(KNOTS, y)(POINTS), ["float64"], [(8, 2)]).check(TABLE[:, :2])


def test_coefficients_and_knots_that_are_inputs():
    def function(x, t, c):
        pieces = interpolate.PPoly.construct_fast(np.stack([c[1:], c[:-1]]), t)
        return interpolate.BSpline.construct_fast(t, c, 2)(x), pieces(x), interpolate.splev(x, (t, c, 1))

    traced = Traced(function, ["float64"] * 3, [("n",), ("m",), ("m",)])
    for m in (8, 6):
        traced.check(POINTS, KNOTS[:m], VALUES[:m])


def test_gradients_and_batching():
    def function(x, c):
        return CURVES["pchip"](x) + interpolate.BSpline.construct_fast(KNOTS, c, 2)(x)

    assert_transforms(function, noise(7), VALUES)
