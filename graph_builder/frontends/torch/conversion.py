"""The state of converting one model: its builder, its checks, and the calls that could not be converted."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dsl.var import emitter_of
from graph_builder.emit.error_context import reason_of
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.frontends.torch.aliases import Alias, map_nested
from graph_builder.frontends.torch.checks import Checks
from graph_builder.frontends.torch.scalars import as_number
from graph_builder.frontends.torch.weights import Weights
from graph_builder.interop import native
from graph_builder.ir.origin import LIBRARIES, Origin
from graph_builder.numpy.complex.complex_var import AnyVar, as_complex

TORCH = os.path.dirname(torch.__file__) + os.sep
NOT_USERS = (*LIBRARIES, TORCH)
_MOST_PLACES = 3  # that are quoted for one failure


class Conversion:
    def __init__(self, opset: int) -> None:
        self.g = GraphBuilder(opset)
        self.like = self.g.constant(np.zeros((), np.int64))
        self.emitter = emitter_of(self.like)
        self.checks, self.weights = Checks(self.g), Weights(self.g)
        self.tracks_views = True  # which tensors share memory matters only to writes, and to calls that address it
        self.decomposing: list[object] = []  # the operators whose decompositions are running, outermost first
        self.state: list[str] = []  # the names of the module's tensors that it changes
        self.failures: dict[str, dict[str, str]] = {}  # for each reason, the lines that meet it, and their modules
        self._cause: BaseException | None = None  # the first error of a converter that is not one of ours

    @property
    def input_symbols(self) -> set[str]:
        return self.emitter.inference.symbols.declared

    @contextmanager
    def at(self, module: str, origin: Origin | None) -> Iterator[None]:
        """The nodes that are written inside belong to this submodule, and to this line."""
        outer, self.emitter.origin = self.emitter.origin, origin
        try:
            with self.emitter.namer.using(module and f"{module}/", ""):
                yield
        finally:
            self.emitter.origin = outer

    def constant(self, tensor: Any) -> AnyVar:
        """It belongs to the main graph, wherever it is first read."""
        with self.emitter.cursor.at(self.emitter.root), self.at("", self.emitter.origin):
            return self.weights.value_of(tensor)

    def failed(self, op: object, error: GraphBuilderError, example: Any) -> Any:
        """Notes a failure, and gives results of the right types, so that the calls after it are tried too."""
        self._cause = self._cause or error.__cause__
        origin, module = self.emitter.origin, self.emitter.scope[:-1]
        places = self.failures.setdefault(f"{op}: {reason_of(error)}", {})
        places.setdefault(origin.place if origin else "", module)
        return map_nested(self._placeholder, example)

    def _placeholder(self, example: Any) -> Any:
        def unknown(dtype: Any, shape: Sequence[None]) -> Any:
            return self.g.domain("unconverted").Unconverted(self.like, output_types=(dtype, shape))

        if not isinstance(example, torch.Tensor):
            return as_number(unknown(type(example), ()), example) if isinstance(example, (int, float)) else example
        value = unknown(example.dtype.to_real(), [None] * example.ndim if self.input_symbols else example.shape)
        return Alias(as_complex(value, value, native(example.dtype)) if example.is_complex() else value, example)

    def raise_failures(self) -> None:
        if not self.failures:
            return
        paragraphs = ["these calls cannot be converted. gb.converts registers a converter of your own."]
        for reason, places in self.failures.items():
            quoted = [f"{place}{module and f'  (module {module!r})'}" for place, module in places.items()]
            more = f"\n  and at {len(quoted) - _MOST_PLACES} more lines" if len(quoted) > _MOST_PLACES else ""
            paragraphs.append(f"{reason}{''.join(quoted[:_MOST_PLACES])}{more}")
        raise UnsupportedError("\n".join(paragraphs)) from self._cause
