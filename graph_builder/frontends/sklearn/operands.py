"""What most converters do with their input and their result: casts, checks, and lookups of categories and labels."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import ml, op, xp
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.frontends.sklearn.frames import Column, Frame, is_text
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

Data: TypeAlias = Var | Frame | Sparse
_Matrix = TypeVar("_Matrix", bound=Var | Sparse)
NOT_FINITE = "the input contains NaN or infinity, which the estimator does not accept"


def dense(x: Data) -> Var:
    return x if isinstance(x, Var) else x.toarray()


def floats(x: _Matrix) -> _Matrix:
    """As scikit-learn validates most inputs: float32 stays, and other numbers become float64."""
    if is_text(x):
        raise DTypeError("numbers are needed, and it is given strings. Encode them first.")
    return x if x.dtype == np.float32 else cast(_Matrix, x.astype(np.float64))


def has_nan(x: Var | Sparse) -> Var:
    """Whether any of the floats is NaN or an infinity. The sum is much faster than a reduction of booleans."""
    values = x.stored() if isinstance(x, Sparse) else x
    return op.IsNaN(op.ReduceSum(op.Sub(values, values), keepdims=0))


def require_finite(x: Var | Sparse, result: Var) -> Var:
    """A copy of `result` that fails the run if `x` holds NaN or an infinity."""
    if x.dtype.kind != "f":
        return result
    if is_text(result) and (node := result.value.producer) and node.op_type == "Gather" and not node.attrs:
        table, indices = (Var(emitter_of(result), each) for each in node.inputs if each)
        return op.Gather(table, require_finite(x, indices))  # which is much cheaper to copy than strings
    return assertion(has_nan(x), result, NOT_FINITE)


def is_gap(value: object) -> bool:
    """None, NaN, or pandas' NA."""
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def is_fed_as_text(value: object) -> bool:
    """A string, or one of the intervals that `pandas.cut` gives."""
    return isinstance(value, str) or type(value).__name__ == "Interval"


def _spellings(key: Any) -> list[str]:
    """pandas writes an interval between integers with floats where its column has gaps."""
    if isinstance(key, str) or not all(isinstance(end, Real) for end in (key.left, key.right)):
        return [str(key)]
    ends = [(float(end), int(end) if float(end).is_integer() else end) for end in (key.left, key.right)]
    return [str(type(key)(*pair, key.closed)) for pair in zip(*ends, strict=True)]


def gaps_in(x: Var) -> Var:
    if is_text(x):
        return lookup(x, [""]) == 0
    return op.IsNaN(x) if x.dtype.kind == "f" else xp.zeros_like(x, bool)


def as_tensor(values: Iterable[Any]) -> Array:
    """Labels or categories in a dtype that ONNX has. Among strings, a gap becomes ""."""
    array = np.asarray(values)
    if array.dtype.kind == "O":
        present = [value for value in array.flat if not is_gap(value)]
        gap = "" if all(isinstance(value, str) for value in present) else np.nan
        if gap != "" and any(isinstance(value, str) for value in present):
            raise UnsupportedError(f"a tensor cannot hold both strings and numbers, as in {present!r:.60}.")
        items = [gap if is_gap(value) else value for value in array.flat]
        array = np.array(items, object if gap == "" else None).reshape(array.shape)
    return array


def labels(classes: Iterable[Any], indices: Var) -> Var:
    """`classes[indices]`."""
    table = as_tensor(classes)
    is_identity = table.dtype.kind in "biu" and np.array_equal(table, np.arange(len(table)))
    return indices.astype(table.dtype) if is_identity else op.Gather(table, indices.astype(np.int64))


