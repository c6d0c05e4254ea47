import demo
import numpy as np
import onnx
import pytest
import sentence_similarity
import sklearn_converter
from huggingface_hub import hf_hub_download
from oracle import run
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def test_the_demo_tells_each_step(capsys):
    demo.main()
    told = capsys.readouterr().out
    assert all(part in told for part in ("float32[batch, 3]", "the inner sizes differ", "Gemm", "of NumPy"))


@pytest.mark.large
def test_sentences_of_one_meaning_are_the_closest_and_padding_does_not_count():
    encoder = onnx.load(hf_hub_download(sentence_similarity.REPOSITORY, "onnx/model.onnx"))
    model = sentence_similarity.with_pooling(encoder)
    cat, kitten, rates, short = sentence_similarity.embed(model, [*sentence_similarity.SENTENCES, "Hello."])
    assert cat @ kitten > 0.5 > 0.2 > cat @ rates
    assert cat @ cat == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(short, sentence_similarity.embed(model, ["Hello."])[0], atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "classifier",
    [
        MLPClassifier((8, 8), tol=0.01, random_state=0),
        MLPClassifier((8,), activation="tanh", tol=0.01, random_state=0),
        RandomForestClassifier(7, max_depth=5, random_state=0),
    ],
    ids=["relu", "tanh", "forest"],
)
def test_a_converted_pipeline_matches_predict_proba(classifier, classes):
    x, y = make_classification(400, n_informative=6, n_classes=classes, random_state=0)
    pipeline = make_pipeline(StandardScaler(), PCA(5, whiten=classes == 2), classifier).fit(x[:200], y[:200])
    (found,) = run(sklearn_converter.to_builder(pipeline), X=x)
    np.testing.assert_allclose(found, pipeline.predict_proba(x), atol=1e-6)
