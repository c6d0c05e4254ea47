"""Clocks, sessions and child processes, for every benchmark."""

import gc
import math
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
_ROUNDS, _PATIENCE_SECONDS = 9, 12
ATTEMPTS = 3  # at a measurement whose control is off


def timed(work: Callable[[], object]) -> float:
    """The CPU seconds of one call."""
    start = time.process_time()
    work()
    return time.process_time() - start


def cpu_seconds(work: Callable[[], object]) -> float:
    """For work in Python, which must not pay for the garbage of what came before."""
    gc.collect()
    return timed(work)


def is_steady(seconds: float, control: float) -> bool:
    """Whether two measurements of the same thing agree."""
    return math.isclose(seconds, control, rel_tol=0.03)


def best_seconds(*works: Callable[[], object], rounds: int = 6, seconds: float = 0.2) -> list[float]:
    """The least CPU time of each work. They take turns, for at least so many rounds and seconds.

    The odd rounds are the control of the even ones: where their best times differ, it all goes on for as long again.
    """
    times: list[list[float]] = [[] for _ in works]
    for attempt in range(1, ATTEMPTS + 1):
        end = time.process_time() + seconds
        while len(times[0]) < attempt * rounds or time.process_time() < end:
            for work, taken in zip(works, times, strict=True):
                taken.append(timed(work))
        if all(is_steady(min(taken[::2]), min(taken[1::2])) for taken in times):
            break
    return [min(taken) for taken in times]


def session(model: Any, optimized: bool = True) -> Any:
    """Of a `ModelProto` or a path, with one thread."""
    import onnxruntime  # here, since it would count in every process's memory

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model if isinstance(model, str | Path) else model.SerializeToString(), options)


def peak_megabytes() -> float:
    """This process's peak resident memory. Unlike getrusage's, Linux's own figure leaves out the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _new_process() -> ProcessPoolExecutor:
    """So that no contestant runs on the heap, or the caches, that another one left."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., _T], *args: Any) -> _T:
    with _new_process() as process:
        return process.submit(function, *args).result()


def in_turns(
    function: Callable[..., _T], tools: Iterable[str], *args: Any, patience: float = _PATIENCE_SECONDS
) -> dict[str, list[_T]]:
    """Calls `function(tool, *args)` in a process for each tool. They take turns, so a slow spell hits all alike."""
    with ExitStack() as stack:
        processes = {tool: stack.enter_context(_new_process()) for tool in tools}
        results: dict[str, list[_T]] = {tool: [] for tool in processes}
        spent = dict.fromkeys(processes, 0.0)
        for tool in [*processes] * _ROUNDS:
            if spent[tool] < patience:
                start = time.perf_counter()
                results[tool].append(processes[tool].submit(function, tool, *args).result())
                spent[tool] += time.perf_counter() - start
    return results
