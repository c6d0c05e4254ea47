"""LightGBM, read from its text format. It compares and adds in float64."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import SignatureError, UnsupportedError, some_of
from graph_builder.frontends.boosters.columns import with_codes
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import best_class, sigmoid, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.tree_operands import accuracy_for, matrix, precision_of, squeezed, with_features
from graph_builder.frontends.trees.tables import Trees, below, set_bits, tree_of_each_node, with_category_splits
from graph_builder.frontends.trees.writer import leaf_values, total
from graph_builder.types import Array

_TINY = float(np.float32(1e-35))  # up to this magnitude a value is read as 0
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8  # the bits of decision_type
_LINKS = {
    **dict.fromkeys("custom regression regression_l1 huber fair quantile mape lambdarank rank_xendcg".split()),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], sigmoid),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], op.Exp),
    "multiclass": op.Softmax,
    "cross_entropy_lambda": lambda raw: xp.logaddexp(raw, 0),
}
_converts = partial(converts, takes=(Frame, Sparse), handles_nan=True)


class Dump:
    """The trees up to the best iteration, as lines of `key=numbers`."""

    def __init__(self, booster: Any) -> None:
        head, _, self._trees = booster.model_to_string().partition("\nend of trees")[0].partition("\nTree=0")
        self.header = dict(line.partition("=")[::2] for line in head.split("\n"))
        self.groups = int(self.header["num_tree_per_iteration"])

    def numbers(self, key: str, dtype: Any = np.int64) -> Array:
        """Those of all the trees, one after another."""
        text = " ".join(re.findall(f"\n{key}=(.*)", self._trees)).strip()
        return np.fromstring(text, dtype, sep=" ")


@_converts("lightgbm.Booster lightgbm.LGBMModel lightgbm.LGBMRegressor lightgbm.LGBMRanker", "predict")
def predict(estimator: Any, method: str, x: Data) -> Var:
    return squeezed(_output(estimator, x))


@_converts("lightgbm.LGBMClassifier", "predict predict_proba decision_function")
def classifier(estimator: Any, method: str, x: Data) -> Var:
    if method == "decision_function" or callable(estimator.objective_):
        return squeezed(_scores(estimator, x))
    probabilities = _probabilities(estimator, x)
    return probabilities if method == "predict_proba" else best_class(estimator.classes_, probabilities)


@shared
def _probabilities(estimator: Any, x: Data) -> Var:
    output = _output(estimator, x)
    return two_columns(output) if same(output.shape[1], 1) else output


def _booster(estimator: Any) -> Any:
    return getattr(estimator, "booster_", estimator)


@shared
def _dump(estimator: Any) -> Dump:
    if hasattr(estimator, "get_params") and estimator.get_params().get("pred_early_stop"):
        raise UnsupportedError("with pred_early_stop it leaves out trees row by row, which a model cannot.")
    return Dump(_booster(estimator))


def _output(estimator: Any, x: Data) -> Var:
    dump, raw = _dump(estimator), _scores(estimator, x)
    objective, *words = dump.header.get("objective", "custom").split()
    if objective not in _LINKS:
        raise UnsupportedError(f"the objective {objective!r} is not known.")
    options = dict(word.partition(":")[::2] for word in words)
    if "average_output" in dump.header:
        raw = raw / (len(dump.header["tree_sizes"].split()) // dump.groups)
    if (slope := float(options.get("sigmoid", 1))) != 1:
        raw = raw * slope
    if link := _LINKS[objective]:
        return link(raw)
    return raw * abs(raw) if "sqrt" in options else raw


@shared
def _scores(estimator: Any, x: Data) -> Var:
    dump = _dump(estimator)
    if isinstance(x, Frame) and not x.is_array:
        _check_names(x, dump.header["feature_names"].split(" "))
        x = with_codes(x, _booster(estimator).pandas_categorical)
    # An array of anything but floats is cast to float32.
    dtype = precision_of(x) if isinstance(x, Frame) or x.dtype.kind == "f" else np.float32
    if (is_linear := dump.numbers("is_linear")).any():
        if not is_linear.all():
            raise UnsupportedError("only some of its trees are linear.")
        return _linear_scores(dump, matrix(x, dtype))
    trees, features = _trees(dump, x, dtype)
    accuracy = accuracy_for(estimator, hasattr(estimator, "classes_"))
    return total(trees, features, accuracy, groups=np.arange(trees.count) % dump.groups)


def _check_names(x: Frame, fitted: list[str]) -> None:
    """LightGBM itself goes by position, whatever the columns are called."""
    names = [str(name).replace(" ", "_") for name in x.names]
    if names != fitted and fitted != [f"Column_{index}" for index in range(len(fitted))]:
        raise SignatureError(f"it was fitted on the columns {some_of(fitted)}, and is given {some_of(names)}.")


def _trees(dump: Dump, x: Data, dtype: Any) -> tuple[Trees, Var]:
    """The trees and the matrix that they read. The dump numbers a tree's splits from 0, and its leaves from -1."""
    splits = dump.numbers("num_leaves") - 1
    tree = tree_of_each_node(2 * splits + 1)
    is_split = np.repeat(np.tile([True, False], len(splits)), np.column_stack([splits, splits + 1]).ravel())

    def column(at_splits: Array, at_leaves: Any = 0) -> Array:
        result = np.empty(len(tree), np.result_type(at_splits, at_leaves))
        result[is_split], result[~is_split] = at_splits, at_leaves
        return result

    children = dump.numbers("left_child"), dump.numbers("right_child")
    left, right = (column(np.where(child < 0, np.repeat(splits, splits) + ~child, child), -1) for child in children)
    kind, threshold = column(dump.numbers("decision_type")), column(dump.numbers("threshold", float))
    is_categorical = kind & _CATEGORICAL != 0
    has_default = kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING) != 0
    nan_goes_left = np.where(has_default, kind & _DEFAULT_LEFT != 0, threshold >= 0) & ~is_categorical
    # A tiny value takes the side of 0.
    is_tiny = abs(threshold) <= _TINY
    threshold[is_tiny] = np.where(threshold[is_tiny] < 0, below(np.array(-_TINY)), _TINY)
    feature = column(dump.numbers("split_feature"))
    cover = column(dump.numbers("internal_count"), dump.numbers("leaf_count"))
    values = column(np.zeros(splits.sum()), dump.numbers("leaf_value", float))[:, None]
    trees = Trees(tree, left, right, feature, threshold, nan_goes_left, cover, values).linked()

    trees, features = with_features(trees, x, dtype)
    if (misses_zero := (kind & _ZERO_IS_MISSING != 0) & ~is_categorical).any():
        trees = replace(trees, feature=trees.feature + misses_zero * features.shape[1])
        features = op.Concat(features, xp.where(abs(features) <= _TINY, np.nan, features), axis=1)
    # A value is truncated to give its category, so 0 takes in what is above -1.
    sets = np.flatnonzero(is_categorical)
    return with_category_splits(trees, sets, *_categories(dump), lowest=np.nextafter(-1, 0)), features


