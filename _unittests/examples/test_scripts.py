import demo
import numpy as np
import onnx
import pytest
import sentence_similarity
import sklearn_converter
from huggingface_hub import hf_hub_download
from like_sklearn import assert_like_sklearn
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline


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


def test_users_converters_give_the_pipelines_results():
    x, y = make_classification(400, random_state=0)
    steps = sklearn_converter.Quartiles(), sklearn_converter.ForestRank(), LogisticRegression()
    assert_like_sklearn(make_pipeline(*steps).fit(x[:200], y[:200]), x)
