"""A model in a runtime: onnxruntime, with its graph optimizations or without, or else a reference evaluator."""

import importlib
import io
import re
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graph_builder.emit.expansion import without_composites, without_users_operators
from graph_builder.emit.legalization.nodes import NodeLegalization
from graph_builder.errors import RunError, UnsupportedError
from graph_builder.ir.model import Model
from graph_builder.run import isolation
from graph_builder.run.extended_dtypes import ExtendedDtypeAdapter, with_bfloat16_for_a_cpu
from graph_builder.run.worker import open_session
from graph_builder.serde import in_memory, saver, streaming
from graph_builder.targets import target_of_release
from graph_builder.targets.onnxruntime import check_version
from graph_builder.targets.target import Target

_IN_MEMORY = 2**29  # larger weights reach the runtime through a file
# A file and a line, and after them perhaps a function's signature, with its template arguments.
_PLACE = re.compile(
    r"\S+\.(?:cc|cpp|h):\d+ (?:[\w:<>,*& ]*::[\w<>,~ ]+\((?:[^()]|\([^()]*\))*\)(?:::<lambda[^>]*>)?(?: const)? "
    r"(?:\[with [^\]]*\] )?)?"
)


def _onnxruntime() -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        return None


def has_onnxruntime() -> bool:
    return _onnxruntime() is not None


def check_installed(target: Target) -> None:
    """Raises unless the installed onnxruntime is one of the releases that the target stands for."""
    check_version(target, getattr(_onnxruntime(), "__version__", None))


class LoadError(RunError):
    """The runtime is there, and does not load the model."""


class Runtime:
    """Loads a model once, and runs it on any number of feeds. Whatever the runtime raises becomes a `RunError`.

    `settings` are onnxruntime's session options and, where the name has a dot, its configuration entries. `optimized`
    asks for the default session, which users open, and the model then gets the workarounds that export applies.
    Without it, graph optimizations are off. `save` writes the file to load, in the caller's own way. An `isolated`
    model is loaded for each call, with no settings, in another process, so that a crash is only an error. Unless it
    `legalizes`, the nodes stay as they are. So they do with a `target`, which names the runtime.
    """

    def __init__(
        self,
        model: Model,
        settings: Mapping[str, Any] | None = None,
        optimized: bool = False,
        save: Callable[[Model], Path] | None = None,
        isolated: bool = False,
        legalizes: bool = True,
        target: Target | None = None,
    ) -> None:
        if not all(tensor.is_readable for tensor in model.tensors()):
            raise RunError("the weights are in an external file. Give gb.load the model's path, not its proto.")
        onnxruntime = None if target and target.open else _onnxruntime()
        model = runnable(model, workarounds=optimized) if legalizes and target is None else _with_standard_nodes(model)
        if (save or "enable_profiling" in (settings or {})) and not onnxruntime:
            raise RunError("measuring a model on feeds needs onnxruntime: pip install onnxruntime.")
        if target and not target.open:
            check_installed(target)
        opens = target.open if target else None
        self._name = target.name if target and opens else "onnxruntime" if onnxruntime else "the reference evaluator"
        self._adapter = ExtendedDtypeAdapter()
        model = model if opens else self._adapter.fitted(model)
        with ExitStack() as files:
            source: Any = None
            if save:
                source = str(save(model))
            elif (onnxruntime or opens) and in_memory.weight_bytes(model) > _IN_MEMORY:
                folder = files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                saver.save_model(model, source := str(Path(folder, "model.onnx")), external_data=True)
            elif onnxruntime or opens:
                streaming.write_model(model, serialized := io.BytesIO())
                source = serialized.getvalue()
            else:
                source = in_memory.to_proto(model)
            self._isolated = partial(isolation.run, source, optimized) if isolated and onnxruntime else None
            if self._isolated:
                weakref.finalize(self, files.pop_all().close)
                return
            try:
                self._evaluator: Any = opens(source) if opens else _load(onnxruntime, source, settings or {}, optimized)
            except RunError:
                raise
            except Exception as error:
                raise LoadError(f"{self._name} cannot load the model: {_reason(error)}") from None

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        (results,) = self.run_each([feeds])
        if isinstance(results, RunError):
            raise results
        return results

    def run_each(self, feeds: Sequence[Mapping[str, Any]]) -> list[list[Any] | RunError]:
        """For each feed, the results or the error."""
        carried = list(map(self._adapter.feeds, feeds))
        return [
            RunError(f"{self._name} cannot run the model: {_reason(reply)}")
            if isinstance(reply, str)
            else self._adapter.results(reply)
            for reply in (self._isolated(carried) if self._isolated else map(self._reply, carried))
        ]

    def _reply(self, feeds: Mapping[str, Any]) -> list[Any] | str:
        try:
            with np.errstate(all="ignore"):  # the reference evaluator would warn of each NaN
                return list(self._evaluator.run(None, feeds))
        except Exception as error:
            return str(error)

    def end_profiling(self) -> Path:
        """The file of events that the setting `enable_profiling` asked for."""
        return Path(self._evaluator.end_profiling())


def runnable(model: Model, workarounds: bool) -> Model:
    """The model with the nodes that export would write for the installed onnxruntime."""
    model = _with_standard_nodes(model)
    if not (onnxruntime := _onnxruntime()):
        return model
    legalization = NodeLegalization(None, workarounds, default=target_of_release(onnxruntime.__version__))
    model = legalization(with_bfloat16_for_a_cpu(model))
    legalization.raise_errors()
    return model


def _with_standard_nodes(model: Model) -> Model:
    try:
        return without_users_operators(without_composites(model))
    except UnsupportedError as error:
        raise RunError(str(error)) from None


def _load(onnxruntime: Any, source: Any, settings: Mapping[str, Any], optimized: bool) -> Any:
    if onnxruntime is None:
        from graph_builder.run.reference import reference_evaluator

        return reference_evaluator(source)
    return open_session(onnxruntime, source, dict(settings), optimized)


def _reason(error: Exception | str) -> str:
    """A runtime's message on one line, without C++ source locations.

    A long one is cut in the middle: the cause comes last.
    """
    text = _PLACE.sub("", " ".join(str(error).split()))
    return text if len(text) <= 900 else f"{text[:300]} ... {text[-600:]}"
