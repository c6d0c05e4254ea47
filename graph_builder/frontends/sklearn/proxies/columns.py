"""pandas' operations on one column, with its rules for gaps and dtypes. Other operands are Columns, Vars or scalars."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.frames import Column, is_text
from graph_builder.frontends.sklearn.operands import (
    as_tensor,
    encode,
    gaps_in,
    is_fed_as_text,
    is_gap,
    lookup,
    require_finite,
)
from graph_builder.frontends.sklearn.text.strings import has_any, lengths, normalized, stripped
from graph_builder.tracing.unsupported import refuse

_Pairs = list[tuple[Any, Any]]


def _values(x: Any) -> Any:
    return x.values if isinstance(x, Column) else x


def _holds_text(x: Any) -> bool:
    return isinstance(x, str) or (hasattr(x, "dtype") and is_text(x))


def _nullable(*operands: Any) -> Any:
    """The dtype of the first column whose gaps are pandas' NA, or None."""
    dtypes = (x.pandas_dtype for x in operands if isinstance(x, Column))
    return next((each for each in dtypes if type(getattr(each, "na_value", None)).__name__ == "NAType"), None)


def refuse_na(action: str, *operands: Any) -> None:
    if (nullable := _nullable(*(x for x in operands if isinstance(x, Column) and not x.is_filled))) is not None:
        refuse(f"{action} a column of {nullable} has NA for its gaps, which a model lacks. Use fillna first.")


def _result_dtype(function: Callable[..., Any], *operands: Any) -> Any:
    """pandas' own, for columns without rows."""
    series = sys.modules["pandas"].Series
    dtypes = (dtype_of(x) if isinstance(x, Column) else x.dtype if isinstance(x, Var) else None for x in operands)
    pairs = zip(operands, dtypes, strict=True)
    return function(*(x if dtype is None else series(dtype=dtype) for x, dtype in pairs)).dtype


def _of_nullables(function: Callable[..., Any], *operands: Any) -> Column:
    """Integers and booleans are held as floats too, for their gaps."""
    values, dtype = list(map(_values, operands)), _result_dtype(function, *operands)
    if dtype.kind == "b":
        refuse_na("a comparison of", *operands)
        are_booleans = (isinstance(x, Column) and dtype_of(x).kind == "b" for x in operands)
        return Column(None, function(*(x != 0 if is_so else x for x, is_so in zip(values, are_booleans, strict=True))))
    result = function(*values)
    if function in (np.floor_divide, np.remainder) and dtype.kind in "iu":
        result = xp.where((values[1] == 0) & (values[0] == values[0]), 0, result)
    is_filled = dtype.kind != "f" and all(
        x.is_filled or _nullable(x) is None for x in operands if isinstance(x, Column)
    )
    return Column(None, result, pandas_dtype=dtype, is_filled=is_filled)


def dtype_of(column: Column) -> Any:
    if column.pandas_dtype is not None:
        return column.pandas_dtype
    return sys.modules["pandas"].Series([""]).dtype if is_text(column) else column.dtype


def renamed(column: Column, name: Hashable) -> Column:
    return replace(column, name=name, source=None if column.source is None else column.values, position=None)


def elementwise(function: Callable[..., Any], *operands: Any) -> Column:
    if any(map(_holds_text, operands)):
        return _of_strings(function, *operands)
    levels = (getattr(x.pandas_dtype, "categories", None) for x in operands if isinstance(x, Column))
    if function not in (np.equal, np.not_equal) and any(
        x is not None and not x.is_monotonic_increasing for x in levels
    ):
        refuse(f"np.{function.__name__} cannot be converted for categories that have an order of their own.")
    if _nullable(*operands) is not None:
        return _of_nullables(function, *operands)
    values = list(map(_values, operands))
    if function in (np.floor_divide, np.remainder) and isinstance(values[1], Var) and values[1].dtype.kind in "iu":
        values[1] = values[1].astype(np.float64)  # pandas gives NaN or an infinity for a division by 0
    return Column(None, function(*values))


def _of_strings(function: Callable[..., Any], *operands: Any) -> Column:
    columns = [x for x in operands if isinstance(x, Column)]
    if function in (np.equal, np.not_equal):
        refuse_na("a comparison of", *operands)
        equal = xp.equal(*map(_values, operands))
        equal = equal & ~isna(columns[0]).values if columns[1:] else equal  # two gaps are not equal
        return Column(None, equal if function is np.equal else ~equal)
    if function is not np.add:
        refuse(f"np.{function.__name__} cannot be converted for a column of strings.")
    joined = xp.add(*(_values(x) if getattr(x, "joined", None) is None else x.joined for x in operands))
    result = joined
    for column in columns:
        result = result if column.is_filled else xp.where(gaps_in(column.values), "", result)
    return Column(None, result, None, _nullable(*operands), result is joined, joined)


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
        chosen = xp.where(_values(condition), branch(a), branch(b))
    is_filled = all(x.is_filled if isinstance(x, Column) else not isinstance(x, Var) and not is_gap(x) for x in (a, b))
    return Column(like.name, chosen, None, _nullable(a, b), is_filled)


