"""`librosa.stft`, as one transform of all frames.

Its own code traces too. But it fills its result block by block, and each step of a Loop would copy all of it.
"""

import sys
from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import replaces


@replaces("librosa.core.spectrum:stft", traced=True)
def _stft(
    y: Any,
    *,
    n_fft: Any = 2048,
    hop_length: Any = None,
    win_length: Any = None,
    window: Any = "hann",
    center: bool = True,
    dtype: Any = None,
    pad_mode: Any = "constant",
    out: Any = None,
) -> Any:
    librosa = sys.modules["librosa"]
    win_length = n_fft if win_length is None else win_length
    hop = win_length // 4 if hop_length is None else hop_length
    if out is not None or not librosa.util.is_positive_int(hop):
        return NotImplemented
    # librosa mirrors only the part of the signal that is in the last frames, which is too short after a long hop.
    if center and pad_mode not in ("constant", "edge") and (pad_mode != "reflect" or 2 * hop >= n_fft):
        return NotImplemented
    librosa.util.valid_audio(y)
    taper = librosa.util.pad_center(librosa.filters.get_window(window, win_length, fftbins=True), size=n_fft)
    padded = np.pad(y, [(0, 0)] * (y.ndim - 1) + [(n_fft // 2, n_fft // 2)], pad_mode) if center else y
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, -1)[..., ::hop, :]
    spectra = np.fft.rfft(frames * taper).astype(librosa.util.dtype_r2c(y.dtype) if dtype is None else dtype)
    return spectra.swapaxes(-1, -2)
