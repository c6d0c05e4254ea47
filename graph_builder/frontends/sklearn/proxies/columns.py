"""pandas' operations on one column, with its rules for gaps and dtypes. Other operands are Columns, Vars or scalars."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.frames import Column, is_text
from graph_builder.frontends.sklearn.operands import as_tensor, encode, gaps_in, is_gap, lookup, require_finite
from graph_builder.frontends.sklearn.text.strings import lengths, normalized
from graph_builder.tracing.unsupported import refuse

_Pairs = list[tuple[Any, Any]]


def _values(x: Any) -> Any:
    return x.values if isinstance(x, Column) else x


def _holds_text(x: Any) -> bool:
    return isinstance(x, str) or (hasattr(x, "dtype") and is_text(x))


def _nullable(*operands: Any) -> Any:
    """The dtype of the first column of numbers whose gaps are pandas' NA, or None."""
    dtypes = (x.pandas_dtype for x in operands if isinstance(x, Column) and not x.is_filled)
    return next((each for each in dtypes if hasattr(each, "numpy_dtype") and each.kind in "biuf"), None)


def dtype_of(column: Column) -> Any:
    if column.pandas_dtype is not None:
        return column.pandas_dtype
    return sys.modules["pandas"].Series([""]).dtype if is_text(column) else column.dtype


def renamed(column: Column, name: Hashable) -> Column:
    return replace(column, name=name, source=None if column.source is None else column.values, position=None)


def elementwise(function: Callable[..., Any], *operands: Any) -> Column:
    if any(map(_holds_text, operands)):
        return _of_strings(function, *operands)
    values = list(map(_values, operands))
    if function in (np.floor_divide, np.remainder) and isinstance(values[1], Var) and values[1].dtype.kind in "iu":
        values[1] = values[1].astype(np.float64)  # pandas gives NaN or an infinity for a division by 0
    result, nullable = function(*values), _nullable(*operands)
    if nullable is not None and result.dtype == bool:
        refuse(f"comparing a column of {nullable} gives NA for its gaps, which a model lacks. Use fillna first.")
    return Column(None, result, pandas_dtype=nullable)


def _of_strings(function: Callable[..., Any], *operands: Any) -> Column:
    columns = [x for x in operands if isinstance(x, Column)]
    if function in (np.equal, np.not_equal):
        equal = xp.equal(*map(_values, operands))
        equal = equal & ~isna(columns[0]).values if columns[1:] else equal  # two gaps are not equal
        return Column(None, equal if function is np.equal else ~equal)
    if function is not np.add:
        refuse(f"np.{function.__name__} cannot be converted for a column of strings.")
    joined = xp.add(*(_values(x) if getattr(x, "joined", None) is None else x.joined for x in operands))
    result = joined
    for column in columns:
        result = result if column.is_filled else xp.where(gaps_in(column.values), "", result)
    return Column(None, result, is_filled=result is joined, joined=joined)


def isna(column: Column) -> Column:
    return Column(None, xp.zeros_like(column.values, bool) if column.is_filled else gaps_in(column.values))


def where(condition: Any, a: Any, b: Any) -> Column:
    """The dtype grows where it cannot hold a scalar exactly."""
    like = next(x for x in (a, b) if isinstance(x, Column))

    def branch(x: Any) -> Any:
        if isinstance(x, (Column, Var)):
            return _values(x)
        if is_gap(x):
            return "" if is_text(like) else np.nan
        if is_text(like) != _holds_text(x):
            refuse(f"the column {like.name!r} would hold both strings and numbers, such as {x!r}.")
        if is_text(like):
            return x
        narrow = np.asarray(x).astype(like.dtype)
        return narrow if narrow == np.asarray(x) else np.asarray(x)

    with np.errstate(all="ignore"):
        return Column(like.name, xp.where(_values(condition), branch(a), branch(b)), pandas_dtype=_nullable(a, b))


