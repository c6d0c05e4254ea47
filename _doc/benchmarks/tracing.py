"""NumPy routines, traced once with a symbolic `n` and passed through `gb.optimize`, in onnxruntime beside NumPy itself.
Both use one thread, and the best of three runs counts. The first table has the slowest routines; one with no `n` is so
small that it times the calls alone. The second is the time that `gb.trace` takes for a program, and for one of ten
times as many statements.

Where a routine takes more than three times NumPy's time, the usual cause is one kernel of onnxruntime's, such as `TopK`
for a sort or `Compress` for the positions in a mask, or a loop with little work in each step."""

import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from harness import cpu_seconds, table
from routines import ROUTINES, Routine
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb

_STEPS = 200
_WORST = 8


def best_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(3))


def session(routine: Routine) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(gb.optimize(routine.traced()).SerializeToString(), options)


def times(routine: Routine) -> tuple[float, float]:
    """NumPy's seconds, and onnxruntime's."""
    feeds = routine.feeds(routine.size)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        in_numpy = best_seconds(partial(routine.function, *feeds.values()))
    return in_numpy, best_seconds(partial(session(routine).run, None, feeds))


def filled_by_columns(x: Any, steps: int) -> Any:
    out = np.empty((len(x), steps), np.float32)
    for k in range(steps):
        out[:, k] = x[:, 0] * k
    return out


def recurrence(x: Any, steps: int) -> Any:
    out = np.zeros((steps, 4), np.float32)
    for k in range(1, steps):
        out[k] = out[k - 1] * 0.5 + x[0]
    return out


def through_views(x: Any, steps: int) -> Any:
    first, flat = x.T[0], x.reshape(-1)
    for k in range(steps):
        first += k
        flat[flat > k] = 0
    return x


def tracing_seconds(program: Callable[[Any, int], Any], steps: int) -> float:
    def work() -> None:
        gb.trace(program)(gb.GraphBuilder().input("x", np.float32, ("n", 4)), steps)

    return cpu_seconds(work)


def report(names: list[str] | None = None) -> str:
    rows, ratios = {}, {}
    for name in names or ROUTINES:
        routine = ROUTINES[name]
        in_numpy, in_runtime = times(routine)
        size = f"{routine.size:,}" if any("n" in shape for _, shape in routine.arguments) else ""
        ratios[name] = in_runtime / in_numpy
        rows[name] = [name, size, f"{in_numpy * 1e3:.2f}", f"{in_runtime * 1e3:.2f}", f"{ratios[name]:.2f}"]
    shown = names or sorted(ratios, key=ratios.__getitem__, reverse=True)[:_WORST]
    growth = []
    for program in () if names else (filled_by_columns, recurrence, through_views):
        small, large = (tracing_seconds(program, steps) for steps in (_STEPS, 10 * _STEPS))
        growth.append([program.__name__, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"])
    return "\n\n".join(
        [
            f"In the geometric mean, {len(rows)} routines take {statistics.geometric_mean(ratios.values()):.2f} times "
            f"NumPy's time, and {sum(ratio > 3 for ratio in ratios.values())} take more than 3 times.",
            table(["routine", "n", "NumPy, ms", "onnxruntime, ms", "ratio"], [rows[name] for name in shown]),
            table(["program", f"{_STEPS} steps, s", f"{10 * _STEPS} steps, s", "ratio"], growth),
        ]
    )


if __name__ == "__main__":
    print(report(sys.argv[1:]))
