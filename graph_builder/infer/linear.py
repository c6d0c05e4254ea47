"""Products of matrices and tensors."""

import math
import re
from collections import Counter

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.infer.call import (
    Call,
    Fact,
    Sizes,
    broadcast_shapes,
    check_broadcasts_into,
    infers,
    same_size,
)


@infers("MatMul")
def matmul(call: Call) -> Fact:
    a, b = call.ranked(0, 1, math.inf), call.ranked(1, 1, math.inf)
    same_size([a[-1], b[-2 if len(b) > 1 else 0]], "the inner sizes")
    return call.result([*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())])


@infers("Gemm", since=7)
def gemm(call: Call) -> Fact:
    a = call.ranked(0, 2) if call.schema.since < 29 else call.ranked(0, 1, math.inf)
    *rows, inner_a = (*a[:-2], *a[-2:][::-1]) if call.attr("transA") else a
    inner_b, columns = call.ranked(1, 2)[:: -1 if call.attr("transB") else 1]
    same_size([inner_a, inner_b], "the inner sizes")
    if call.operand(2):
        check_broadcasts_into(call.shape(2), (*rows, columns), "C")
    return call.result([*rows, columns])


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
