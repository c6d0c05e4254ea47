"""The columns of a DataFrame, as a booster reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import encode


def is_category(column: Column) -> bool:
    return column.pandas_dtype is not None and column.pandas_dtype.name == "category"


def with_codes(x: Frame, categories: Sequence[Sequence[Any]] | None) -> Frame:
    """Replaces each column of categories by its codes. If the booster kept no categories, the column's own count."""
    kept = iter(categories or [each.pandas_dtype.categories for each in x.columns if is_category(each)])
    return Frame(tuple(_codes(each, next(kept)) if is_category(each) else each for each in x.columns), x.rows)


def _codes(column: Column, categories: Sequence[Any]) -> Column:
    """A value that is none of the categories counts as missing."""
    if "" in list(categories):
        raise UnsupportedError(
            f'"" is a category of {column.name!r}, and a model takes it for a missing value. Rename it, and fit again.'
        )
    return Column(column.name, encode(column, categories, np.arange(len(categories), dtype=np.float32), np.nan))
