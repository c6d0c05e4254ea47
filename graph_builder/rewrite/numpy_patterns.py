"""Patterns record NumPy calls. This replays them with Vars of the matched types, to find the nodes that they emit."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, product, zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import symbols_of
from graph_builder.dsl.numpy_dispatch import find
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import lower_composites
from graph_builder.emit.opsets.versions import DEFAULT_OPSET
from graph_builder.errors import GraphBuilderError
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.rewrite.terms import NumpyCall, Output, Static, Step, Term, Typed, Variable
from graph_builder.schemas import history
from graph_builder.tensors import Tensor
from graph_builder.tree import map_leaves
from graph_builder.types import TensorType, Type, elem_type_of

# These functions are one operator at any rank, so they also match where an exporter wrote just that operator.
_PLAIN_FUNCTIONS = ("where", "concatenate", "clip", "sum", "mean", "max", "min", "prod", "transpose", "astype")
# Their parameters that become attributes: the attribute's names, and a value to try the function with.
_SETTINGS: dict[str, tuple[tuple[str, ...], object]] = {
    "axis": (("axes", "axis"), 0),
    "keepdims": (("keepdims",), True),
    "axes": (("perm",), (1, 0)),
    "dtype": (("to",), np.float16),
}
_FLOAT, _BOOL, _INT = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT32
_MOST_NODES = 150  # the matcher recurses once for each node
_MOST_TYPES = 8  # the most types tried for an operand
_MOST_TRIES = 256  # the most combinations of types tried


def _scratch(opset: int, types: Sequence[Type]) -> list[Var]:
    emitter = Emitter(Model(Graph(), {"": opset}))
    emitter.inference.symbols.declared |= symbols_of(size for type_ in types for size in type_.sizes())
    return [Var(emitter, emitter.add_input(f"operand{index}", type_)) for index, type_ in enumerate(types)]


def _try_build(build: Callable[[], object]) -> Value | None:
    """The value that a call builds, or None if the call is invalid for these types."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = build()
    except (GraphBuilderError, TypeError, ValueError, IndexError):
        return None
    if not isinstance(result, Var):
        return None
    emitter, name = emitter_of(result), result.name
    lower_composites(emitter)
    return emitter.root.names.get(name, result.value)


def _arguments(call: NumpyCall) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """For one of the plain functions: its operands and its settings, by the names of its parameters."""
    function = find(call.name) if call.name in _PLAIN_FUNCTIONS else None
    try:
        bound = inspect.signature(function).bind(None, *call.args, **call.keywords) if function else None
    except TypeError:
        return None
    if bound is None:
        return None
    settings = {
        name: bound.arguments.get(name, parameter.default)
        for name, parameter in bound.signature.parameters.items()
        if name in _SETTINGS and (name != "dtype" or call.name == "astype")
    }
    given = list(bound.arguments.items())[1:]
    return {name: each for name, each in given if name not in settings and each is not None}, settings


def _call(name: str, anchor: Var, arguments: Mapping[str, Any]) -> object:
    """Calls one of the plain functions with arguments by name, though some can only be given by position."""
    function = find(name)
    assert function is not None
    signature = inspect.signature(function)
    bound = signature.bind_partial(anchor)
    bound.arguments.update(arguments)
    return apply(anchor, name, bound.args[1:], bound.kwargs)


def _with_settings(step: Step, settings: Mapping[str, Any]) -> Step:
    known = {name for version in history("", step.op_type) for name in (*version.attributes, *version.positions)}
    for parameter, given in settings.items():
        if keyword := next(filter(known.__contains__, _SETTINGS[parameter][0]), None):
            step.keywords[keyword] = given if keyword != "to" or isinstance(given, Term) else elem_type_of(given)
    return step


_plain_nodes: dict[tuple[Any, ...], tuple[Node, list[int]] | None] = {}


def plain_step(call: NumpyCall) -> Step | None:
    """The one operator that the call emits for ordinary operands, with the pattern's own arguments."""
    named = ({str(at): arg for at, arg in enumerate(call.args)}, {}) if call.takes_operands else _arguments(call)
    if named is None or any(isinstance(each, Static) for part in named for each in part.values()):
        return None
    operands, settings = named
    key = call.name, call.takes_operands, *operands
    if key not in _plain_nodes:
        _plain_nodes[key] = next(_single_nodes(call, list(operands), list(settings)), None)
    if (found := _plain_nodes[key]) is None:
        return None
    node, order = found
    given = list(operands.values())
    args = given[0] if call.name == "concatenate" else [given[index] for index in order]
    return _with_settings(Step("", node.op_type, tuple(args), _attributes(node)), settings)


def _single_nodes(call: NumpyCall, operands: list[str], settings: list[str]) -> Iterator[tuple[Node, list[int]]]:
    """Tries the call on a few types. Gives each outcome that is one node, with the operands that it reads."""
    joins = call.name == "concatenate"
    # The largest of floats needs more nodes than that of integers, only so as to pass on a NaN.
    pairs = [(_FLOAT, _FLOAT), (_BOOL, _FLOAT), *[(_INT, _INT)] * ("keepdims" in settings), (_BOOL, _BOOL)]
    for (first, other), shape in product(pairs, [(), (2, 2)]):
        types = [TensorType(first, (2, 2)), *[TensorType(other, shape)] * (len(operands) - 1 + joins)]
        probes = _scratch(DEFAULT_OPSET, types)
        arguments = dict(zip(operands, [probes] if joins else probes, strict=False))
        arguments |= {name: _SETTINGS[name][1] for name in settings}
        result = _try_build(
            partial(call.function, *probes) if call.takes_operands else partial(_call, call.name, probes[0], arguments)
        )
        node, places = result and result.producer, {probe.value: index for index, probe in enumerate(probes)}
        if isinstance(node, Node) and all(value in places for value in _data_inputs(node)):
            yield node, [places[value] for value in _data_inputs(node) if value]


