"""The ops of `ai.onnx.ml` whose shapes onnx does not infer."""

from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.onnx_inference import infer_with_onnx
from graph_builder.ops.registry import infers
from graph_builder.schemas import ML_DOMAIN


def _samples(call: Call) -> Size:
    """A vector is one sample."""
    shape = call.shape()
    return shape[0] if len(shape) > 1 else 1


@infers("Imputer", "Normalizer", "Scaler", domain=ML_DOMAIN)
def preprocessing(call: Call) -> Fact:
    return call.result(call.shape())


@infers("LinearRegressor", "SVMRegressor", domain=ML_DOMAIN)
def regressor(call: Call) -> Fact:
    return call.result([_samples(call), call.attr("targets", 1)])


@infers("SVMClassifier", domain=ML_DOMAIN)
def support_vector_classifier(call: Call) -> list[Fact]:
    labels = TensorProto.STRING if call.attr("classlabels_strings") else TensorProto.INT64
    return [
        call.result([_samples(call)], elem_type=labels),
        call.result([_samples(call), None], elem_type=TensorProto.FLOAT),
    ]


@infers("FeatureVectorizer", domain=ML_DOMAIN)
def feature_vectorizer(call: Call) -> Fact:
    return call.result([_samples(call), sum(call.attr("inputdimensions", ())) or None])


@infers("DictVectorizer", domain=ML_DOMAIN)
def dict_vectorizer(call: Call) -> Fact:
    vocabulary = call.attr("string_vocabulary") or call.attr("int64_vocabulary", ())
    return call.result([1, len(vocabulary)], elem_type=getattr(infer_with_onnx(call)[0].type, "elem_type", 0))
