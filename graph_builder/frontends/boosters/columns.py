"""The columns of a DataFrame, as a booster reads them."""

from collections.abc import Sequence
from typing import Any

from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.tree_operands import category_codes


def is_category(column: Column) -> bool:
    return column.pandas_dtype is not None and column.pandas_dtype.name == "category"


def with_codes(x: Frame, categories: Sequence[Sequence[Any]] | None) -> Frame:
    """Replaces each column of categories by its codes. If the booster kept no categories, the column's own count."""
    kept = iter(categories or [each.pandas_dtype.categories for each in x.columns if is_category(each)])
    return Frame(tuple(category_codes(each, next(kept)) if is_category(each) else each for each in x.columns), x.rows)