def fillna(column: Column, value: Any) -> Column:
    if column.source is not None and column.dtype.kind in "biu":
        return column
    is_filled = value.is_filled if isinstance(value, Column) else not isinstance(value, Var) and not is_gap(value)
    if column.source is None or (is_text(column) and not isinstance(value, (str, Column, Var))):
        return Column(column.name, None, pandas_dtype="objects of several types")  # an error only if it is read
    filled = where(isna(column), value, column)
    return replace(filled, pandas_dtype=column.pandas_dtype, is_filled=is_filled or column.is_filled)


def clip(column: Column, lower: Any, upper: Any) -> Column:
    for bound, exceeds in (lower, np.less), (upper, np.greater):
        if isinstance(bound, (Column, Var)) or not is_gap(bound):
            column = where(exceeds(column.values, _values(bound)), bound, column)
    return column


def rounded(column: Column, decimals: int) -> Column:
    is_number = column.source is not None and column.dtype.kind in "iuf"
    return replace(column, source=xp.round(column.values, decimals), position=None) if is_number else column


def isin(column: Column, values: list[Any]) -> Column:
    return Column(column.name, lookup(column.values, values, [0] * len(values)) == 0)


def mapped(column: Column, pairs: _Pairs) -> Column:
    table = as_tensor(np.array([*(new for _, new in pairs), None], object))
    return Column(column.name, op.Gather(table, lookup(column.values, [old for old, _ in pairs])))


def replaced(column: Column, pairs: _Pairs) -> Column:
    pairs = [
        (old, new)
        for old, new in pairs
        if column.source is not None and (is_gap(old) or isinstance(old, str) == is_text(column))
    ]
    if not pairs:
        return column
    if all(not is_gap(new) and isinstance(new, str) != is_text(column) for _, new in pairs):
        gap = [] if any(is_gap(old) for old, _ in pairs) else [(None, None)]
        table = as_tensor(np.array([new for _, new in pairs + gap], object))
        return Column(column.name, encode(column, [old for old, _ in pairs + gap], table))
    result, found = column, lookup(column.values, [old for old, _ in pairs])
    for position, (_, new) in enumerate(pairs):
        result = where(found == position, new, result)
    return result


def astype(column: Column, dtype: Any) -> Column:
    pandas = sys.modules["pandas"]
    target, x = pandas.api.types.pandas_dtype(dtype), column.values
    if target.name == "category":
        known = column if target.categories is None else where(isin(column, list(target.categories)), column, None)
        return replace(known, pandas_dtype=target)
    if target.kind in "biuf" and not (is_text(x) and target.kind == "b"):
        if is_text(x):
            x = op.Cast(xp.where(gaps_in(x), "NaN", x), to=np.float64)
        if not isinstance(target, np.dtype):
            return Column(column.name, x.astype(np.float64), pandas_dtype=target)
        return Column(column.name, (require_finite(x, x) if target.kind in "iu" else x).astype(target))
    if target == np.dtype(object):
        return replace(column, pandas_dtype=target)
    if target.kind not in "OU" or x.dtype.kind not in "iuO":
        refuse(f"the column {column.name!r} cannot be converted from {dtype_of(column)} to {target}.")
    if not is_text(x):
        return Column(column.name, x.astype(str), is_filled=True)
    # Before version 3, pandas writes a gap out.
    return fillna(column, "nan") if isinstance(target, np.dtype) else replace(column, pandas_dtype=target)


def reduced(name: str, x: Var) -> Any:
    """Along the last axis, without the gaps."""
    if name in ("any", "all"):
        return getattr(xp, name)(xp.where(gaps_in(x), name == "all", x != 0), axis=-1)
    return getattr(xp, f"nan{name}")(x, axis=-1, **({"ddof": 1} if name in ("std", "var") else {}))


def lowered(column: Column) -> Column:
    joined = None if column.joined is None else normalized(column.joined, lowers=True)
    return replace(
        column, source=normalized(column.values, lowers=True), position=None, pandas_dtype=None, joined=joined
    )


def length(column: Column) -> Column:
    if not column.is_filled:
        refuse(f'the length of a gap in {column.name!r} is NaN, and a model takes "" for one. Use fillna("") first.')
    return Column(column.name, lengths(column.values))
