"""Runs onnxruntime in another process, for models and feeds on which it may crash. One process serves all calls."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from graph_builder.run import worker

_lock = threading.Lock()
_workers: dict[int, "subprocess.Popen[bytes]"] = {}  # keyed by the parent's pid, since a fork needs its own


def run(source: str | bytes, optimized: bool, feeds: Sequence[Mapping[str, Any]]) -> list[list[Any] | str]:
    """For each feed, the results or the text of an error."""
    replies: list[list[Any] | str] = []
    with _lock:
        while len(replies) < len(feeds):
            try:
                process = _running_worker()
                assert process.stdout
                _send(process, (source, optimized, feeds[len(replies) :]))
                while len(replies) < len(feeds):
                    replies.append(pickle.load(process.stdout))
            except (OSError, EOFError, pickle.UnpicklingError):
                _stop()
                replies.append("it crashed.")
            except BaseException:  # such as Ctrl-C, after which the replies would be out of step
                _stop()
                raise
    return replies


def _running_worker() -> "subprocess.Popen[bytes]":
    if (process := _workers.get(os.getpid())) is None or process.poll() is not None:
        _stop()
        command, pipe = [sys.executable, "-I", worker.__file__], subprocess.PIPE  # -I keeps its folder off the path
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        _workers[os.getpid()] = process
        _send(process, sys.path)
    return process


def _send(process: "subprocess.Popen[bytes]", message: object) -> None:
    assert process.stdin
    pickle.dump(message, process.stdin)
    process.stdin.flush()


@atexit.register
def _stop() -> None:
    if process := _workers.pop(os.getpid(), None):
        with suppress(OSError), process:
            process.kill()
