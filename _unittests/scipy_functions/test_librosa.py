import numpy as np
import pytest
from traced_like_scipy import Traced, assert_like_scipy

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore:n_fft=")]


@pytest.fixture
def librosa():
    return pytest.importorskip("librosa")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 32, "pad_mode": "reflect"},
        {"hop_length": 50, "pad_mode": "reflect", "window": "hamming"},
        {"hop_length": 100, "pad_mode": "edge", "dtype": np.complex128},
        {"n_fft": 65, "hop_length": 7, "win_length": 33, "pad_mode": "reflect"},
        {"pad_mode": "linear_ramp"},
        {"center": False},
    ],
)
def test_stft_at_each_length(librosa, options):
    sizes = [300, *range(1 if options.get("center", True) else 64, 260)]
    assert_like_scipy(lambda y: librosa.stft(y, **{"n_fft": 64} | options), (2, "n"), sizes=sizes, dtype="float32")


def test_features(librosa):
    def function(y):
        return librosa.feature.melspectrogram(y=y), librosa.feature.mfcc(y=y, sr=16_000, n_fft=512, n_mels=40)

    assert_like_scipy(function, ("n",), sizes=(5000, 1, 2048, 70_000), dtype="float32")


def test_all_frames_are_one_transform(librosa):
    traced = Traced(lambda y: librosa.feature.melspectrogram(y=y), ["float32"], [("n",)])
    assert str(traced.results[0].shape[1]) == "(n//512) + 1"
    assert not {"Loop", "If"} & {node.op_type for node in traced.model.graph.node}
