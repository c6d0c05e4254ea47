"""Stands in for onnxruntime in a Python that it has no wheel for. Each session runs in the Python that `RUNTIME_PYTHON`
names, where this file serves the real one.
"""

import itertools
import os
import pickle
import subprocess
import sys
import threading
from types import SimpleNamespace


def _serve():
    del sys.path[0]  # this folder
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    sessions = {}

    def version():
        return onnxruntime.__version__

    def load(key, source, settings):
        options = onnxruntime.SessionOptions()
        for name, value in settings.items():
            if "." in name:
                options.add_session_config_entry(name, value)
            else:
                is_level = name == "graph_optimization_level"
                setattr(options, name, getattr(onnxruntime.GraphOptimizationLevel, value) if is_level else value)
        session = sessions[key] = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        sides = session.get_inputs(), session.get_outputs()
        return [[SimpleNamespace(name=each.name, shape=each.shape, type=each.type) for each in side] for side in sides]

    def run(key, names, feeds):
        return sessions[key].run(names, feeds)

    while sys.stdin.buffer.peek(1):
        closed, name, args = pickle.load(sys.stdin.buffer)
        for key in closed:
            sessions.pop(key, None)
        try:
            answer = {"version": version, "load": load, "run": run}[name](*args)
        except Exception as error:
            answer = RuntimeError(str(error))
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _ask(name, *args):
    with _lock:
        pickle.dump(([_closed.pop() for _ in _closed[:]], name, args), _server.stdin)
        _server.stdin.flush()
        answer = pickle.load(_server.stdout)
    if isinstance(answer, Exception):
        raise answer
    return answer


class SessionOptions(SimpleNamespace):
    add_session_config_entry = SimpleNamespace.__setattr__


class InferenceSession:
    def __init__(self, source, options=None, providers=None):
        self._key = next(_keys)
        self._inputs, self._outputs = _ask("load", self._key, source, dict(vars(options or SessionOptions())))

    def get_inputs(self):
        return self._inputs

    def get_outputs(self):
        return self._outputs

    def run(self, names, feeds, options=None):
        return _ask("run", self._key, names, feeds)

    def __del__(self):
        _closed.append(self._key)


def set_default_logger_severity(level):
    """The server is always quiet."""


RunOptions = SimpleNamespace
GraphOptimizationLevel = SimpleNamespace(**{name: name for name in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL")})
_lock, _keys, _closed = threading.Lock(), itertools.count(), []

if __name__ == "__main__":
    _serve()
else:
    _server = subprocess.Popen(
        [os.environ["RUNTIME_PYTHON"], __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    )
    __version__ = _ask("version")
