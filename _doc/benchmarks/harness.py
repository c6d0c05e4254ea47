"""Clocks, child processes and tables, for every benchmark."""

import gc
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
_ROUNDS, _PATIENCE_SECONDS = 9, 12


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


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


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
