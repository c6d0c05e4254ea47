"""XGBoost, read from its JSON format. It compares with `<` and adds in float32."""

import json
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from graph_builder.dims import at_least, differ, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.frontends.boosters.columns import is_category, with_codes
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import Data
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, best_class, sigmoid, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.tree_operands import accuracy_for, matrix, squeezed, with_features
from graph_builder.frontends.trees.tables import Trees, below, tree_of_each_node, with_category_splits
from graph_builder.frontends.trees.writer import Accuracy, leaf_values, total
from graph_builder.types import Array

_AS_IT_IS = """reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:quantileerror
    binary:logitraw rank:pairwise rank:ndcg rank:map"""
_LINKS: dict[str, Callable[[Var], Var]] = {
    **dict.fromkeys(_AS_IT_IS.split(), lambda margin: margin),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], sigmoid),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"], op.Exp),
    "binary:hinge": lambda margin: (margin > 0).astype(np.float32),
    "multi:softmax": lambda margin: op.ArgMax(margin, axis=1).astype(np.float32),
    "multi:softprob": op.Softmax,
}
# The logistic function, in float32, is 0.5 up to this margin.
_UNDECIDED = 1.5 * 2**-24
_converts = partial(converts, takes=(Frame, Sparse), handles_nan=True)


class Dump:
    """What an estimator or a plain booster predicts with."""

    def __init__(self, estimator: Any) -> None:
        self.is_plain = not hasattr(estimator, "get_booster")
        self._booster = estimator if self.is_plain else estimator.get_booster()
        self._document = json.loads(self._booster.save_raw("json"))
        learner = self._document["learner"]
        self.objective, self.kind = learner["objective"]["name"], learner["gradient_booster"]["name"]
        self.missing = np.float32(np.nan if self.is_plain or estimator.missing is None else estimator.missing)
        self.features = self._booster.num_features()
        self.weights = learner["gradient_booster"].get("weight_drop")
        self.model = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
        self.trees = self.model.get("trees", [])
        # The estimators stop at the best iteration, and a plain booster does not.
        if self.trees and not self.is_plain and (best := learner["attributes"].get("best_iteration")):
            self.trees = self.trees[: self.model["iteration_indptr"][int(best) + 1]]

    def column(self, key: str, dtype: Any = np.int64) -> Array:
        """That of all the trees, one after another."""
        return np.fromiter(chain.from_iterable(tree[key] for tree in self.trees), dtype)

    def base_margin(self) -> Array:
        """The margin of an empty row without any trees. How `base_score` leads to it depends on the release."""
        from xgboost import Booster, DMatrix

        booster = self._booster
        if self.kind != "gblinear":
            counts = {"num_trees": "0", "num_parallel_tree": "1"}
            model = {"gbtree_model_param": counts, "trees": [], "tree_info": [], "iteration_indptr": [0]}
            learner = self._document["learner"] | {"gradient_booster": {"name": "gbtree", "model": model}}
            learner["learner_model_param"] = learner["learner_model_param"] | {"boost_from_average": "0"}
            text = json.dumps(self._document | {"learner": learner})
            booster = Booster({"nthread": 1}, model_file=bytearray(text, "utf-8"))
        row = DMatrix(np.full((1, self.features), np.nan), nthread=1)
        return np.ravel(booster.predict(row, output_margin=True, validate_features=False))


_dump = shared(Dump)


def _from_rows(booster: Any, method: str, rows: Any) -> Any:
    from xgboost import DMatrix

    return booster.predict(DMatrix(rows, enable_categorical=True))


@_converts("xgboost.XGBModel xgboost.XGBRegressor xgboost.XGBRanker", "predict")
@_converts("xgboost.Booster", "predict", reference=_from_rows)
def predict(estimator: Any, method: str, x: Data) -> Var:
    return squeezed(_output(estimator, x))


@_converts("xgboost.XGBClassifier", "predict_proba")
def predict_proba(estimator: Any, method: str, x: Data) -> Var:
    if _dump(estimator).objective == "multi:softmax":
        return op.Softmax(_margin(estimator, x))
    output = _output(estimator, x)
    return two_columns(output) if same(output.shape[1], 1) else output


@_converts("xgboost.XGBClassifier", "predict")
def predict_labels(estimator: Any, method: str, x: Data) -> Var:
    objective, margin = _dump(estimator).objective, _margin(estimator, x)
    if objective == "multi:softmax":
        return best_class(np.arange(margin.shape[1], dtype=np.int32), margin)
    if at_least(margin.shape[1], 2) and estimator.n_classes_ != 2:
        return best_class(np.arange(margin.shape[1]), _output(estimator, x))
    is_positive = margin > _UNDECIDED if _LINKS.get(objective) is sigmoid else _output(estimator, x) > 0.5
    return is_positive.astype(np.float64) if at_least(margin.shape[1], 2) else squeezed(is_positive).astype(np.int64)


@_converts("xgboost.XGBModel xgboost.XGBRegressor xgboost.XGBClassifier xgboost.XGBRanker", "apply")
def apply(estimator: Any, method: str, x: Data) -> Var:
    return squeezed(leaf_values(*_trees(_dump(estimator), _with_codes(estimator, x), None)))


def _accuracy(estimator: Any) -> Accuracy:
    has_labels = hasattr(estimator, "classes_") or _dump(estimator).objective in ("binary:hinge", "multi:softmax")
    return accuracy_for(estimator, has_labels)


