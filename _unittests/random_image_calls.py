"""Random calls of `scipy.ndimage`, as source text with the arrays that it reads, and their comparison with SciPy."""

import warnings

import numpy as np
import scipy.ndimage
from traced_like_scipy import Traced

DTYPES = "float32 float32 float64 float64 uint8 uint8 int8 int16 uint16 int32 uint32 int64 uint64 bool".split()
FILTER_MODES = "reflect constant nearest mirror wrap".split()
MODES = [*FILTER_MODES, "grid-constant", "grid-wrap", "grid-mirror"]


class RandomCall:
    """`arrays` are the inputs of the model. Those of the image's shape get free sizes."""

    def __init__(self, family, seed):
        self.rng = np.random.default_rng(seed)
        self.rank = self.pick(1, 2, 2, 2, 3)
        self.dtype = np.dtype(self.pick(*DTYPES))
        self.like_image, self.others, self.is_exact = {"x": self.dtype}, {}, True
        self.shape = self.some_shape()
        self.source = getattr(self, family)()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some_shape(self):
        return tuple(self.pick(1, 2, 3, 5, 8, 13, 17, 35 if self.rank < 3 else 4) for _ in range(self.rank))

    def feeds(self, shape):
        return {name: self.values(shape, dtype) for name, dtype in self.like_image.items()} | self.others

    def values(self, shape, dtype):
        if dtype.kind in "bf":
            return (
                self.rng.random(shape) < self.pick(0.3, 0.8)
                if dtype.kind == "b"
                else self.rng.normal(size=shape).astype(dtype)
            )
        levels = self.rng.integers(max(np.iinfo(dtype).min, -300), min(np.iinfo(dtype).max, 300), shape, endpoint=True)
        return np.where(self.rng.random(shape) < self.pick(0, 0.9), levels.max(initial=0), levels).astype(
            dtype
        )  # flat areas

    def argument(self, name, values, may_be_input=True):
        if may_be_input and self.rng.random() < 0.25:
            self.others[name] = np.asarray(values)
            return name
        return repr(np.asarray(values).tolist())

    def options(self, modes=FILTER_MODES):
        output = self.pick("", "", "", ", output=np.float64", ", output=np.float32", ", output=np.int32")
        return f"mode={self.pick(*modes)!r}, cval={self.pick(0, 0.0, 1, 7.5, 100)}{output}"

    def window(self, most=5):
        """The shape of a window on some of the axes, and the keywords that place it."""
        axes = self.rng.permutation(self.rank)[: self.pick(self.rank, self.rank, max(self.rank - 1, 1))]
        shape = tuple(self.rng.integers(1, min(most, 3 * min(self.shape) + 1), len(axes), endpoint=True).tolist())
        origins = [self.origin(size) for size in shape]
        return shape, f"origin={origins if len(axes) > 1 else origins[0]}, axes={sorted(axes.tolist())}"

    def origin(self, size):
        return self.pick(0, int(self.rng.integers(-(size // 2), (size - 1) // 2, endpoint=True)))

    def footprint(self, shape):
        footprint = self.rng.random(shape) < self.pick(0.5, 0.8, 1)
        footprint.flat[self.rng.integers(footprint.size)] = True
        return footprint.tolist()

    def axis(self):
        return int(self.rng.integers(-self.rank, self.rank))

    def correlate1d(self):
        weights = self.rng.normal(size=self.pick(1, 2, 3, 4, 5, 7, 16, 17, 18, 41))
        weights = self.pick(weights, weights + weights[::-1], weights - weights[::-1])
        weights = self.pick(weights.round(), abs(weights) / max(abs(weights).sum(), 1e-3), weights)
        name, origin = self.pick("correlate1d", "convolve1d"), self.origin(len(weights))
        return f"{name}(x, {self.argument('w', weights)}, {self.axis()}, origin={origin}, {self.options(MODES)})"

    def correlate(self):
        shape, placement = self.window()
        weights = self.rng.normal(size=shape) * self.pick(1, self.footprint(shape))
        weights = self.pick(weights, weights.round(), np.full(shape, 1 / weights.size))
        return f"{self.pick('correlate', 'convolve')}(x, {self.argument('w', weights)}, {placement}, {self.options()})"

    def smooth(self):
        shape, placement = self.window(9)
        sigma = self.pick(0.5, 1, 2.5, 6)
        self.dtype = self.like_image["x"] = np.dtype("uint8") if self.dtype in (bool, np.uint64) else self.dtype
        return self.pick(
            f"uniform_filter(x, {shape}, {placement}, {self.options(MODES)})",
            f"uniform_filter1d(x, {self.pick(1, 2, 7, 40)}, {self.axis()}, {self.options(MODES)})",
            f"gaussian_filter(x, {sigma}, {self.options(MODES)})",
            f"gaussian_filter1d(x, {sigma}, {self.axis()}, {self.pick(0, 1, 2)}, {self.options()})",
            f"{self.pick('sobel', 'prewitt')}(x, {self.axis()}, {self.options()})",
            f"laplace(x, {self.options()})",
            f"gaussian_{self.pick('laplace', 'gradient_magnitude')}(x, {sigma}, output=np.float64)",
        )

    def extreme(self):
        shape, placement = self.window(7)
        name, grey = self.pick("minimum", "maximum"), self.pick("erosion", "dilation", "opening", "closing")
        footprint, origin = self.footprint(shape), placement.partition(", axes")[0]
        if len(shape) == self.rank and self.dtype.kind != "b" and self.rng.random() < 0.4:
            structure = self.argument("s", self.rng.integers(0, 40, shape) / self.pick(1, 4))
            return f"grey_{grey}(x, footprint={footprint}, structure={structure}, {origin}, {self.options()})"
        return self.pick(
            f"{name}_filter1d(x, {self.pick(1, 2, 5, 12, 40)}, {self.axis()}, {self.options(MODES)})",
            f"{name}_filter(x, {shape}, {placement}, {self.options(MODES)})",
            f"{name}_filter(x, footprint={footprint}, {placement}, {self.options()})",
            f"grey_{grey}(x, footprint={footprint}, {placement}, {self.options()})",
        )

    def ranked(self):
        shape, placement = self.window()
        footprint = self.footprint(shape)
        rank = self.rng.integers(np.sum(footprint))
        start = self.pick("median_filter(x", f"rank_filter(x, {rank}", f"percentile_filter(x, {self.pick(20, -10)}")
        options = self.options(MODES)
        options = options.partition(", output")[0] if self.rank == 1 else options  # SciPy would reinterpret the bytes
        return f"{start}, footprint={footprint}, {placement}, {options})"

    def binary(self):
        shape, placement = self.window(4)
        self.like_image["x"] = self.pick(self.dtype, np.dtype(bool), np.dtype(bool))
        structure = np.array(self.footprint(shape))
        if self.rng.random() < 0.25:
            return self.pick(
                "binary_fill_holes(x)" if min(self.shape) > 1 else "binary_erosion(x)",
                f"binary_hit_or_miss(x, {structure.tolist()}, axes{placement.partition('axes')[2]})",
            )
        if (iterations := self.pick(1, 1, 2, 3, 0, -1)) < 1:  # without its center it need not come to rest
            structure = np.ones(shape, bool)
        mask = self.pick("None", "mask")
        self.like_image |= {"mask": np.dtype(self.pick(bool, np.uint8))} if mask == "mask" else {}
        return (
            f"binary_{self.pick('erosion', 'dilation', 'opening', 'closing')}(x, {structure.tolist()}, {iterations}, "
            f"mask={mask}, border_value={self.pick(0, 1)}, brute_force={self.pick(False, True)}, {placement})"
        )

    def spline(self, modes=MODES):
        order = self.pick(0, 0, 1, 1, 2, 3, 3, 4, 5)
        self.is_exact = order < 2
        self.dtype = self.like_image["x"] = np.dtype("uint8") if self.dtype.kind == "b" and order else self.dtype
        return f"order={order}, prefilter={self.pick(True, True, True, False)}, {self.options(modes)}"

    def places(self, shape, spread):
        """Some lie on samples, or halfway between two."""
        places = self.rng.normal(size=shape) * spread
        return self.pick(places, (2 * places).round() / 2, places.round(1))

    def prefilter(self):
        order, mode = self.pick(2, 3, 4, 5), self.pick(*MODES)
        return self.pick(
            f"spline_filter(x, {order}, mode={mode!r})", f"spline_filter1d(x, {order}, {self.axis()}, mode={mode!r})"
        )

    def on_grid(self):
        zoom = [self.pick(0.4, 0.5, 1, 1.5, 2, 3) for _ in self.shape]
        if self.rng.random() < 0.5:
            return f"zoom(x, {zoom}, grid_mode={self.pick(False, True)}, {self.spline()})"
        if self.rng.random() < 0.7:
            return f"shift(x, {self.argument('by', self.places(self.rank, self.pick(1, 20)))}, {self.spline()})"
        return f"affine_transform(x, {zoom}, {self.places(self.rank, 2).tolist()}, {self.spline()})"

    def at_points(self):
        if self.rng.random() < 0.5:
            self.others["at"] = self.places((self.rank, *self.pick((60,), (7, 9))), self.pick(3, 30)) + 2
            self.others["at"] = self.others["at"].astype(self.pick(np.float64, np.float64, np.float32, np.int64))
            return f"map_coordinates(x, at, {self.spline()})"
        if self.rank > 1 and self.rng.random() < 0.5:
            angle, axes = self.pick(31, 90, -100.5), self.pick((1, 0), (0, -1), (-1, -2))
            return f"rotate(x, {angle}, {axes}, reshape={self.pick(True, False)}, {self.spline()})"
        matrix = self.argument("m", self.places((self.rank, self.rank), 1))
        return f"affine_transform(x, {matrix}, {self.places(self.rank, 2).tolist()}, {self.spline()})"

    def check(self, is_free, optimize=False):
        feeds = self.feeds(self.shape)
        free = tuple("abc"[: self.rank]) if is_free else self.shape
        shapes = [free if name in self.like_image else x.shape for name, x in feeds.items()]
        larger = tuple(size + self.pick(0, 1, 16) for size in self.shape)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "It is recommended|The behavior of affine_transform")
            traced = Traced(self.function(self.source), [x.dtype for x in feeds.values()], shapes, optimize)
            for trial in [feeds, self.feeds(larger)] if is_free else [feeds]:
                self.assert_right(*traced(*trial.values()), trial)

    def function(self, source):
        names = ", ".join([*self.like_image, *self.others])
        return eval(f"lambda {names}: ndimage.{source}", {"np": np, "ndimage": scipy.ndimage})

    def assert_right(self, found, feeds):
        # Without brute force, SciPy writes out of bounds where the structure is larger than the image.
        source = self.source.replace("brute_force=False", "brute_force=True")
        x, expected = feeds["x"], self.function(source)(**feeds)
        label = f"{source} on {x.dtype}{list(x.shape)}"
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
        if expected.dtype.kind == "f":
            tolerance = 2e-7 if expected.dtype == np.float32 else 1e-11
            scale = max(abs(expected).max(initial=0), abs(x.astype(float)).max(initial=0))
            np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=label)
        elif self.is_exact:
            np.testing.assert_array_equal(found, expected != 0 if expected.dtype == bool else expected, label)
        else:  # rounding errors decide a tie
            unrounded = self.function(source.replace(", output=np.int32", "")[:-1] + ", output=float)")(**feeds)
            limits = np.iinfo(found.dtype)
            np.testing.assert_allclose(found, unrounded.clip(limits.min, limits.max), 0, 0.5 + 1e-9, err_msg=label)


FAMILIES = "correlate1d correlate smooth extreme ranked binary prefilter on_grid at_points".split()
