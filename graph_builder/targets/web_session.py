"""Runs models in onnxruntime-web. One process of node, with `web_worker.cjs`, serves all sessions.

A message is a header of JSON, and then the buffers whose `sizes` it lists.
"""

import atexit
import itertools
import json
import os
import subprocess
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graph_builder.errors import RunError
from graph_builder.serde.file_formats import read_proto
from graph_builder.serde.loader import Locator
from graph_builder.serde.reader import Reader
from graph_builder.types import Array

_REPLY = b"reply:"  # tells a reply from what the runtime prints
_INSTALL = "running a model in onnxruntime-web needs Node.js and, in the current folder, `npm install onnxruntime-web`."

_lock = threading.Lock()
_workers: dict[int, "_Worker"] = {}  # keyed by the parent's pid, since a fork needs its own


class WebSession:
    """A model's file or bytes, loaded with the default settings, or with the graph optimizations off."""

    def __init__(self, source: str | bytes, optimized: bool = True) -> None:
        self._source, self._optimized = source, optimized
        with _lock:
            self._load()

    def _load(self) -> None:
        request: dict[str, Any] = {"kind": "load", "optimized": self._optimized}
        if isinstance(self._source, str):
            request |= {"path": os.path.abspath(self._source), "files": _data_files(Path(self._source))}
        worker = _running_worker()
        number = next(worker.numbers)
        worker.ask(request | {"session": number}, [self._source] if isinstance(self._source, bytes) else [])
        self._worker, self._number = worker, number
        weakref.finalize(self, worker.released.append, number)

    def run(self, names: None, feeds: Mapping[str, Any]) -> list[Any]:
        buffers: list[bytes] = []
        described = [_described(name, feed, buffers) for name, feed in feeds.items()]
        with _lock:
            if self._worker is not _running_worker():  # it has crashed since
                self._load()
            reply, results = self._worker.ask({"kind": "run", "session": self._number, "feeds": described}, buffers)
        return [_array(tensor, results) for tensor in reply["outputs"]]


def _data_files(path: Path) -> dict[str, str]:
    """The path of each location that a model's external data has."""
    locator = Locator(path)
    Reader(locator.locate).model(read_proto(path))
    return {location: str(file.path) for location, file in locator.files.items()}


def _described(name: str, feed: object, buffers: list[bytes]) -> dict[str, Any]:
    if not isinstance(feed, np.ndarray | np.generic):
        raise RunError(f"onnxruntime-web takes tensors alone, and the feed {name!r} is a {type(feed).__name__}.")
    array = np.asarray(feed)
    if array.dtype.kind in "OSU":
        strings = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        return {"name": name, "type": "string", "shape": array.shape, "strings": strings}
    buffers.append(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return {"name": name, "type": array.dtype.name, "shape": array.shape, "buffer": len(buffers) - 1}


def _array(tensor: Mapping[str, Any], buffers: Sequence[bytes]) -> Array:
    if tensor["type"] == "string":
        return np.array(tensor["strings"], object).reshape(tensor["shape"])
    return np.frombuffer(buffers[tensor["buffer"]], tensor["type"]).reshape(tensor["shape"]).copy()


class _Worker:
    def __init__(self) -> None:
        command, pipe = ["node", str(Path(__file__).with_name("web_worker.cjs"))], subprocess.PIPE
        try:
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        except FileNotFoundError:
            raise RunError(_INSTALL) from None
        self.numbers = itertools.count()
        self.released: list[int] = []  # the sessions that node is yet to free

    def ask(self, request: dict[str, Any], buffers: Sequence[bytes]) -> tuple[dict[str, Any], list[bytes]]:
        released = [self.released.pop() for _ in range(len(self.released))]
        try:
            reply, results = self._exchange(request | {"released": released}, buffers)
        except (OSError, EOFError):
            reply, results = {"error": "it crashed.", "fatal": True}, []
        except BaseException:  # such as Ctrl-C, after which the replies would be out of step
            _stop()
            raise
        if reply.get("fatal"):
            _stop()
        if "error" in reply:
            raise RunError(_INSTALL) if reply.get("missing") else RuntimeError(reply["error"])
        return reply, results

    def _exchange(self, request: dict[str, Any], buffers: Sequence[bytes]) -> tuple[dict[str, Any], list[bytes]]:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        header = json.dumps(request | {"sizes": list(map(len, buffers))}).encode()
        requests.writelines([len(header).to_bytes(4, "little"), header, *buffers])
        requests.flush()
        line = next((each for each in replies if each.startswith(_REPLY)), b"")
        if not line.endswith(b"\n"):
            raise EOFError
        reply = json.loads(line.removeprefix(_REPLY))
        results = [replies.read(size) for size in reply["sizes"]]
        if list(map(len, results)) != reply["sizes"]:
            raise EOFError
        return reply, results


def _running_worker() -> _Worker:
    if (worker := _workers.get(os.getpid())) is None or worker.process.poll() is not None:
        _stop()
        worker = _workers[os.getpid()] = _Worker()
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with suppress(OSError), worker.process:
            worker.process.kill()