def lookup(x: Var, keys: Iterable[Any], values: Iterable[int] | None = None, default: int = -1) -> Var:
    """For each element the value of the key that it equals, by default that key's position. A gap equals a gap."""
    listed = list(keys)
    pairs = list(zip(listed, range(len(listed)) if values is None else map(int, values), strict=True))
    gaps = {value for key, value in pairs if is_gap(key) or key == ""}
    if len(gaps) > 1:
        raise UnsupportedError(
            'the categories have more than one of "", None and NaN, which are the same to a model. '
            "Use one of them for all gaps, and fit again."
        )
    table = {key: value for key, value in pairs if not is_gap(key) and is_fed_as_text(key) == is_text(x)}
    attributes: dict[str, Any]
    if x.dtype.kind == "f":
        x, table = x.astype(np.float64), table | {np.nan: min(gaps, default=default)}
        attributes = {"keys_tensor": np.array([*table], np.float64), "values_tensor": np.array([*table.values()])}
        return ml.LabelEncoder(x, default_tensor=np.array([default]), **attributes)
    if is_text(x):
        table = {text: value for key, value in table.items() for text in _spellings(key)}
        table[""] = min(gaps, default=default)
        attributes = {"keys_strings": [*table]}
    else:
        x, table = x.astype(np.int64), {key: value for key, value in table.items() if key % 1 == 0} or {0: default}
        attributes = {"keys_int64s": [*map(int, table)]}
    return ml.LabelEncoder(x, values_int64s=[*table.values()], default_int64=default, **attributes)


def encode(column: Column, categories: Iterable[Any], table: Array, unknown: Any = None) -> Var:
    """`table`'s entry for each value's category. For any other value it is `unknown`, or else the run fails."""
    listed = list(categories)
    if column.is_filled and any(each is None for each in listed):
        raise UnsupportedError(
            f"None is a category of {column.name!r}, since the imputer before it took only NaN for a gap. A model has "
            "one kind of gap: write them as NaN, or give the imputer missing_values=None, and fit again."
        )
    if column.hides_empty and any(isinstance(each, str) and not each for each in listed):
        raise UnsupportedError(
            f'"" is a category of {column.name!r}, but a model takes "" for a gap, which the step before fills. '
            "Write the empty strings as NaN or as a word, and fit again."
        )
    if {is_fed_as_text(each) for each in listed if not is_gap(each)} == {not is_text(column)}:
        given, known = ("strings", "numbers") if is_text(column) else ("numbers", "strings")
        raise DTypeError(f"the column {column.name!r} is given as {given}, and its categories are {known}.")
    positions = lookup(column.values, listed, default=len(listed))
    if unknown is None:  # the position is out of range, and the runtime's error quotes the node's name
        return op.Gather(table, positions, name=f"found an unknown category in the column {column.name!r}")
    return op.Gather(np.concatenate([table, np.full((1, *table.shape[1:]), unknown, table.dtype)]), positions)


def hstack(parts: Sequence[Data]) -> Data:
    """As SciPy joins them if one is sparse, and else as NumPy does. A vector counts as a column."""
    if any(isinstance(part, Sparse) for part in parts):
        return Sparse.hstack(part if isinstance(part, Sparse) else dense(hstack([part])) for part in parts)
    numbers = [part for part in parts if isinstance(part, Var) and not is_text(part)]
    if len(numbers) == len(parts):
        matrices = [op.Unsqueeze(part, axes=[1]) if part.ndim == 1 else part for part in numbers]
        dtype = np.result_type(*(each.dtype for each in matrices))
        if not parts[1:]:
            return matrices[0]
        return op.Concat(*(piece for each in matrices for piece in _pieces(each.astype(dtype))), axis=1)
    frames = [Frame.of(part) for part in parts if not isinstance(part, Sparse)]
    joined = Frame(tuple(column for frame in frames for column in frame.columns), frames[0].rows, is_array=True)
    if any(is_text(column) for column in joined.columns):
        return joined
    # Booleans beside numbers make an array of objects, which the next step reads as float64.
    has_objects = any(len({column.dtype == bool for column in frame.columns}) > 1 for frame in frames)
    return joined.toarray(np.float64 if has_objects else None)


def _pieces(x: Var) -> list[Var]:
    """The matrices that were joined side by side to make this one, so that they are copied only once."""
    node = x.value.producer
    if node is None or node.op_type != "Concat" or node.attrs["axis"] != 1:
        return [x]
    return [Var(emitter_of(x), each) for each in node.inputs if each]


def take_columns(x: Data, positions: Iterable[int]) -> Data:
    chosen = np.fromiter(positions, np.int64)
    if isinstance(x, Frame):
        return x.take(chosen)
    if np.array_equal(chosen, np.arange(x.shape[1])):
        return x
    if isinstance(x, Var):
        return op.Gather(x, chosen, axis=1)
    return x.select(chosen) if (np.diff(chosen) > 0).all() else Sparse.of(x.take(chosen))
