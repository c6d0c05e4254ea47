"""NumPy's operands as float64 matrices, and the results in NumPy's types."""

import numpy as np

from graph_builder.dims import Size, differ, maximum, same
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, ShapeError, UnsupportedError
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, ComplexVar, as_complex, as_operand, real_part
from graph_builder.types import DType


class MatrixShapeError(ShapeError, np.linalg.LinAlgError):
    """NumPy raises LinAlgError for an operand that is no matrix, or not square."""


def operand(like: Var, item: AnyOperand) -> AnyVar:
    """A Var or a ComplexVar, whose type and rank are known."""
    x = as_operand(like, item)
    if isinstance(x, Var):
        sizes(x)
        if dtype_of(x).kind not in "biuf":
            raise DTypeError(f"linear algebra takes numbers, not {x.dtype}.")
    return x


def matrices(like: Var, item: AnyOperand, square: bool = False) -> AnyVar:
    a = operand(like, item)
    if a.ndim < 2 or (square and differ(*a.shape[-2:])):
        what = "square matrix" if square else "matrix"
        raise MatrixShapeError(f"it takes a {what}, or a stack of them, not the shape {list(a.shape)}.")
    if square and not same(a.shape[-1], a.shape[-2]):  # two symbols may be equal: checked at run time
        n = min(a.shape[-2:], key=lambda size: not isinstance(size, int))
        a = with_sizes(a, n, n, "LinAlgError matrix is not square")
    return a


def with_sizes(a: AnyVar, rows: Size, columns: Size, reason: str) -> AnyVar:
    """`a`, guarded by a check that its matrices have these sizes."""
    if same(a.shape[-2:], (rows, columns)):
        return a
    if isinstance(a, ComplexVar):
        return ComplexVar(*(real_part(with_sizes(part, rows, columns, reason)) for part in (a.real, a.imag)))
    return require_equal(a, a.shape[-2:], (rows, columns), reason).with_shape([*a.shape[:-2], rows, columns])


def linalg_dtype(*operands: AnyVar) -> DType:
    """As in NumPy, the work is done in float64, and the result is narrow only if all operands are."""
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else np.float64 for x in operands))


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def to_real(a: AnyVar, dtype: DType) -> Var:
    """The real float64 form of a matrix. For a complex `dtype`, each entry x + iy becomes the block [[x, -y], [y, x]].

    Products, inverses and conjugate transposes keep that form, and each singular value occurs twice.
    """
    if dtype.kind != "c":
        return real_part(a).astype(np.float64)
    z = as_complex(real_part(a), a, np.complex128)
    *batch, m, n = z.shape
    blocks = xp.stack([xp.stack([z.real, -z.imag], -1), xp.stack([z.imag, z.real], -1)], -3)
    return blocks.reshape(*batch, 2 * m, 2 * n)


def from_real(a: Var, dtype: DType) -> AnyVar:
    return (ComplexVar(a[..., ::2, ::2], a[..., 1::2, ::2]) if dtype.kind == "c" else a).astype(dtype)


def values_from_real(values: Var, dtype: DType) -> Var:
    """The sorted eigenvalues or singular values, from those of `to_real`'s matrix."""
    return ((values[..., ::2] + values[..., 1::2]) / 2 if dtype.kind == "c" else values).astype(real_dtype(dtype))


def only_real(a: AnyVar, name: str) -> Var:
    if isinstance(a, ComplexVar):
        raise UnsupportedError(f"numpy.linalg.{name} is not supported on a complex array.")
    return a.astype(np.float64)


def mirrored(a: AnyVar, lower: bool = True) -> AnyVar:
    """The Hermitian matrix that one triangle defines. The other is never read."""
    if isinstance(a, ComplexVar):
        half = xp.tril(a.imag, -1) if lower else xp.triu(a.imag, 1)
        return ComplexVar(_symmetric(a.real, lower), half - half.mT)
    return _symmetric(a, lower)


def _symmetric(a: Var, lower: bool) -> Var:
    a = a.astype(np.float64)
    return xp.tril(a) + xp.tril(a, -1).mT if lower else xp.triu(a) + xp.triu(a, 1).mT


def rounding_error(like: Var, dtype: DType | type[np.float64], m: Size, n: Size) -> Var:
    """NumPy's default cutoff: below this fraction of the largest singular value, one counts as zero."""
    return as_var(like, maximum(m, n), np.float64) * float(np.finfo(dtype).eps)
