"""Runs a model in the runtime that a target names. Each lives in a child process, so a crash or a hang is a failure."""

import atexit
import os
import pickle
import runpy
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from installed_runtimes import environment

REAL_RUNTIMES = ("onnxruntime-1.18", "onnxruntime-1.20", "onnxruntime-1.23", "onnxruntime-web", "openvino")
_PATIENCE = 180  # seconds
_children = {}


class RealRuntimeError(AssertionError):
    pass


class LoadError(RealRuntimeError):
    pass


def run(target, model, feeds, optimized=True):
    """The outputs of a model, which is a proto, its bytes or its path. The runtime is installed on first use.

    The runtime has its default settings. Without `optimized`, onnxruntime's graph optimizations are off.
    """
    return run_each(target, model, [feeds], optimized)[0]


def run_each(target, model, trials, optimized=True):
    """The outputs for each set of feeds, from one session."""
    if not isinstance(model, bytes):
        model = os.path.abspath(model) if isinstance(model, str | Path) else model.SerializeToString()
    if target not in _children:
        pipe, command = subprocess.PIPE, [sys.executable, __file__, target]
        env = environment(target) | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        _children[target] = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, start_new_session=True)
    child = _children[target]
    try:
        pickle.dump((model, trials, optimized), child.stdin)
        child.stdin.flush()
        if not select.select([child.stdout], [], [], _PATIENCE)[0]:
            raise TimeoutError
        stage, reply = pickle.load(child.stdout)
    except BaseException as error:  # after which the replies would be out of step
        _stop(target)
        if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
            raise RealRuntimeError(f"{target} {'hung' if isinstance(error, TimeoutError) else 'crashed'}.") from None
        raise
    if stage:
        raise (LoadError if stage == "load" else RealRuntimeError)(f"{target} cannot {stage} the model: {reply}")
    return reply


class InRuntime:
    """Stands in for a session. Each run is the second at its sizes, for which a runtime has planned its memory."""

    def __init__(self, target, model):
        self._target, self._model = target, model.SerializeToString()

    def run(self, names, feeds):
        return run_each(self._target, self._model, [feeds, feeds])[1]


def _stop(target):
    with suppress(OSError), _children.pop(target) as child:
        os.killpg(child.pid, signal.SIGKILL)  # with node, which it may have started


@atexit.register
def _stop_all():
    for target in list(_children):
        _stop(target)


def _opener(target):
    if target.startswith("onnxruntime-1."):  # graph_builder does not import with the NumPy that 1.18 needs
        import onnxruntime

        assert onnxruntime.__version__.startswith(f"{target.removeprefix('onnxruntime-')}.")
        onnxruntime.set_default_logger_severity(4)
        worker = runpy.run_path(str(Path(__file__).parents[1] / "graph_builder" / "run" / "worker.py"))
        return lambda model, optimized: worker["open_session"](
            onnxruntime, model, {"intra_op_num_threads": 1}, optimized
        )
    if target == "onnxruntime-web":
        from graph_builder.targets.web_session import WebSession

        return WebSession
    from graph_builder.targets import find_target

    return lambda model, optimized: find_target(target).open(model)


def _serve(target):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    open_session = _opener(target)
    while sys.stdin.buffer.peek(1):
        model, trials, optimized = pickle.load(sys.stdin.buffer)
        stage = "load"
        try:
            session = open_session(model, optimized)
            stage = "run"
            reply = None, [list(session.run(None, feeds)) for feeds in trials]
        except Exception as error:
            reply = stage, " ".join(str(error).split())
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
