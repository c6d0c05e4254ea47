"""The ops of `ai.onnx.ml`: the shapes that onnx does not infer, and the lengths that their attributes must have."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.errors import OutOfRangeError, ShapeError, warn
from graph_builder.ops.argument_rules import canonicalizes
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.onnx_inference import infer_with_onnx
from graph_builder.ops.registry import (
    BatchAxis,
    Infer,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    declare,
    decomposes,
    infers,
)
from graph_builder.ops.tensor_ops import flat
from graph_builder.ops.trait_rules import all_axes, batch_axes_at, on_first_input
from graph_builder.schemas import ML_DOMAIN
from graph_builder.tensors import Tensor


class Runs(Enum):
    """With which wrong lengths onnxruntime still gives a result. Those get a warning, and not an error."""

    NEVER = auto()
    IF_LONGER = auto()
    ALWAYS = auto()


class Length(NamedTuple):
    name: str
    wanted: int
    reason: str
    runs: Runs = Runs.NEVER


Lengths: TypeAlias = Callable[[Call], Iterator[Length]]


def _count(call: Call, *names: str) -> int:
    """The number of entries in the first of these attributes that has any."""
    values = [call.attrs.get(name) for name in names]
    counts = [
        value.size if isinstance(value, Tensor) else len(value)
        for value in values
        if isinstance(value, (Tensor, tuple))
    ]
    return next(filter(None, counts), 0)


def _mismatches(call: Call, lengths: Lengths, tolerated: bool) -> Iterator[str]:
    with suppress(UnknownError):
        for name, wanted, reason, runs in lengths(call):
            count = _count(call, name)
            if count not in (0, wanted) and tolerated == (
                runs is Runs.ALWAYS or (runs is Runs.IF_LONGER and count > wanted)
            ):
                yield f"{name} has {count} entries, and needs {wanted}: {reason}."


def _with_lengths(*op_types: str, shapes: Infer = infer_with_onnx) -> Callable[[Lengths], Lengths]:
    """A rule names first the lengths that do not depend on the input's shape, which may not be known."""

    def register(lengths: Lengths) -> Lengths:
        @infers(*op_types, domain=ML_DOMAIN)
        def infer(call: Call) -> Fact | list[Fact]:
            for message in _mismatches(call, lengths, tolerated=False):
                raise ShapeError(message)
            return shapes(call)

        @canonicalizes(*op_types, domain=ML_DOMAIN)
        def warn_of_lengths(call: Call) -> None:
            if not any(_mismatches(call, lengths, tolerated=False)):
                for message in _mismatches(call, lengths, tolerated=True):
                    warn(f"{call.schema.name}: {message}")

        return lengths

    return register


def _samples(call: Call) -> Size:
    """A vector is one sample."""
    shape = call.shape()
    return shape[0] if len(shape) > 1 else 1


def _features(call: Call) -> int:
    shape = call.shape()
    if len(shape) not in (1, 2) or not isinstance(shape[-1], int):
        raise UnknownError
    return shape[-1]


def _classes(call: Call) -> int:
    if count := _count(call, "classlabels_ints", "classlabels_int64s", "classlabels_strings"):
        return count
    raise UnknownError


@infers("Normalizer", domain=ML_DOMAIN)
def same_shape(call: Call) -> Fact:
    return call.result(call.shape())


def regressor(call: Call) -> Fact:
    return call.result([_samples(call), call.attr("targets", 1)])


def support_vector_classifier(call: Call) -> list[Fact]:
    labels = TensorProto.STRING if call.attr("classlabels_strings") else TensorProto.INT64
    return [
        call.result([_samples(call)], elem_type=labels),
        call.result([_samples(call), None], elem_type=TensorProto.FLOAT),
    ]


def feature_vectorizer(call: Call) -> Fact:
    return call.result([_samples(call), sum(call.attr("inputdimensions", ())) or None])


