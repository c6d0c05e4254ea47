import numpy as np
import onnx
import pytest
import whisper_features
from oracle import run


def test_the_traced_features_are_numpys():
    audio = np.stack([whisper_features.chirp(1.5), whisper_features.chirp(1.5)[::-1] / 100])
    (found,) = run(whisper_features.with_features(), audio=audio)
    np.testing.assert_allclose(found, whisper_features.log_mel(audio), atol=1e-3, strict=True)


@pytest.mark.large
def test_the_features_are_the_published_extractors_and_reach_the_encoder():
    transformers = pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    encoder = onnx.load(hf_hub_download(whisper_features.REPOSITORY, whisper_features.ENCODER))
    for seconds, front in ((31, None), (3, encoder)):
        audio = whisper_features.chirp(seconds)
        wanted = extractor(audio, sampling_rate=whisper_features.RATE, return_tensors="np").input_features
        features, *hidden = run(whisper_features.with_features(front), audio=audio[None])
        np.testing.assert_allclose(features, wanted, atol=2e-4)
    np.testing.assert_allclose(hidden[0], run(encoder, input_features=wanted)[0], atol=2e-3)
