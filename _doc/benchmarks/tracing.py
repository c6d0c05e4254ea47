"""NumPy routines, traced once with a symbolic `n` and passed through `gb.optimize`, in onnxruntime over NumPy itself
on one thread. `n` is each routine's own, mostly from hundreds to hundreds of thousands.

The optimizer was tuned on these routines, so other code tends to do worse. What takes several times NumPy's time is a
full sort, the positions in a mask, `Pow` and `Log` in float64, the decomposition of one matrix, and a nonlinear loop
with little work in each step.
"""

import sys
import warnings
from functools import partial

from harness import best_seconds, session
from reports import Headline, Report, spread
from routines import ROUTINES, Routine
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb


def measure(routine: Routine) -> float:
    feeds, run = routine.feeds(routine.size), session(gb.optimize(routine.traced())).run
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, numpys = best_seconds(partial(run, None, feeds), partial(routine.function, *feeds.values()), seconds=0.05)
    return ours / numpys


def report(names: list[str] | None = None) -> Report:
    ratios = {name: measure(ROUTINES[name]) for name in names or ROUTINES}
    slow = sum(ratio > 3 for ratio in ratios.values())
    return Report(
        [spread("over NumPy", {"routines": ratios}, worst=8), f"{slow} of them take more than 3 times NumPy's time."],
        [Headline(f"NumPy: running {len(ratios)} traced routines, optimized", "NumPy", ratios.values())],
    )


if __name__ == "__main__":
    report(sys.argv[1:])
