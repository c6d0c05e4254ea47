"""The script that `isolation` runs. It imports nothing of this package, so that it starts quickly."""

import importlib
import os
import pickle
import sys
from typing import Any


def open_session(onnxruntime: Any, source: str | bytes, settings: dict[str, Any], optimized: bool) -> Any:
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # between runs, NumPy needs the cores
    for name, setting in settings.items():
        options.add_session_config_entry(name, setting) if "." in name else setattr(options, name, setting)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _serve() -> None:
    """For each feed of each request, it replies with a list of results, or with the text of an error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    sys.path[:] = pickle.load(sys.stdin.buffer)
    onnxruntime = importlib.import_module("onnxruntime")
    while True:
        source, optimized, feeds = pickle.load(sys.stdin.buffer)
        session = None
        for feed in feeds:
            try:
                session = session or open_session(onnxruntime, source, {"intra_op_num_threads": 1}, optimized)
                reply = session.run(None, feed)
            except Exception as error:
                reply = str(error)
            pickle.dump(reply, replies)
            replies.flush()
        del source, session


if __name__ == "__main__":
    _serve()
