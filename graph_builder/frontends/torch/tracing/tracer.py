"""Runs torch code on proxies, and converts each call of an operator as it is made."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.fx.experimental._config as symbolic_config
from torch.utils._python_dispatch import TorchDispatchMode

from graph_builder.dims import Condition, Dim, Truth, same
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aliases import Alias, Number, flattened, map_nested
from graph_builder.frontends.torch.arguments import bind, is_in_place, run_on_examples, written_by
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.registry import Operator, aten
from graph_builder.frontends.torch.tracing.proxies import SYMBOLIC, Guards, Proxy, SymbolicNode

ConvertCall = Callable[[Conversion, Operator, Sequence[Any], Any], Any]

_LAYOUT_QUERIES = frozenset(
    [aten.is_contiguous, aten.sym_is_contiguous, aten.is_non_overlapping_and_dense, aten.is_strides_like_format]
)
_STRIDE_QUERIES = frozenset([aten.stride, aten.sym_stride, aten.storage_offset, aten.sym_storage_offset])
_STRIDE = "a stride "  # starts the name of a symbol that no node can compute
_serials = itertools.count()


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Each call also runs on the examples, which gives its dtypes, its strides, and the answer to each `if`."""

    def __init__(self, conversion: Conversion, convert_call: ConvertCall) -> None:
        super().__init__()
        self.conversion, self.convert_call = conversion, convert_call
        self.guards = Guards(conversion.like, self._on_guard, lambda pair: self.on_assertion(*pair))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._tracing():
            results = function(*args, **kwargs)
        if self.guards.refusal:
            raise self.guards.refusal
        return results

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        """Below autograd, a call such as `linear` arrives whole. Oblivious code has no cases for the sizes 0 and 1."""
        oblivious = symbolic_config.patch(backed_size_oblivious=True)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), oblivious, self:
            yield

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "profiler":
            return op(*args, **(kwargs or {}))
        if op is aten.size.default:  # from C++ that takes no free size, and is then told so
            return list(map(int, args[0].shape))
        given = bind(op, args, kwargs or {})
        arguments = self.tracked(given)
        if op.overloadpacket in _LAYOUT_QUERIES:
            return run_on_examples(op, arguments)
        if op.overloadpacket in _STRIDE_QUERIES:
            return self._strides(op, arguments)
        results = self.call(op, arguments)
        if not is_in_place(op) or not op._schema.returns:
            return self.proxies(results)
        targets = written_by(op, given)
        for proxy, alias in zip(targets, flattened(results), strict=True):
            if proxy.alias is not alias or not same(self.tracked(tuple(proxy.shape), True), alias.read().shape):
                proxy.become(alias)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def call(self, op: Operator, arguments: list[Any]) -> Any:
        return self.convert_call(self.conversion, op, arguments, self.example(op, arguments))

    def example(self, op: Operator, arguments: list[Any]) -> Any:
        return run_on_examples(op, arguments)

    def constant(self, tensor: Any) -> Alias:
        """For a tensor that is no proxy."""
        return Alias(self.conversion.constant(tensor), tensor)

    def on_guard(self, condition: Condition) -> None:
        raise NotImplementedError

    def on_assertion(self, holds: Truth | Var, path: str) -> None:
        raise NotImplementedError

    def tracked(self, item: Any, as_values: bool = False) -> Any:
        """An `Alias` for each tensor, and a `Number` for each symbolic number."""

        def convert(each: Any) -> Any:
            if isinstance(each, torch.Tensor):
                is_own = type(each) is Proxy and each.guards is self.guards
                return each.alias if is_own else self.constant(each.alias.example if type(each) is Proxy else each)
            if not isinstance(each, SYMBOLIC):
                return each
            if each.node.guards.like is not self.guards.like:
                self.guards.refuse("it reads a size that another trace has left behind.")
            number = each.node.number
            return number.read() if as_values and type(number) is Number else number

        return map_nested(convert, item)

    def proxies(self, item: Any) -> Any:
        def convert(each: Any) -> Any:
            if type(each) is Number:
                return SYMBOLIC[(int, float, bool).index(type(each.example))](SymbolicNode(each, self.guards))
            return Proxy(each, self.guards) if type(each) is Alias else each

        return map_nested(convert, item)

    def _strides(self, op: Operator, arguments: list[Any]) -> Any:
        """With free sizes, strides serve to choose a layout, which a model does not have. A node cannot use them."""
        strides = run_on_examples(op, arguments)
        if all(type(size) is int for size in arguments[0].base.read().shape):
            return strides
        return self.proxies(map_nested(lambda hint: Number(Dim(f"{_STRIDE}{next(_serials)}"), hint), strides))

    def _on_guard(self, condition: Condition) -> None:
        if any(name.startswith(_STRIDE) for name in condition.symbols):
            return
        is_of_inputs = condition.symbols <= self.conversion.input_symbols
        (self.on_guard if is_of_inputs else self.guards.on_branch_by_data)(condition)
