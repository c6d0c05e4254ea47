"""`np.einsum` as a chain of matrix multiplications. Only operands of unknown rank are left to the operator Einsum.

onnxruntime's Einsum divides by zero on empty operands, which kills the process, and rounds its sums of integers.
"""

import math
import string
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from graph_builder import dims
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, compute, promoted
from graph_builder.numpy.common.static_types import AnyDType, xp

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order that NumPy numbers them
_TYPICAL_SIZE = 1000  # what a free size counts as, when the order of the products is chosen
_Label = str | int  # a letter, or the negative index of an axis within the ellipsis


class _Term(NamedTuple):
    array: Var
    labels: list[_Label]

    def size(self, label: _Label) -> dims.Size:
        size: dims.Size = self.array.shape[self.labels.index(label)] if label in self.labels else 1
        return size

    def aligned(self, labels: Sequence[_Label]) -> Var:
        """The axes in this order, with one of size 1 for each label that the term lacks."""
        x = self.array.transpose([self.labels.index(label) for label in labels if label in self.labels])
        return xp.expand_dims(x, [axis for axis, label in enumerate(labels) if label not in self.labels])

    def ends_in_own_label(self, other: "_Term") -> bool:
        return bool(self.labels) and self.labels[-1] not in other.labels

    def summed_to(self, kept: Sequence[_Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = self.array.sum(axes, self.array.dtype) if axes else self.array
        return _Term(total, [label for label in self.labels if label in kept])


def _equation(items: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The equation and operands of the sublist form: `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def term(numbers: Any) -> str:
        return "".join("..." if number is ... else _LETTERS[number] for number in numbers)

    result = f"->{term(items[-1])}" if len(items) % 2 else ""
    return ",".join(map(term, items[1::2])) + result, items[:-1:2]


@implements("einsum")
def einsum(like: Var, *operands: Any, dtype: AnyDType = None, order: str = "K", optimize: Any = False) -> Var:
    equation, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else _equation(operands)
    equation, arrays = equation.replace(" ", ""), promoted(like, [as_var(like, operand, dtype) for operand in given])
    mark = emitter_of(like).mark()
    by_operator = compute("Einsum", *arrays, equation=equation)  # its inference checks the equation and the sizes
    if any(x.shape is None for x in arrays):
        return by_operator
    emitter_of(like).rollback(mark)
    return _as_matmuls(equation, arrays)


def _labels(term: str, rank: int) -> list[_Label]:
    head, dots, tail = term.partition("...")
    return [*head, *range(len(head) + len(tail) - rank if dots else 0, 0), *tail]


def _as_matmuls(equation: str, arrays: Sequence[Var]) -> Var:
    left, arrow, right = equation.partition("->")
    terms = [_diagonals(x, _labels(term, x.ndim)) for x, term in zip(arrays, left.split(","), strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(key for key, count in Counter(left).items() if count == 1 and key.isalpha()))
    dotted = {label for term in terms for label in term.labels if isinstance(label, int)}
    result = _labels(right, len(right.replace("...", "")) + len(dotted))
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=lambda pair: _product_size(terms, pair, result))
        terms[i] = _contracted(terms[i], terms[j], _still_needed(terms, (i, j), result))
        del terms[j]
    return terms[0].summed_to(result).aligned(result)


def _still_needed(terms: Sequence[_Term], pair: tuple[int, int], result: Sequence[_Label]) -> list[_Label]:
    return [*result, *(label for index, term in enumerate(terms) if index not in pair for label in term.labels)]


def _product_size(terms: Sequence[_Term], pair: tuple[int, int], result: Sequence[_Label]) -> int:
    """The size of a pair's product. The pair with the smallest goes first."""
    a, b = (terms[index] for index in pair)
    kept = {*a.labels, *b.labels} & {*_still_needed(terms, pair, result)}
    return math.prod(max(_estimate(a.size(label)), _estimate(b.size(label))) for label in kept)


def _estimate(size: dims.Size) -> int:
    return size if isinstance(size, int) else _TYPICAL_SIZE


def _diagonals(x: Var, labels: list[_Label]) -> _Term:
    """Takes a diagonal for each repeated label, so that none is repeated."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            i, j = [axis for axis, each in enumerate(labels) if each == label][:2]
            x = require_equal(x.diagonal(0, i, j), [x.shape[i]], [x.shape[j]], "einsum needs a square for a diagonal")
            labels = [*(each for axis, each in enumerate(labels) if axis not in (i, j)), label]
    return _Term(x, labels)


def _contracted(a: _Term, b: _Term, kept: Sequence[_Label]) -> _Term:
    """The product of two terms, summed over the labels that are not kept."""
    a, b = a.summed_to([*kept, *b.labels]), b.summed_to([*kept, *a.labels])
    if a.ends_in_own_label(b) and not b.ends_in_own_label(a):  # so neither needs a Transpose
        a, b = b, a
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    labels = [*batch, *rows, *columns]
    if not inner or not (rows or columns):
        return _Term(a.aligned(labels + inner) * b.aligned(labels + inner), labels + inner).summed_to(labels)
    depth = [dims.broadcast(a.size(label), b.size(label)) for label in inner]
    front, height, width = [*map(a.size, batch)], [*map(a.size, rows)], [*map(b.size, columns)]
    x = xp.broadcast_to(a.aligned(batch + rows + inner), [*front, *height, *depth])
    y = xp.broadcast_to(b.aligned(batch + inner + columns), [*map(b.size, batch), *depth, *width])
    x = x.reshape([*front, math.prod(height), math.prod(depth)])
    product = x @ y.reshape([*map(b.size, batch), math.prod(depth), math.prod(width)])
    return _Term(product.reshape([*product.shape[:-2], *height, *width]), labels)
