"""A model in a runtime: onnxruntime, by default with its graph optimizations off, or else a reference evaluator."""

import importlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graph_builder.emit.expanding import expand
from graph_builder.errors import RunError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.run.carriers import Carriers
from graph_builder.schemas import is_defined_by_user
from graph_builder.serde import saving

_IN_MEMORY = 2**29  # larger weights reach the runtime through a file


def _onnxruntime() -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        return None


class Runtime:
    """Loads a model once, and runs it on any number of feeds. Whatever the runtime raises becomes a `RunError`.

    `settings` are onnxruntime's session options and, where the name has a dot, its configuration entries. With
    `optimized` the model runs as it does for users, which only onnxruntime can show. `save` needs it too: it writes the
    file to load, in a way of the caller's own.
    """

    def __init__(
        self,
        model: Model,
        settings: Mapping[str, Any] | None = None,
        optimized: bool = False,
        save: Callable[[Model], Path] | None = None,
    ) -> None:
        if not all(tensor.is_readable for tensor in model.tensors()):
            raise RunError("the weights are in an external file. Give gb.load the model's path, not its proto.")
        model = _without_users_operators(model)
        onnxruntime = _onnxruntime()
        if (optimized or save) and not onnxruntime:
            raise RunError("measuring a model on feeds needs onnxruntime: pip install onnxruntime.")
        self._name = "onnxruntime" if onnxruntime else "the reference evaluator"
        self._carriers = Carriers()
        model = self._carriers.fitted(model)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            source: Any = Path(folder, "model.onnx")
            if save:
                source = save(model)
            elif onnxruntime and saving.weight_bytes(model) > _IN_MEMORY:
                saving.save_model(model, source, external_data=True)
            else:
                source = saving.to_proto(model)
            try:
                self._evaluator = _load(onnxruntime, source, settings or {}, optimized)
            except Exception as error:
                raise RunError(f"{self._name} cannot load the model: {_one_line(error)}") from None

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):  # the reference evaluator would warn of each NaN
                return self._carriers.results(self._evaluator.run(None, self._carriers.feeds(feeds)))
        except Exception as error:
            raise RunError(f"{self._name} cannot run the model: {_one_line(error)}") from None

    def end_profiling(self) -> Path:
        """The file of events that the setting `enable_profiling` asked for."""
        return Path(self._evaluator.end_profiling())


def _without_users_operators(model: Model) -> Model:
    """No runtime has their kernels, so their bodies run in their place."""

    def is_users(node: Node) -> bool:
        return bool(node.domain) and is_defined_by_user(node.domain, node.op_type) and not model.callee(node)

    if not any(map(is_users, model.nodes())):
        return model
    expanded = model.clone()
    for node, error in expand(expanded, is_users).items():
        raise RunError(f"{node.label} cannot run: {getattr(error, 'reason', error)}")
    return expanded


def _load(onnxruntime: Any, source: Any, settings: Mapping[str, Any], optimized: bool) -> Any:
    if onnxruntime is None:
        from graph_builder.run.reference import reference_evaluator

        return reference_evaluator(source)
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # between runs, NumPy needs the cores
    for name, setting in settings.items():
        options.add_session_config_entry(name, setting) if "." in name else setattr(options, name, setting)
    model = str(source) if isinstance(source, Path) else source.SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:500]