def _axes_input(node: Node) -> Value | None:
    """A constant that the matcher should compare as axes, which may be counted from either end."""
    versions = history(node.domain, node.op_type)
    last = node.inputs[-1] if versions and versions[-1].positions.get("axes") == len(node.inputs) - 1 else None
    return last if last and last.tensor else None


def _data_inputs(node: Node) -> Sequence[Value | None]:
    return node.inputs[:-1] if _axes_input(node) else node.inputs


def _attributes(node: Node) -> dict[str, Any]:
    attributes = {name: held.numpy() if isinstance(held, Tensor) else held for name, held in node.attrs.items()}
    axes = _axes_input(node)
    return attributes | ({"axes": axes.tensor.numpy().tolist()} if axes and axes.tensor else {})


def _replay(item: Any, substitutes: Mapping[Term, object]) -> Any:
    def replayed(leaf: object) -> object:
        if isinstance(leaf, Static):
            return _replay_call(leaf.call, substitutes)
        return substitutes[leaf] if isinstance(leaf, Term) else leaf

    return map_leaves(replayed, item)


def _replay_call(call: NumpyCall, substitutes: Mapping[Term, object]) -> object:
    keywords = {name: _replay(each, substitutes) for name, each in call.keywords.items()}
    return call.function(*_replay(call.args, substitutes), **keywords)


class CallExpander:
    """Expands a NumPy call into the subgraphs that it may emit.

    These depend on the operands' types, which are guessed from the types upstream of the result.
    """

    def __init__(self, opset: int) -> None:
        self._opset = opset or DEFAULT_OPSET
        self._upstream: dict[Value, tuple[Type, ...]] = {}
        self._expanded: dict[tuple[Step, tuple[Type, ...]], tuple[Output | Typed, int] | None] = {}
        self._by_candidates: dict[tuple[Step, tuple[Type, ...]], list[tuple[Output | Typed, int]]] = {}

    def expansions(self, step: Step, result: Value) -> list[Output | Typed]:
        """The subgraphs that the step's call could have emitted to compute this value."""
        key = step, self._types_near(result)
        if key not in self._by_candidates:
            assert step.call is not None
            settings = {
                name: each for name, each in (_arguments(step.call) or ({}, {}))[1].items() if type(each) is Variable
            }
            operands = [term for term in step.call.terms() if not any(term is each for each in settings.values())]
            tries = list(islice(product(key[1], repeat=len(operands)), _MOST_TRIES))
            for types in dict.fromkeys([*((type_,) * len(operands) for type_ in key[1]), *tries]):
                if (step, types) not in self._expanded:
                    self._expanded[step, types] = self._expand(step.call, operands, settings, types)
                self._by_candidates.setdefault(key, []).extend(filter(None, [self._expanded[step, types]]))
        return [term for term, elem_type in self._by_candidates.get(key, ()) if elem_type == result.elem_type]

    def _types_near(self, result: Value) -> tuple[Type, ...]:
        """Candidate operand types, nearest first.

        Those of constants come last, since the call itself emits most constants.
        """
        known, pending = self._upstream, [result]
        while pending:
            value = pending[-1]
            inputs = [each for each in (value.producer.inputs if value.producer else ()) if each is not None]
            if missing := [each for each in inputs if each not in known]:
                pending += missing
                continue
            columns = zip_longest(*(known[each] for each in inputs if not each.tensor))
            found = [value.type, *chain.from_iterable(columns), *(each.type for each in inputs)]
            known[pending.pop()] = tuple(dict.fromkeys(filter(None, found)))[:_MOST_TYPES]
        return known[result]

    def _expand(
        self, call: NumpyCall, operands: list[Term], settings: dict[str, Any], types: Sequence[Type]
    ) -> tuple[Output | Typed, int] | None:
        probes = _scratch(self._opset, types)
        substitutes: dict[Term, object] = {term: _SETTINGS[name][1] for name, term in settings.items()}
        substitutes.update(zip(operands, probes, strict=True))
        result = _try_build(lambda: _replay_call(call, substitutes))
        nodes = ancestry([result])[0] if result else {}
        if result is None or result.tensor or len(nodes) > _MOST_NODES or any(node.subgraphs for node in nodes):
            return None
        terms: dict[Value | None, Any] = {None: None}
        terms.update(
            (probe.value, Typed(term, type_)) for probe, term, type_ in zip(probes, operands, types, strict=True)
        )
        for node in filter(nodes.__contains__, result.graph or ()):
            args = [each.tensor.numpy() if each and each.tensor else terms[each] for each in _data_inputs(node)]
            step = _with_settings(Step(node.domain, node.op_type, tuple(args), _attributes(node)), settings)
            terms.update((value, Output(step, index)) for index, value in enumerate(node.outputs))
        return terms[result], result.elem_type
