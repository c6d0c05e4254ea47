"""A call of each of NumPy's and SciPy's functions at round points, and its derivatives by differences."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special

from graph_builder.dsl.numpy_dispatch import find, function_names
from graph_builder.numpy.complex.ufunc_kernels import KERNELS, MIXED_KERNELS

ROUND = [0.0, 1, -1, 0.5, 2]
VECTORS = [[0, 1, -1, 0.5, 2], [1, 1, 2, 0.5, 2], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]
MATRICES = [np.eye(3), np.diag([2, 1, 0.5]), [[2, 1, 0], [-1, 2, 0.5], [0, 0.5, 1]], np.diag([2, 0, 1])]
_STEP = 2.0**-17

# The arguments, with `v` for a vector and `m` for a matrix, and the functions that take them.
_CALLS = {
    "v": """ravel flip squeeze atleast_1d atleast_2d atleast_3d mean sum prod max amax min amin round around fix
        nan_to_num copy var std ptp
        average cumsum cumprod cumulative_sum cumulative_prod diff ediff1d gradient trapezoid trapz unwrap real
        real_if_close imag sort diagflat diag median nanmedian nansum nancumsum nanprod nancumprod nanmean nanvar nanstd
        nanmin nanmax poly polyder polyint vander linalg.norm linalg.vector_norm fft.fft fft.ifft fft.rfft fft.irfft
        fft.hfft fft.ihfft fft.fftshift fft.ifftshift unique unique_values trim_zeros histogram_bin_edges""",
    "m": """transpose matrix_transpose flipud fliplr rot90 diagonal trace tril triu unstack cov corrcoef concatenate
        concat stack vstack hstack dstack column_stack fft.fftn fft.fft2 fft.ifftn fft.ifft2 fft.rfftn
        fft.rfft2 fft.irfftn fft.irfft2 linalg.inv linalg.det linalg.slogdet linalg.pinv linalg.qr
        linalg.cholesky linalg.matrix_norm linalg.cond linalg.matrix_transpose linalg.diagonal
        linalg.trace""",
    "v, v[::-1]": """dot vdot outer inner vecdot kron convolve correlate polyval polyadd polysub polymul append meshgrid
        broadcast_arrays linalg.vecdot linalg.outer""",
    "m, m.T": "matmul tensordot cross linalg.matmul linalg.tensordot linalg.cross linalg.solve",
    "m, m[0]": "matvec linalg.tensorsolve",
    "m[0], m": "vecmat",
    "m, 1": "expand_dims rollaxis roll split array_split vsplit hsplit pad linalg.tensorinv",
    "v, like=v": "array asarray asanyarray ascontiguousarray asfortranarray require",
    "v, 2": "tile repeat resize delete lib.stride_tricks.sliding_window_view",
    "m, 0, 1": "swapaxes moveaxis",
    "m, (1, 0)": "permute_dims",
    "m, 9": "reshape",
    "m, -2": "linalg.matrix_power linalg.norm linalg.cond",
    "m, 'nuc'": "linalg.norm",
    "m, 1, 1": "linalg.norm",
    "v, 3": "linalg.norm",
    "v, np.inf": "linalg.norm",
    "m, None, 1": "linalg.norm",
    "v, (2, 5)": "broadcast_to",
    "v, [0, 3, 3]": "take",
    "v, np.array([0, 3, 3]), 0": "take_along_axis",
    "v, [0.25, 0.4]": "quantile nanquantile",
    "v, [25, 40]": "percentile nanpercentile",
    "v, 0, 1": "clip",
    "v, v[0], None": "clip",
    "v, 1, v[0]": "insert",
    "v, v.dtype": "astype",
    "v, v[1]": "full_like",
    "3, v[1], v.dtype, like=v": "full",
    "v[0], v[1], 4": "linspace logspace",
    "v[1] + 1, v[4] + 2, 4": "geomspace",
    "m[None], 1": "dsplit",
    "[m, m.T, m]": "block linalg.multi_dot",
    "'ij,kj->ik', m, m": "einsum",
    "np.arange(5) > 2, v, v * v": "where",
    "np.arange(5) > 2, v": "compress extract",
    "[np.arange(5) > 2], [v], 1": "select",
    "np.arange(5) % 2, [v, v * v]": "choose",
    "v, [np.arange(5) > 2], [np.sin, np.exp]": "piecewise",
    "np.cumsum, 0, m": "apply_along_axis",
    "np.sum, m, [0]": "apply_over_axes",
    "[0, 1, 1, 3, 0], v": "bincount",
    "v, [-1, 0, 0.5, 1, 3], [-2, 0, 1, 2, 0]": "interp",
    "v, [-2, 0, 1, 3], [-4, 0, 2, 6]": "interp",
    "[-2, 0, 0.25, 1, 2.5], np.arange(5) + v / 4, v[::-1]": "interp",
    "np.arange(5.0) + v / 4, v, 2": "polyfit",
    "v + 1j * v[::-1]": "angle abs",
}
_EXPRESSIONS = {
    "getitem": "v[[0, 3, 3]], v[::-2]",
    "linalg.svdvals": "np.exp(np.linalg.svdvals(m) ** 2 / 4).sum()",  # the sums are smooth where values tie
    "linalg.eigvalsh": "np.exp(np.linalg.eigvalsh(m)).sum()",
    "frexp": "np.frexp(v + 0.1)[0]",
    "complex": "(v + 1j) ** 2",
    "partition": "np.partition(v, 2)[2]",
    "polydiv": "np.polydiv(v + 3, v[:2] + 2)[0]",
    "histogram": "np.histogram(np.arange(5), 3, weights=v)[0]",
    "histogram2d": "np.histogram2d(np.arange(5), np.arange(5), 2, weights=v)[0]",
    "histogramdd": "np.histogramdd(np.eye(5, 2), 2, weights=v)[0]",
    "linalg.eigh": "(e := np.linalg.eigh(m + np.diag([0, 3, 6])))[0], e[1] ** 2, np.exp(np.linalg.eigh(m)[0]).sum()",
    "linalg.svd": "(e := np.linalg.svd(m[:, :2]))[0][:, :2] @ e[2], e[0][:, 2] ** 2",
    "linalg.lstsq": "np.linalg.lstsq(m[:, :2], m[2] + 1)[0], np.linalg.lstsq(m[:2], m[2, 1:])[::3]",
    "linalg.pinv": "np.linalg.pinv(m[:2]), np.linalg.pinv(m[:, :2])",
}

# Their results are integers, truths, strings or types, follow from sizes alone, or jump with the last digit.
NO_DERIVATIVE = """shape ndim size broadcast_shapes nonzero count_nonzero any all argmax argmin arange zeros zeros_like
    ones ones_like empty empty_like eye identity tri __array_namespace__ packbits unpackbits isclose allclose
    array_equal array_equiv isposinf isneginf isreal iscomplex iscomplexobj isrealobj result_type can_cast common_type
    fft.fftfreq fft.rfftfreq indices fromfunction ix_ mgrid ogrid diag_indices diag_indices_from triu_indices
    triu_indices_from tril_indices tril_indices_from mask_indices unravel_index ravel_multi_index argsort lexsort
    argpartition searchsorted digitize linalg.matrix_rank argwhere flatnonzero isin in1d hanning hamming blackman
    bartlett nanargmin nanargmax nextafter spacing""".split()
# They refuse every call, are methods that NumPy lacks, or only pass their operands to functions that have a case.
NOT_CALLED = """linalg.eig linalg.eigvals roots at at[...] r_ c_ fromiter unique_all unique_counts unique_inverse
    row_stack asarray_chkfinite kaiser union1d setdiff1d setxor1d intersect1d""".split()
_METHODS = {"outer": "v, v[1:3] + 2", "reduce": "v[:2] + 2", "accumulate": "v[:3] + 2", "reduceat": "v[:4] + 2, [0, 2]"}

# At a tie, differences along single elements do not bound a gradient that follows the order, and a size may jump.
_BY_ORDER = "sort partition median nanmedian quantile nanquantile percentile nanpercentile unique unique_values"
_FEWER_POINTS = {**dict.fromkeys(_BY_ORDER.split(), slice(1)), "trim_zeros": slice(1, 2), "linalg.qr": slice(3)}

# beta has poles at 0 and -1, and SciPy's versions disagree on chdtrc below 0.
_OTHER_VALUES = {"beta": [0.5, 1, 2, -0.25], "betaln": [0.5, 1, 2, -0.25], "chdtrc": [0.0, 1, 0.5, 2]}


class Case(NamedTuple):
    name: str
    source: str
    points: list  # each has an array for each argument
    arguments: str
    is_elementwise: bool = False

    def __call__(self, *operands):
        """The real results, each as a vector."""
        names = {"np": np, "special": scipy.special, **dict(zip(self.arguments, operands, strict=True))}
        return list(_real_parts(eval(self.source, names)))


def _real_parts(result):
    if isinstance(result, (tuple, list)):
        yield from itertools.chain.from_iterable(map(_real_parts, result))
    elif result.dtype.kind in "fc":
        yield from (part.ravel() for part in ([result.real, result.imag] if result.dtype.kind == "c" else [result]))


def _case(name, source):
    letter = "m" if "m" in compile(source, "", "eval").co_names else "v"
    points = (MATRICES if letter == "m" else VECTORS)[_FEWER_POINTS.get(name, slice(None))]
    return Case(name, source, [[np.array(x, float)] for x in points], letter)


def _elementwise(name, module, count):
    values = _OTHER_VALUES.get(name, ROUND)
    grid = np.array(list(itertools.product(values, repeat=count))).T
    return Case(name, f"{module}.{name}({', '.join('abc'[:count])})", [list(grid)], "abc"[:count], True)


def _complex_cases():
    """The functions that are not linear."""
    ufuncs = [getattr(np, name) for name in KERNELS | MIXED_KERNELS if name not in ("maximum", "minimum")]
    calls = [(each.__name__, each.nin) for each in ufuncs if not each.types[0].endswith("?")]
    for name, count in [*calls, ("angle", 1)]:
        grid = np.array(list(itertools.product(ROUND, repeat=2 * count))).T
        operands = ", ".join(["a + 1j * b", "c + 1j * d"][:count])
        yield Case(f"complex.{name}", f"np.{name}({operands})", [list(grid)], "abcd"[: 2 * count], True)
    for name in ("prod", "cumprod", "var", "std", "linalg.norm"):
        yield _case(f"complex.{name}", f"np.{name}(v + 1j * v * v[::-1])")
    for name in ("prod", "cumprod"):
        yield _case(f"complex.{name}", f"np.{name}(v[:3] * (v[1:4] - 1 + 1j * v[2:]))")
    for source in ("np.maximum(v + 1j, 0.25 - v * 1j)", "np.minimum(v + 1j, 0.25)", "np.polyval(v + 1j, v * 1j)"):
        yield _case("complex.mixed", source)
    yield _case("complex.power", "(v[:, None] * (1 + 1j)) ** np.arange(4)")


def generate():
    """The cases, and the names of the registered functions that have none and are not listed as needing none."""
    cases = [_case(name, f"np.{name}({given})") for given, names in _CALLS.items() for name in names.split()]
    cases = [case for case in cases if hasattr(np, case.name.partition(".")[0])]
    cases += [_case(*pair) for pair in _EXPRESSIONS.items()]
    cases += [_elementwise("sinc", "np", 1), _elementwise("i0", "np", 1)]
    cases += [Case("ldexp", "np.ldexp(a, 3)", [[np.array(ROUND)]], "a", True)]
    cases += _complex_cases()
    listed = {*NO_DERIVATIVE, *NOT_CALLED, *" ".join(_CALLS.values()).split(), *(case.name for case in cases)}
    unlisted = []
    for name in function_names():
        stem, _, method = name.partition(".")
        module = "np" if hasattr(np, stem) else "special"
        ufunc = getattr(np if module == "np" else scipy.special, stem, None)
        if name in listed or ".strings" in getattr(find(name), "func", find(name)).__module__:
            continue
        if not isinstance(ufunc, np.ufunc):
            unlisted += [name] * hasattr(np, stem)
        elif stem in NO_DERIVATIVE or not any(each.startswith("d" * ufunc.nin + "->d") for each in ufunc.types):
            continue
        elif method:
            cases.append(_case(name, f"np.{name}({_METHODS[method]})"))
        else:
            cases.append(_elementwise(name, module, ufunc.nin))
    return cases, unlisted


def loss(case, operands):
    """A sum with uneven weights. That of an elementwise function has a term for each element, and is not added up."""
    parts = case(*operands)
    if case.is_elementwise:
        return sum(part * (1 + index) for index, part in enumerate(parts))
    return sum((part * (1 + np.sin(np.cumsum(np.ones_like(part))) / 2)).sum() for part in parts)


def slopes(function, point, index, is_elementwise, step=_STEP):
    """Differences for each element of one argument: to its left and to its right, with a step and with half of it."""

    def moved(direction):
        try:
            with np.errstate(all="ignore"):
                return function([x + direction * (at == index) for at, x in enumerate(point)])
        except np.linalg.LinAlgError:
            return np.nan

    x, here = point[index], moved(0)
    directions = [1] if is_elementwise else np.eye(x.size).reshape(x.size, *x.shape)
    with np.errstate(all="ignore"):
        found = [[(moved(each * h) - here) / h for each in directions] for h in (-step, step, -step / 2, step / 2)]
    return np.reshape(found, (4, *x.shape))


def assert_derivative(found, differences, tolerance):
    """Equal where the function is smooth, and at a kink between the two slopes. Gives how many elements were judged."""
    halves = differences[2:]
    with np.errstate(all="ignore"):
        left, right = 2 * halves - differences[:2]  # Richardson's extrapolation
        slack = tolerance * (1 + abs(left) + abs(right))
        is_lipschitz = (abs(differences[:2] - halves) < 1e-3 * (1 + abs(differences[:2]))).all(0)
        is_between = (found >= np.minimum(left, right) - slack) & (found <= np.maximum(left, right) + slack)
    wrong = is_lipschitz & ~is_between
    assert not wrong.any(), f"at {np.argwhere(wrong).tolist()}: {found[wrong]}, not {left[wrong]} to {right[wrong]}"
    return int(is_lipschitz.sum())
