"""Clocks, child processes and tables, for every benchmark."""

import gc
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")


def cpu_seconds(work: Callable[[], object], repeats: int = 7, patience: float = 4.0) -> float:
    """The best of several runs, and of fewer once they have taken `patience` seconds. The collector stays on."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < patience:
        gc.collect()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def peak_megabytes() -> float:
    """This process's peak resident memory. Unlike getrusage's, Linux's own figure leaves out the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def in_new_process(function: Callable[..., _T], *args: Any) -> _T:
    """So that no contestant runs on the heap, or the caches, that another one left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
