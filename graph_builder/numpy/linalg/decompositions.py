"""`numpy.linalg`'s decompositions."""

from typing import NamedTuple, NoReturn

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import SignatureError, UnsupportedError
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, real_part
from graph_builder.numpy.linalg import elimination
from graph_builder.numpy.linalg.matrix_operands import (
    from_real,
    linalg_dtype,
    matrices,
    mirrored,
    only_real,
    to_real,
    values_from_real,
)
from graph_builder.ops.composite.householder import QR
from graph_builder.ops.composite.spectral import Eigh, Svd


class QRResult(NamedTuple):
    Q: Var
    R: Var


class EighResult(NamedTuple):
    eigenvalues: Var
    eigenvectors: Var


class SVDResult(NamedTuple):
    U: Var
    S: Var
    Vh: Var


@implements("linalg.cholesky")
def cholesky(like: Var, a: AnyOperand, *, upper: bool = False) -> AnyVar:
    a = matrices(like, a, square=True)
    dtype = linalg_dtype(a)
    lower = elimination.cholesky(to_real(mirrored(a, lower=not upper), dtype))
    return from_real(lower.mT if upper else lower, dtype)


@implements("linalg.qr")
def qr(like: Var, a: AnyOperand, mode: str = "reduced") -> QRResult | Var:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(f"the mode of numpy.linalg.qr on a Var is 'reduced', 'complete' or 'r', not {mode!r}.")
    a = matrices(like, a)
    (*batch, m, n), dtype = a.shape, linalg_dtype(a)
    factors = QR(only_real(a, "qr"))
    r = factors.r.astype(dtype)
    if mode == "complete":
        r = xp.pad(r, [*[(0, 0)] * len(batch), (0, m - factors.rank_bound), (0, 0)]).with_shape([*batch, m, n])
    return r if mode == "r" else QRResult(factors.q(0, r.shape[-2]).astype(dtype), r)


def _from_triangle(a: AnyVar, which: str) -> AnyVar:
    if str(which).upper() not in ("L", "U"):
        raise SignatureError(f"UPLO is 'L' or 'U', not {which!r}.")
    return mirrored(a, lower=which.upper() == "L")


@implements("linalg.eigh")
def eigh(like: Var, a: AnyOperand, UPLO: str = "L") -> EighResult:  # noqa: N803
    a = matrices(like, a, square=True)
    parts = Eigh(real_part(_from_triangle(only_real(a, "eigh"), UPLO)), paired=0)
    return EighResult(*(part.astype(linalg_dtype(a)) for part in parts))


@implements("linalg.eigvalsh")
def eigvalsh(like: Var, a: AnyOperand, UPLO: str = "L") -> Var:  # noqa: N803
    a = matrices(like, a, square=True)
    dtype = linalg_dtype(a)
    return values_from_real(Eigh(to_real(_from_triangle(a, UPLO), dtype), paired=int(dtype.kind == "c"))[0], dtype)


@implements("linalg.eig", "linalg.eigvals", "roots")
def _general_eigenvalues(like: Var, a: AnyOperand) -> NoReturn:
    raise UnsupportedError(
        "the eigenvalues of a general matrix, and so a polynomial's roots, are real or complex depending on the data, "
        "which a model cannot express. For a symmetric matrix, use numpy.linalg.eigh or eigvalsh."
    )


@implements("linalg.svd")
def svd(
    like: Var, a: AnyOperand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Var:
    if not compute_uv:
        return singular_values(like, a, hermitian)
    a = matrices(like, a, square=hermitian)
    dtype = linalg_dtype(a)
    a = mirrored(a) if hermitian else a
    u, s, v = (part.astype(dtype) for part in Svd(only_real(a, "svd"), full=int(bool(full_matrices)), paired=0))
    return SVDResult(u, s, v.mT)


@implements("linalg.svdvals")
def svdvals(like: Var, x: AnyOperand) -> Var:
    return singular_values(like, x, hermitian=False)


def singular_values(like: Var, a: AnyOperand, hermitian: bool) -> Var:
    a = matrices(like, a, square=hermitian)
    dtype = linalg_dtype(a)
    real = to_real(mirrored(a) if hermitian else a, dtype)
    return values_from_real(Svd(real, full=0, paired=int(dtype.kind == "c"))[1], dtype)
