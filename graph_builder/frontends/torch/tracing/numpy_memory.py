"""Tensors that share their memory with a NumPy array, to which the model's code may write without a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from graph_builder.frontends.torch.aliases import Alias, flattened
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.tracing.torch_functions import UncapturableError


class NumpyMemory:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._seen: dict[Alias, Any] = {}  # a copy of what each held when the model last took its value
        self._overwritten: dict[Alias, Any] = {}  # and of what it held before torch first wrote to it

    def add(self, tensor: Any) -> Alias:
        copy = tensor.clone()
        alias = Alias(self._conversion.constant(copy), tensor)
        alias.is_constant, self._seen[alias] = True, copy
        return alias

    def before_reads(self, arguments: Any) -> None:
        """Takes over what NumPy has written."""
        for alias in self._among(arguments):
            if torch.allclose(alias.example, self._seen[alias], 0, 0, equal_nan=True):
                continue
            self._seen[alias] = copy = alias.example.clone()
            if not alias.is_constant:
                raise UncapturableError("both NumPy and torch write to one array. Clone what torch.from_numpy gives.")
            alias.write(self._conversion.constant(copy))

    def after_writes(self, targets: Any) -> None:
        for alias in self._among(targets):
            self._overwritten.setdefault(alias, self._seen[alias])
            self._seen[alias] = alias.example.clone()

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """The array may be the module's."""
        try:
            yield
        finally:
            for alias, content in reversed(self._overwritten.items()):
                alias.example.copy_(content)

    def _among(self, items: Any) -> set[Alias]:
        return self._seen.keys() & {each.base for each in flattened(items) if type(each) is Alias}