def fillna(column: Column, value: Any) -> Column:
    if column.source is not None and column.dtype.kind in "biu":
        return column
    is_filled = value.is_filled if isinstance(value, Column) else not isinstance(value, Var) and not is_gap(value)
    if column.source is None or (is_text(column) and not isinstance(value, (str, Column, Var))):
        return Column(column.name, None, pandas_dtype="objects of several types")  # an error only if it is read
    filled = where(isna(column), value, column)
    hides_empty = column.hides_empty if column.is_filled else isinstance(value, str) and value != ""
    is_filled = is_filled or column.is_filled
    return replace(filled, pandas_dtype=column.pandas_dtype, is_filled=is_filled, hides_empty=hides_empty)


def clip(column: Column, lower: Any, upper: Any) -> Column:
    for bound, exceeds in (lower, np.less), (upper, np.greater):
        if isinstance(bound, (Column, Var)) or not is_gap(bound):
            column = where(exceeds(column.values, _values(bound)), bound, column)
    return column


def rounded(column: Column, decimals: int) -> Column:
    is_number = column.source is not None and column.dtype.kind in "iuf"
    return replace(column, source=xp.round(column.values, decimals), position=None) if is_number else column


def isin(column: Column, values: list[Any]) -> Column:
    if (nullable := _nullable(column)) is not None and not is_text(column):  # whose gaps are not NaN, nor None
        values = [each for each in values if each is nullable.na_value or not is_gap(each)]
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
    if column.dtype.kind == "f":  # Python's numbers are compared in the column's precision
        pairs = [(column.dtype.type(old) if type(old) is float else old, new) for old, new in pairs]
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
            held = x.astype(np.float32 if target.name == "Float32" else np.float64)
            return Column(column.name, held, None, target, column.is_filled or x.dtype.kind != "f")
        return Column(column.name, (require_finite(x, x) if target.kind in "iu" else x).astype(target))
    if target == np.dtype(object):
        return replace(column, pandas_dtype=target)
    if target.kind not in "OU" or x.dtype.kind not in "iuO":
        refuse(f"the column {column.name!r} cannot be converted from {dtype_of(column)} to {target}.")
    if not is_text(x):
        return Column(column.name, x.astype(str), is_filled=True)
    # Before version 3, pandas writes a gap out.
    return fillna(column, "nan") if isinstance(target, np.dtype) else replace(column, pandas_dtype=target)


def binned(
    column: Column, bins: Any, right: bool = True, labels: Any = None, *, include_lowest: bool = False
) -> Column:
    """`pandas.cut`, with the edges given."""
    pandas = sys.modules["pandas"]
    if np.ndim(bins) != 1 or isinstance(bins, pandas.IntervalIndex):
        refuse("pandas.cut can be converted where bins is a list of edges.")
    edges, x = np.asarray(bins), column.values
    places = (x[:, None] > edges if right else x[:, None] >= edges).sum(1)
    places = xp.where(x == edges[:1], 1, places) if include_lowest else places
    if labels is False:
        return Column(column.name, op.Gather(np.array([np.nan, *range(len(edges) - 1), np.nan]), places))
    dtype = pandas.cut(edges[:1], bins, right, labels, include_lowest=include_lowest).dtype
    names = [str(each) if is_fed_as_text(each) else each for each in dtype.categories]
    return Column(column.name, op.Gather(as_tensor(np.array([None, *names, None], object)), places), None, dtype)


def reduced(name: str, x: Var) -> Any:
    """Along the last axis, without the gaps."""
    if name in ("any", "all"):
        return getattr(xp, name)(xp.where(gaps_in(x), name == "all", x != 0), axis=-1)
    return getattr(xp, f"nan{name}")(x, axis=-1, **({"ddof": 1} if name in ("std", "var") else {}))


def lowered(column: Column) -> Column:
    joined = None if column.joined is None else normalized(column.joined, lowers=True)
    source = normalized(column.values, lowers=True)
    return Column(column.name, source, None, _nullable(column), column.is_filled, joined)


def _texts(column: Column, method: str) -> Var:
    if not column.is_filled:
        refuse(f'str.{method} tells the gaps in {column.name!r} from "", which a model cannot. Use fillna("") first.')
    return column.values


def length(column: Column) -> Column:
    return Column(column.name, lengths(_texts(column, "len")))


def strip(column: Column) -> Column:
    return Column(column.name, stripped(_texts(column, "strip")), is_filled=True)


def search(column: Column, method: str, parts: Sequence[str], na: object) -> Column:
    """`contains`, `startswith` or `endswith`, for any of the parts."""
    pattern = {"contains": ".*{}.*", "startswith": "{}.*", "endswith": ".*{}"}[method]
    texts = column.values if na is False and all(parts) else _texts(column, method)
    return Column(column.name, has_any(texts, parts, pattern))
