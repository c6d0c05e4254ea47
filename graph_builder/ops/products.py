"""Products of matrices and tensors."""

import math
import re
from collections import Counter

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.ops.axes import Sizes, broadcast_shapes, check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    new_at,
    put,
)
from graph_builder.ops.registry import Results, Trait, computes, costs, declare, infers
from graph_builder.types import Array

declare(Trait.BLIND_TO_SIGN, "MatMul", "Gemm")


@infers("MatMul")
def matmul(call: Call) -> Fact:
    a, b = call.ranked(0, 1, math.inf), call.ranked(1, 1, math.inf)
    same_size([a[-1], b[-2 if len(b) > 1 else 0]], "the inner sizes")
    return call.result([*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())])


@computes("MatMul", rounds=True)
def matmul_kernel(call: Call, a: Array, b: Array) -> Array:
    return a @ b


@costs("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul_cost(call: Call) -> Size:
    return 2 * math.prod(call.output_shape()) * call.shape()[-1]


@infers("Gemm", since=7)
def gemm(call: Call) -> Fact:
    a = call.ranked(0, 2) if call.schema.since < 29 else call.ranked(0, 1, math.inf)
    *rows, inner_a = (*a[:-2], *a[-2:][::-1]) if call.attr("transA") else a
    inner_b, columns = call.ranked(1, 2)[:: -1 if call.attr("transB") else 1]
    same_size([inner_a, inner_b], "the inner sizes")
    if call.operand(2):
        check_broadcasts_into(call.shape(2), (*rows, columns), "C")
    return call.result([*rows, columns])


@computes("Gemm", rounds=True)
def gemm_kernel(call: Call, a: Array, b: Array, c: Array | None = None) -> Array | None:
    a = a.mT if call.attr("transA") else a
    result: Array = call.attr("alpha") * (a @ (b.T if call.attr("transB") else b))
    if c is not None and call.attr("beta"):
        result = result + call.attr("beta") * c
    return result if call.dtype.kind == "f" else None


@new_at(11, "Gemm")
def required_bias(call: Call) -> None:
    if not call.operand("C"):
        put(call, "C", call.op.literal([0], call.input_type(0)))


@new_at(29, "Gemm")
def only_matrices(call: Call) -> Results:
    a, b, c, rank = call.input(), call.input(1), call.optional("C"), len(call.shape())
    if rank == 2:
        return None
    if call.attr("transA") and rank > 1:
        a = a.transpose(*range(rank - 2), rank - 1, rank - 2)
    y, alpha, beta = a @ (b.transpose(1, 0) if call.attr("transB") else b), call.attr("alpha"), call.attr("beta")
    y = y if alpha == 1 else y * alpha
    return y if c is None or not beta else y + (c if beta == 1 else c * beta)


@costs("Gemm")
def gemm_cost(call: Call) -> Size:
    inner = call.shape(1)[-1 if call.attr("transB") else 0]
    return math.prod(call.output_shape()) * (2 * inner + bool(call.operand(2)))


@infers("Einsum")
def einsum(call: Call) -> Fact:
    equation = call.attr("equation").replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    if not re.fullmatch(r"[A-Za-z.,]*(->[A-Za-z.]*)?", equation):
        raise SignatureError(f"the equation {call.attr('equation')!r} must be made of letters, commas, '...' and '->'.")
    terms, shapes = left.split(","), call.shapes()
    if len(terms) != len(shapes):
        raise ShapeError(f"the equation has {len(terms)} terms for {len(shapes)} inputs.")
    sizes: dict[str, list[Size]] = {}
    dotted: list[Sizes] = [()]
    for term, shape in zip(terms, shapes, strict=True):
        head, dots, tail = term.partition(".")
        spare = len(shape) - len(head) - len(tail)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"the term {term.replace('.', '...')!r} does not fit an input of rank {len(shape)}.")
        dotted.append(shape[len(head) : len(head) + spare])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[len(head) + spare :], strict=True):
            sizes.setdefault(letter, []).append(size)
    if not arrow:
        right = "." + "".join(
            sorted(letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha())
        )
    if not set(right) <= {".", *sizes} or len(set(right)) < len(right):
        raise ShapeError(f"the result {right!r} repeats a letter, or has one that no input has.")
    for letter, found in sizes.items():
        same_size([size for size in found if differ(size, 1)] or [1], f"the sizes of {letter!r}")
    merged = {letter: broadcast_shapes(*[[size] for size in found]) for letter, found in sizes.items()}
    merged["."] = broadcast_shapes(*dotted)
    return call.result([size for letter in right for size in merged[letter]])


@costs("Einsum")
def einsum_cost(call: Call) -> Size:
    """As if every combination of the letters were visited once."""
    terms = call.attr("equation").replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    sizes: dict[str | int, Size] = {}
    for term, shape in zip(terms, call.shapes(), strict=True):
        head, _, tail = term.partition(".")
        letters = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        sizes.update((letter, size) for letter, size in zip(letters, shape, strict=True) if size != 1)
    return len(terms) * math.prod(sizes.values())
