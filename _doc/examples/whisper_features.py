"""Whisper's log-mel features in plain NumPy, traced in front of its encoder, so that one model takes raw audio."""

from typing import Any

import numpy as np
import onnx

import graph_builder as gb

REPOSITORY, ENCODER = "Xenova/whisper-tiny", "onnx/encoder_model.onnx"
RATE, WINDOW, HOP, BANDS = 16_000, 400, 160, 80
SAMPLES = 30 * RATE


def mel_filters() -> Any:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = mels * 200 / 3
    edges[mels >= 15] = 1000 * np.exp(step * (mels[mels >= 15] - 15))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    filters = np.array([np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)])
    return (filters * 2 / (edges[2:] - edges[:-2])[:, None]).astype(np.float32)


def log_mel(audio: Any) -> Any:
    """From `[batch, samples]` at 16 kHz to `[batch, 80, 3000]`. Each clip is cut or padded to 30 seconds."""
    clips = np.zeros((len(audio), SAMPLES), np.float32)
    length = min(audio.shape[1], SAMPLES)
    clips[:, :length] = audio[:, :length]
    padded = np.pad(clips, ((0, 0), (WINDOW // 2, WINDOW // 2)), "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW, axis=1)[:, :SAMPLES:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1].astype(np.float32))) ** 2
    features = np.log10(np.maximum(power @ mel_filters().T, 1e-10))
    np.maximum(features, features.max(axis=(1, 2), keepdims=True) - 8, out=features)
    features += 4
    features /= 4
    return features.transpose(0, 2, 1)


def with_features(encoder: onnx.ModelProto | None = None) -> onnx.ModelProto:
    """The model from `audio` to `features`, and with an encoder, on to `hidden`."""
    g = gb.GraphBuilder(18)
    features = g.output(gb.trace(log_mel)(g.input("audio", np.float32, ("batch", "samples"))), "features")
    if encoder is not None:
        hidden, *_attentions = g.embed(encoder, features)
        g.output(hidden, "hidden")
    return g.to_onnx(optimize=True)


def chirp(seconds: float) -> Any:
    """A rising tone over faint noise."""
    time = np.arange(int(seconds * RATE)) / RATE
    noise = np.random.default_rng(0).normal(0, 0.01, time.shape)
    return (0.5 * np.sin(2 * np.pi * (100 + 100 * time) * time) + noise).astype(np.float32)


def main() -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    model = with_features(onnx.load(hf_hub_download(REPOSITORY, ENCODER)))
    audio = chirp(5)[None]
    features, hidden = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"audio": audio})
    print(f"audio {audio.shape} -> features {features.shape} -> hidden {hidden.shape}")
    print(f"The features are within {np.abs(features - log_mel(audio)).max():.0e} of NumPy's.")


if __name__ == "__main__":
    main()
