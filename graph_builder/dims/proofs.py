"""Questions about sizes whose answer is a plain bool: True means proved, and False means false or not known.

`==` and `in` raise where the answer depends on the run, so the package's own code asks with these instead. The opposite
of `same` is therefore "may differ". That sizes do differ is what `differ` proves.
"""

from collections.abc import Iterable
from itertools import repeat

from graph_builder.dims.algebra import Dim
from graph_builder.dims.conditions import Condition, Truth

_SEQUENCES = (tuple, list)


def known(truth: Truth) -> bool:
    """Whether a comparison holds for all sizes that the model's assumptions allow."""
    return truth.decided() is True if isinstance(truth, Condition) else bool(truth)


def same(a: object, b: object) -> bool:
    """Whether two sizes are the same expression. Tuples and lists are compared item by item, and all else with `==`.

    >>> n = Dim("n")
    >>> same((n + n, 3), [2 * n, 3]), same(n, 3)
    (True, False)
    """
    if a is b:
        return True
    if type(a) is int and type(b) is int:
        return a == b
    if isinstance(a, Dim):
        return a.key == b.key if isinstance(b, Dim) else isinstance(b, str) and str(a) == b
    if isinstance(a, _SEQUENCES):
        return isinstance(b, _SEQUENCES) and len(a) == len(b) and all(map(same, a, b))
    return same(b, a) if isinstance(b, Dim) else bool(a == b)


def known_in(size: object, sizes: Iterable[object]) -> bool:
    """Whether one of `sizes` is the `same` as `size`."""
    if type(size) is int:  # the usual question is for a 0, a 1 or a -1, which no Dim is
        return size in [each for each in sizes if not isinstance(each, Dim)]
    return any(map(same, sizes, repeat(size)))
