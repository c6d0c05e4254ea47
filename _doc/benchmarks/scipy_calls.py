"""Traced calls of SciPy in onnxruntime, beside SciPy. Both have one thread, and the first axis is free.

`image` is 512 × 512 of float32, `image8` the same of uint8, and `blobs` of booleans. `points` is 1000 × 3, `features`
1000 × 64, and `quaternions` 100,000 × 4.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from harness import table
from linear_algebra import seconds
from scipy import ndimage
from scipy.spatial import distance, transform
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb

DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5
CALLS: dict[str, Callable[..., Any]] = {
    "gaussian_filter(image, 2)": lambda image: ndimage.gaussian_filter(image, 2),
    "gaussian_filter(image8, 2)": lambda image8: ndimage.gaussian_filter(image8, 2),
    "sobel(image)": lambda image: ndimage.sobel(image),
    "uniform_filter(image, 7)": lambda image: ndimage.uniform_filter(image, 7),
    "correlate(image, disk)": lambda image: ndimage.correlate(image, DISK),
    "grey_erosion(image8, footprint=disk)": lambda image8: ndimage.grey_erosion(image8, footprint=DISK),
    "median_filter(image, 5)": lambda image: ndimage.median_filter(image, 5),
    "median_filter(image, 7)": lambda image: ndimage.median_filter(image, 7),
    "binary_dilation(blobs, iterations=5)": lambda blobs: ndimage.binary_dilation(blobs, iterations=5),
    "binary_fill_holes(blobs)": lambda blobs: ndimage.binary_fill_holes(blobs),
    "zoom(image, 2)": lambda image: ndimage.zoom(image, 2),
    "rotate(image, 30)": lambda image: ndimage.rotate(image, 30),
    "pdist(points)": lambda points: distance.pdist(points),
    "cdist(features, features)": lambda features: distance.cdist(features, features),
    "cdist(features, features, 'cityblock')": lambda features: distance.cdist(features, features, "cityblock"),
    "from_quat(quaternions).as_matrix()": lambda quaternions: transform.Rotation.from_quat(quaternions).as_matrix(),
}


def _arrays() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    image = rng.random((512, 512), np.float32)
    return {
        "image": image,
        "image8": (image * 255).astype(np.uint8),
        "blobs": ndimage.gaussian_filter(image, 4) > 0.5,
        "points": rng.normal(size=(1000, 3)),
        "features": rng.normal(size=(1000, 64)),
        "quaternions": rng.normal(size=(100_000, 4)),
    }


def measure(function: Callable[..., Any], arrays: dict[str, Any]) -> tuple[int, str, str]:
    (name,) = inspect.signature(function).parameters
    x, g = arrays[name], gb.GraphBuilder(21)
    g.output(gb.trace(function)(g.input("x", x.dtype, ("n", *x.shape[1:]))))
    model, options = g.to_onnx(optimize=True), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ours, theirs = seconds(lambda: session.run(None, {"x": x})), seconds(lambda: function(x))
    nodes = sum(1 for _ in gb.ir.RecursiveGraphIterator(gb.GraphBuilder(model).graph))
    return nodes, f"{ours * 1000:.1f}", f"{ours / theirs:.2f}"


def report() -> str:
    arrays = _arrays()
    with threadpool_limits(1):
        rows = [(f"`{call}`", *measure(function, arrays)) for call, function in CALLS.items()]
    return table(["call", "nodes", "ms", "over SciPy"], rows)


if __name__ == "__main__":
    print(report())
