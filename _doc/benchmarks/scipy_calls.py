"""Traced calls of SciPy with a free first axis, optimized, in onnxruntime over SciPy on one thread. A signal has
160,000 samples of float32, an image 512 × 512 of float32, uint8 or booleans, and there are 1,000 points or 100,000
rotations.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import best_seconds, session
from reports import Headline, Report, spread
from scipy import interpolate, ndimage, signal
from scipy.spatial import distance, transform
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb

DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5
SECTIONS, (B, A) = signal.butter(8, 0.01, output="sos"), signal.butter(4, 0.2)
SHORT, LONG = signal.firwin(31, 0.3), signal.firwin(2001, 0.1)
KNOTS = np.linspace(-4, 4, 50)
SPLINE = interpolate.CubicSpline(KNOTS, np.sin(KNOTS))
# A function's parameter is named after the array that it gets.
CALLS: dict[str, dict[str, Callable[..., Any]]] = {
    "signals": {
        "`lfilter`": lambda samples: signal.lfilter(B, A, samples),
        "`sosfilt`": lambda samples: signal.sosfilt(SECTIONS, samples),
        "`sosfiltfilt`": lambda samples: signal.sosfiltfilt(SECTIONS, samples),
        "`fftconvolve` with 31 taps": lambda samples: signal.fftconvolve(samples, SHORT, "same"),
        "`fftconvolve` with 2,001 taps": lambda samples: signal.fftconvolve(samples, LONG, "same"),
        "`correlate` with itself": lambda samples: signal.correlate(samples, samples),
        "`resample_poly`": lambda samples: signal.resample_poly(samples, 160, 441),
        "`welch`": lambda samples: signal.welch(samples)[1],
        "`stft`": lambda samples: abs(signal.stft(samples)[2]),
        "`hilbert`": lambda samples: abs(signal.hilbert(samples)),
        "`find_peaks` with a prominence": lambda samples: signal.find_peaks(samples, prominence=1)[0],
        "`CubicSpline`": lambda samples: SPLINE(samples),
    },
    "images": {
        "`gaussian_filter`": lambda image: ndimage.gaussian_filter(image, 2),
        "`gaussian_filter` of uint8": lambda image8: ndimage.gaussian_filter(image8, 2),
        "`sobel`": lambda image: ndimage.sobel(image),
        "`uniform_filter`": lambda image: ndimage.uniform_filter(image, 7),
        "`correlate`": lambda image: ndimage.correlate(image, DISK),
        "`grey_erosion`": lambda image8: ndimage.grey_erosion(image8, footprint=DISK),
        "5 × 5 `median_filter`": lambda image: ndimage.median_filter(image, 5),
        "7 × 7 `median_filter`": lambda image: ndimage.median_filter(image, 7),
        "`binary_dilation`": lambda blobs: ndimage.binary_dilation(blobs, iterations=5),
        "`binary_fill_holes`": lambda blobs: ndimage.binary_fill_holes(blobs),
        "`zoom`": lambda image: ndimage.zoom(image, 2),
        "`rotate`": lambda image: ndimage.rotate(image, 30),
    },
    "points and rotations": {
        "`pdist`": lambda points: distance.pdist(points),
        "`cdist`": lambda features: distance.cdist(features, features),
        "cityblock `cdist`": lambda features: distance.cdist(features, features, "cityblock"),
        "`as_matrix`": lambda quaternions: transform.Rotation.from_quat(quaternions).as_matrix(),
    },
}


def _arrays() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    image = rng.random((512, 512), np.float32)
    return {
        "samples": rng.normal(size=160_000).astype(np.float32),
        "image": image,
        "image8": (image * 255).astype(np.uint8),
        "blobs": ndimage.gaussian_filter(image, 4) > 0.5,
        "points": rng.normal(size=(1000, 3)),
        "features": rng.normal(size=(1000, 64)),
        "quaternions": rng.normal(size=(100_000, 4)),
    }


def measure(function: Callable[..., Any], arrays: dict[str, Any]) -> float:
    (name,) = inspect.signature(function).parameters
    x, g = arrays[name], gb.GraphBuilder(21)
    g.output(gb.trace(function)(g.input("x", x.dtype, ("n", *x.shape[1:]))))
    run = session(g.to_onnx(optimize=True)).run
    ours, theirs = best_seconds(lambda: run(None, {"x": x}), lambda: function(x))
    return ours / theirs


def report() -> Report:
    arrays = _arrays()
    with threadpool_limits(1):
        groups = {kind: {name: measure(call, arrays) for name, call in calls.items()} for kind, calls in CALLS.items()}
    ratios = [ratio for group in groups.values() for ratio in group.values()]
    return Report([spread("over SciPy", groups)], [Headline(f"SciPy: running {len(ratios)} calls", "SciPy", ratios)])