@shared
def _output(estimator: Any, x: Data) -> Var:
    objective, margin = _dump(estimator).objective, _margin(estimator, x)
    if objective not in _LINKS:
        raise UnsupportedError(f"the objective {objective!r} is not known.")
    if objective == "multi:softprob" and _accuracy(estimator) is Accuracy.BITWISE:
        # Rounded as XGBoost rounds it, so that the same margins tie.
        powers = op.Exp((margin - op.ReduceMax(margin, axes=[1])).astype(np.float64)).astype(np.float32)
        return powers / op.ReduceSum(powers.astype(np.float64), axes=[1]).astype(np.float32)
    return _LINKS[objective](margin)


@shared
def _margin(estimator: Any, x: Data) -> Var:
    dump, x = _dump(estimator), _with_codes(estimator, x)
    if differ(x.shape[1], dump.features):
        raise ShapeError(f"it was fitted on {dump.features} features, and is given {x.shape[1]}.")
    start = dump.base_margin()
    if dump.kind == "gblinear":
        weights = np.array(dump.model["weights"], np.float32).reshape(-1, len(start))[:-1]
        present = partial(_without_gaps, missing=dump.missing)
        x = x.astype(np.float32).map(present) if isinstance(x, Sparse) else present(matrix(x, np.float32))
        return affine(x, weights, start)
    groups = np.array(dump.model["tree_info"][: len(dump.trees)])
    trees, features = _trees(dump, x, _values(dump, start, groups))
    return total(trees, features, _accuracy(estimator), start, groups)


def _without_gaps(x: Var, missing: np.float32) -> Var:
    return xp.where(xp.isnan(x) | (x == missing), 0, x)


def _values(dump: Dump, start: Array, groups: Array) -> Array:
    """What each node adds if it is a leaf."""
    widths = {max(int(each["tree_param"]["size_leaf_vector"]), 1) for each in dump.trees}
    if len(widths) != 1:
        raise UnsupportedError("its trees were grown with different multi_strategy." if widths else "it has no trees.")
    if (width := widths.pop()) > 1:
        return _vectors(dump, width)
    values = dump.column("split_conditions", np.float32)
    if dump.kind != "dart":
        return values
    tree = tree_of_each_node([len(each["left_children"]) for each in dump.trees])
    # The estimators add the base margin to each tree's value, and take it off again.
    values = values if dump.is_plain else (values + start[groups[tree]]) - start[groups[tree]]
    return np.array(dump.weights, np.float32)[tree] * values


def _vectors(dump: Dump, width: int) -> Array:
    """From release 3.2 on the leaves' vectors are a table of their own, whose row a leaf has for its right child."""
    if "leaf_weights" not in dump.trees[0]:
        return dump.column("base_weights", np.float32).reshape(-1, width)
    tables = [np.array(each["leaf_weights"], np.float32).reshape(-1, width) for each in dump.trees]
    pairs = zip(tables, dump.trees, strict=True)
    return np.concatenate([table.take(each["right_children"], axis=0, mode="clip") for table, each in pairs])


def _trees(dump: Dump, x: Data, values: Array | None) -> tuple[Trees, Var]:
    """The trees and the matrix that they read. Without `values`, a leaf gives its number."""
    tree = tree_of_each_node([len(each["left_children"]) for each in dump.trees])
    children = dump.column("left_children"), dump.column("right_children")
    is_set = (dump.column("split_type") == 1) & (children[0] >= 0)
    left, right = np.where(is_set, children[::-1], children)  # a set names the categories that go right
    threshold = below(dump.column("split_conditions", np.float32))
    nan_goes_left = dump.column("default_left", bool) ^ is_set
    feature = dump.column("split_indices")
    cover = dump.column("sum_hessian", np.float32) if "sum_hessian" in dump.trees[0] else np.zeros(len(tree))
    trees = Trees(tree, left, right, feature, threshold, nan_goes_left, cover, tree).linked()
    trees = trees.with_values(trees.positions.astype(np.float32) if values is None else values)

    owners = tree_of_each_node(dump.column("categories_sizes"))
    sets = dump.column("categories_nodes") + np.repeat(trees.roots, [len(t["categories_nodes"]) for t in dump.trees])
    is_live = is_set[sets[owners]]  # pruning makes a leaf of a split, and keeps its set
    trees = with_category_splits(trees, sets, owners[is_live], dump.column("categories")[is_live])
    trees, features = with_features(trees.reachable(), x, np.float32, absent=np.nan)
    return trees, features if np.isnan(dump.missing) else xp.where(features == dump.missing, np.nan, features)


def _with_codes(estimator: Any, x: Data) -> Data:
    if not isinstance(x, Frame):
        return x
    if type(estimator).__name__ == "XGBRanker":
        x = x.take(position for position, name in enumerate(x.names) if name != "qid")
    encodings = _dump(estimator).model.get("cats", {}).get("enc", [])
    return with_codes(x, [_categories(c, e) for c, e in zip(x.columns, encodings, strict=False) if is_category(c)])


def _categories(column: Column, encoding: dict[str, Any]) -> list[Any]:
    """Those that the booster was fitted with."""
    if "offsets" not in encoding:
        return list(encoding["values"])
    stored, offsets = np.array(encoding["values"]).astype(np.uint8).tobytes(), encoding["offsets"]
    # XGBoost takes the strings' lengths in characters for lengths in bytes, so it keeps whole only ASCII.
    own = list(column.pandas_dtype.categories)
    if not offsets or _as_stored(own) == (stored, offsets):
        return own
    if not stored.isascii():
        raise UnsupportedError(
            f"XGBoost garbles the categories of {column.name!r}, which are not ASCII. "
            "Give the column the dtype that it was fitted with."
        )
    return [stored[start:stop].decode() for start, stop in pairwise(offsets)]


def _as_stored(categories: list[Any]) -> tuple[bytes, list[int]]:
    offsets = np.cumsum([0, *(len(str(each)) for each in categories)]).tolist()
    return "".join(map(str, categories)).encode()[: offsets[-1]], offsets