@infers("DictVectorizer", domain=ML_DOMAIN)
def dict_vectorizer(call: Call) -> Fact:
    vocabulary = call.attr("string_vocabulary") or call.attr("int64_vocabulary", ())
    return call.result([1, len(vocabulary)], elem_type=getattr(infer_with_onnx(call)[0].type, "elem_type", 0))


@_with_lengths("Scaler", "Imputer", shapes=same_shape)
def one_or_one_for_each_feature(call: Call) -> Iterator[Length]:
    runs = Runs.ALWAYS if call.schema.name == "Imputer" else Runs.NEVER
    for name in call.attrs:
        if _count(call, name) > 1:
            yield Length(name, _features(call), "one for each feature, or else one for all", runs)


@_with_lengths("FeatureVectorizer", shapes=feature_vectorizer)
def one_width_for_each_input(call: Call) -> Iterator[Length]:
    yield Length("inputdimensions", len(call.inputs), "one for each input")


@_with_lengths("CategoryMapper")
def categories_in_pairs(call: Call) -> Iterator[Length]:
    yield Length("cats_strings", _count(call, "cats_int64s"), "one for each of cats_int64s")


@_with_lengths("LabelEncoder")
def keys_and_values_in_pairs(call: Call) -> Iterator[Length]:
    keys = _count(call, *(name for name in call.attrs if name.startswith("keys_")))
    yield from (Length(name, keys, "one for each key") for name in call.attrs if name.startswith("values_"))


@_with_lengths("ZipMap")
def one_label_for_each_score(call: Call) -> Iterator[Length]:
    yield from (Length(name, _features(call), "one for each column of X") for name in call.attrs)


@_with_lengths("LinearRegressor", shapes=regressor)
def linear_regressor(call: Call) -> Iterator[Length]:
    targets = call.attr("targets")
    yield Length("intercepts", targets, "one for each target", Runs.ALWAYS)
    yield Length("coefficients", targets * _features(call), "one for each target and feature", Runs.IF_LONGER)


@_with_lengths("LinearClassifier")
def linear_classifier(call: Call) -> Iterator[Length]:
    rows = _count(call, "intercepts") or _classes(call)
    for name in ("classlabels_ints", "classlabels_strings") if rows > 1 else ():  # one score serves two classes
        yield Length(name, rows, "one for each intercept", Runs.IF_LONGER)
    if _count(call, "intercepts"):
        yield Length("coefficients", rows * _features(call), "one for each intercept and feature", Runs.IF_LONGER)


@_with_lengths("SVMRegressor", shapes=regressor)
def support_vector_regressor(call: Call) -> Iterator[Length]:
    yield Length("kernel_params", 3, "gamma, coef0 and degree")
    if vectors := call.attr("n_supports"):
        yield Length("coefficients", vectors, "one for each support vector", Runs.IF_LONGER)
        yield Length("support_vectors", vectors * _features(call), "one for each vector and feature", Runs.IF_LONGER)
    else:
        yield Length("coefficients", _features(call), "one for each feature")


@_with_lengths("SVMClassifier", shapes=support_vector_classifier)
def support_vector_classes(call: Call) -> Iterator[Length]:
    yield Length("kernel_params", 3, "gamma, coef0 and degree")
    yield Length("prob_b", _count(call, "prob_a"), "one for each of prob_a")
    classes, vectors = _classes(call), sum(call.attr("vectors_per_class", ()))
    if not vectors:
        yield Length("coefficients", classes * _features(call), "one for each class and feature", Runs.IF_LONGER)
        return
    yield Length("vectors_per_class", classes, "one for each class")
    yield Length("rho", math.comb(classes, 2), "one for each pair of classes", Runs.IF_LONGER)
    yield Length("prob_a", math.comb(classes, 2), "one for each pair of classes", Runs.IF_LONGER)
    yield Length("coefficients", (classes - 1) * vectors, "one for each vector and other class", Runs.IF_LONGER)
    yield Length("support_vectors", vectors * _features(call), "one for each vector and feature", Runs.IF_LONGER)


