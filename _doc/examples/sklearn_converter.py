"""Converters for two steps of a scikit-learn pipeline that `gb.from_sklearn` cannot trace."""

from bisect import bisect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import graph_builder as gb


class Quartiles(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The quartile that each value falls in. `bisect` is compiled code."""

    def fit(self, x: Any, y: Any = None) -> "Quartiles":
        self.edges_ = np.quantile(x, [0.25, 0.5, 0.75], axis=0).T
        return self

    def transform(self, x: Any) -> Any:
        return np.array([list(map(bisect, self.edges_, row)) for row in x])


@gb.converts(Quartiles)
def quartiles(estimator: Quartiles, method: str, x: gb.Var) -> Any:
    return (~(x[:, :, None] < estimator.edges_)).sum(axis=2)  # so NaN comes last, as for `bisect`


class ForestRank(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Adds a feature: the share of the training rows for which a forest predicts no more."""

    def fit(self, x: Any, y: Any) -> "ForestRank":
        self.forest_ = RandomForestRegressor(5, max_depth=3, random_state=0).fit(x, y)
        self.scores_ = np.sort(self.forest_.predict(x))
        return self

    def transform(self, x: Any) -> Any:
        ranks = np.array([bisect(self.scores_, score) for score in self.forest_.predict(x)])
        return np.column_stack([x, ranks / len(self.scores_)])


@gb.converts(ForestRank)
def forest_rank(estimator: ForestRank, method: str, x: gb.Var) -> Any:
    scores = gb.trace(estimator.forest_.predict)(x)  # this reaches the forest's own converter
    ranks = np.searchsorted(estimator.scores_, scores, side="right")
    return np.column_stack([x, ranks / len(estimator.scores_)])


def main() -> None:
    x, y = load_breast_cancer(return_X_y=True)
    pipeline = make_pipeline(Quartiles(), ForestRank(), LogisticRegression()).fit(x[:400], y[:400])
    found = gb.from_sklearn(pipeline, x[:5]).run({"X": x[400:]})["predict_proba"]
    difference = np.abs(found - pipeline.predict_proba(x[400:])).max()
    print(f"within {difference:.0e} of predict_proba on {len(found)} new rows")


if __name__ == "__main__":
    main()
