"""SciPy's functions, traced at a free length, on 160,000 samples in float32. Both sides have one thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from harness import table
from linear_algebra import seconds
from scipy import interpolate, signal
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb

SECTIONS, (B, A) = signal.butter(8, 0.01, output="sos"), signal.butter(4, 0.2)
SHORT, LONG = signal.firwin(31, 0.3), signal.firwin(2001, 0.1)
KNOTS = np.linspace(-4, 4, 50)
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "`lfilter`, order 4": lambda x: signal.lfilter(B, A, x),
    "`sosfilt`, order 8": lambda x: signal.sosfilt(SECTIONS, x),
    "`sosfiltfilt`, order 8": lambda x: signal.sosfiltfilt(SECTIONS, x),
    "`fftconvolve`, 31 taps": lambda x: signal.fftconvolve(x, SHORT, "same"),
    "`fftconvolve`, 2,001 taps": lambda x: signal.fftconvolve(x, LONG, "same"),
    "`correlate` with itself": lambda x: signal.correlate(x, x),
    "`resample_poly`, 160 / 441": lambda x: signal.resample_poly(x, 160, 441),
    "`welch`": lambda x: signal.welch(x)[1],
    "`stft`": lambda x: abs(signal.stft(x)[2]),
    "`hilbert`": lambda x: abs(signal.hilbert(x)),
    "`find_peaks` with a prominence": lambda x: signal.find_peaks(x, prominence=1)[0],
    "`CubicSpline`, 50 knots": interpolate.CubicSpline(KNOTS, np.sin(KNOTS)),
}


def measure(function: Callable[[Any], Any]) -> tuple[str, str]:
    x = np.random.default_rng(0).normal(size=160_000).astype(np.float32)
    g = gb.GraphBuilder(21)
    g.output(gb.trace(function)(g.input("x", x.dtype, ("n",))))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(g.to_onnx(optimize=True).SerializeToString(), options)
    ours, theirs = seconds(lambda: session.run(None, {"x": x})), seconds(lambda: function(x))
    return f"{ours * 1000:.1f}", f"{ours / theirs:.1f}"


def report() -> str:
    with threadpool_limits(1):
        rows = [(name, *measure(function)) for name, function in FUNCTIONS.items()]
    return table(["function", "ms", "over SciPy"], rows)


if __name__ == "__main__":
    print(report())