def from_first_entries(call: Call) -> list[Fact]:
    """onnx reads nothing from these lists, which are slow to hand over whole."""
    columns = ("nodes_", "class_", "target_")
    lists = {name: each for name, each in call.attrs.items() if name.startswith(columns) and type(each) is tuple}
    return infer_with_onnx(replace(call, attrs=call.attrs | {name: each[:1] for name, each in lists.items()}))


@_with_lengths("TreeEnsemble")
@_with_lengths("TreeEnsembleClassifier", "TreeEnsembleRegressor", shapes=from_first_entries)
def trees(call: Call) -> Iterator[Length]:
    """The attributes are the columns of two tables, one of the nodes and one of the leaves' weights."""
    nodes = _count(call, "nodes_featureids")
    weights = _count(call, "leaf_targetids", "class_ids", "target_ids")
    for name in call.attrs:
        if name.startswith("nodes_") and nodes:
            is_optional = name.startswith(("nodes_hitrates", "nodes_missing"))
            yield Length(name, nodes, "one for each of nodes_featureids", Runs.ALWAYS if is_optional else Runs.NEVER)
        elif name.startswith(("leaf_", "class_", "target_")) and weights:
            yield Length(name, weights, "one for each weight of a leaf")
    for name in ("base_values", "base_values_as_tensor") if call.attr("n_targets") else ():
        yield Length(name, call.attr("n_targets"), "one for each target")
    if max(set(call.attr("nodes_featureids", ())), default=-1) < _features(call):
        return
    modes = call.attrs.get("nodes_modes")
    tests = zip(call.attr("nodes_featureids", ()), modes if isinstance(modes, tuple) else [""] * nodes, strict=False)
    if (last := max((feature for feature, mode in tests if mode != "LEAF"), default=-1)) >= _features(call):
        raise OutOfRangeError(f"a node tests the feature {last}, and X has {_features(call)}.")


declare(Trait.ZERO_GRADIENT, "Binarizer", domain=ML_DOMAIN)
declare(Trait.DISCONTINUOUS, "Binarizer", "LabelEncoder", "OneHotEncoder", domain=ML_DOMAIN)
declare(Trait.DISCONTINUOUS, "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", domain=ML_DOMAIN)
batching_of("Binarizer", "LabelEncoder", "CategoryMapper", "OneHotEncoder", domain=ML_DOMAIN)(on_first_input)
batch_axes_of("Binarizer", "LabelEncoder", "CategoryMapper", "OneHotEncoder", domain=ML_DOMAIN)(all_axes)
_ON_SAMPLES = """ArrayFeatureExtractor Imputer LinearClassifier LinearRegressor Normalizer SVMClassifier SVMRegressor
    Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"""


@batch_axes_of(*_ON_SAMPLES.split(), domain=ML_DOMAIN)
def samples(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, [0] if len(call.shape()) > 1 else [])


@decomposes("ArrayFeatureExtractor", domain=ML_DOMAIN)
def features_by_gathering(call: Call) -> Results:
    picked = call.op.Gather(call.input(), flat(call.input(1)), axis=-1)
    return picked.reshape(1, *picked.shape) if picked.ndim == 1 else picked


@decomposes("Scaler", domain=ML_DOMAIN)
def scaler_by_arithmetic(call: Call) -> Results:
    return (call.input().cast(TensorProto.FLOAT) - list(call.attr("offset", [0]))) * list(call.attr("scale", [1]))


@decomposes("LinearRegressor", domain=ML_DOMAIN)
def regressor_as_matmul(call: Call) -> Results:
    if call.attr("post_transform") != "NONE":
        return None
    weights = np.reshape(np.float32(call.attr("coefficients")), (call.attr("targets"), -1))
    x = call.input().cast(TensorProto.FLOAT).reshape(_samples(call), weights.shape[1])
    return x @ weights.T + list(call.attr("intercepts", [0]))