def _categories(dump: Dump) -> tuple[Array, Array]:
    """The members of the sets of categories, each with the number of its set."""
    bounds = dump.numbers("cat_boundaries")  # each tree's start at 0
    lengths = np.diff(bounds)[bounds[1:] > 0]
    firsts = np.cumsum(lengths) - lengths
    words, bits = set_bits(dump.numbers("cat_threshold"))
    owners = np.searchsorted(firsts, words, "right") - 1
    return owners, (words - firsts[owners]) * 32 + bits


def _linear_scores(dump: Dump, x: Var) -> Var:
    """Each leaf has a linear model, and a plain value for a row that lacks one of its features."""
    trees, features = _trees(dump, x, x.dtype)
    leaves = leaf_values(trees.with_values(np.cumsum(trees.is_leaf) - 1), features)
    counts = dump.numbers("num_features")
    is_used = np.arange(counts.max(initial=1)) < counts[:, None]
    columns, weights = np.full(is_used.shape, x.shape[1]), np.zeros(is_used.shape)
    columns[is_used], weights[is_used] = dump.numbers("leaf_features"), dump.numbers("leaf_coeff", float)
    padded = xp.pad(x.astype(np.float64), [(0, 0), (0, 1)])
    inputs = op.GatherElements(padded, op.Flatten(op.Gather(columns, leaves)), axis=1)
    products = inputs.reshape(-1, trees.count, is_used.shape[1]) * op.Gather(weights, leaves)
    linear = products.sum(axis=2) + op.Gather(dump.numbers("leaf_const", float), leaves)
    terms = xp.where(xp.isnan(linear), op.Gather(dump.numbers("leaf_value", float), leaves), linear)
    return terms.reshape(-1, trees.count // dump.groups, dump.groups).sum(axis=1)
