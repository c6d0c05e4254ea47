"""Under `np.errstate(invalid="raise")` and the like, a ufunc is followed by a check for what NumPy would raise."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graph_builder.tracing.handlers import perform

_POLES = {"log1p": 1, "arctanh": 1}  # the magnitude of the operand at which a ufunc divides by zero, if it is not 0


def check_result(ufunc: np.ufunc, operands: Sequence[object], result: Any) -> None:
    """A NaN or an infinity is an error where no operand has one. Underflow goes unnoticed."""
    raised = {kind for kind, action in np.geterr().items() if action == "raise"} - {"under"}
    if not raised or getattr(getattr(result, "dtype", None), "kind", "") not in ("f", "c"):
        return

    def anywhere(test: np.ufunc, *more: object) -> Any:
        return reduce(np.logical_or, (perform(test, (perform(np.abs, (each,)), *more)) for each in operands))

    with np.errstate(all="ignore"):  # these are ufuncs too
        is_new = np.isinf(result) & ~anywhere(np.isinf)
        at_pole = anywhere(np.equal, _POLES.get(ufunc.__name__, 0))
        errors = {
            "invalid": (np.isnan(result) & ~anywhere(np.isnan), "invalid value"),
            "divide": (is_new & at_pole, "divide by zero"),
            "over": (is_new & ~at_pole, "overflow"),
        }
    for kind in sorted(raised):
        found, text = errors[kind]
        perform("python.raise_unless", (~found.any(), FloatingPointError(f"{text} encountered in {ufunc.__name__}")))
