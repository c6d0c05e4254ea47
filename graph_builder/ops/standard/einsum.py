"""Einsum."""

from __future__ import annotations

import math
import re
import string
from collections import Counter
from collections.abc import Iterator

from graph_builder import dims
from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.ops.axes import Sizes, broadcast_shapes, same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    costs,
    declare,
    gradient_of,
    infers,
)
from graph_builder.ops.tensor_ops import iota, only_where, spread, sum_to
from graph_builder.ops.transform_calls import Backward, Batch, Gradients

declare(Trait.WIDENS | Trait.WRAPS | Trait.IGNORES_SIGNEDNESS, "Einsum")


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
        sizes.update((letter, size) for letter, size in zip(letters, shape, strict=True) if not dims.same(size, 1))
    return len(terms) * math.prod(sizes.values())


def _terms(call: Call) -> tuple[list[str], str, list[str]]:
    """The terms and the result with a letter for each axis, and the letters that are left."""
    equation = call.attr("equation").replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    free = [letter for letter in string.ascii_letters if letter not in equation]
    spares = [
        len(shape) - len(term) + 1 if "." in term else 0
        for term, shape in zip(left.split(","), call.shapes(), strict=True)
    ]
    dotted = "".join(free[: max(spares)])
    right = right if arrow else "." + "".join(sorted(c for c in left if left.count(c) == 1 and c.isalpha()))
    terms = [
        term.replace(".", dotted[len(dotted) - spare :]) for term, spare in zip(left.split(","), spares, strict=True)
    ]
    return terms, right.replace(".", dotted), free[len(dotted) :]


@gradient_of("Einsum")
def einsum_gradient(call: Backward, dy: Operand) -> Gradients:
    op, (terms, result, _) = call.op, _terms(call)

    def gradient(index: int) -> Operand:
        term, shape, others = terms[index], call.shape(index), [i for i in range(len(terms)) if i != index]
        given = [result, *(terms[i] for i in others)]
        letters = "".join(letter for letter in dict.fromkeys(term) if letter in "".join(given))
        found = (
            op.Einsum(dy, *map(call.input, others), equation=f"{','.join(given)}->{letters}")
            if others or result
            else dy
        )
        sizes = dict(zip(letters, found.shape, strict=True))
        found = found.reshape(*(sizes.pop(letter, 1) for letter in term))
        found = sum_to(spread(found, list(map(dims.broadcast, found.shape, shape))), shape)
        for axis, letter in enumerate(term):
            if (first := term.index(letter)) != axis:  # a repeated letter reads only the diagonal
                rows, columns = (iota(op, shape[axis], each, len(term)) for each in (first, axis))
                found = only_where(op.Equal(rows, columns), found)
        return found

    return [gradient(index) if call.wants(index) else None for index in range(len(terms))]


@batching_of("Einsum")
def batched_einsum(call: Batch) -> Results:
    terms, result, (row, *_) = _terms(call)
    inputs = [call.rows(index) if call.is_batched(index) else call.input(index) for index in range(len(terms))]
    left = ",".join(row * call.is_batched(index) + term for index, term in enumerate(terms))
    return call.again(*inputs, equation=f"{left}->{row}{result}")


@batch_axes_of("Einsum")
def letters_of_the_result(call: Call) -> Iterator[BatchAxis]:
    terms, result, _ = _terms(call)
    for axis, letter in enumerate(result):
        if all(term.count(letter) < 2 for term in terms):
            yield BatchAxis([term.find(letter) for term in terms], [axis], broadcasts=range(len(terms)))
