"""The nodes that NumPy's words in a pattern stand for. Nothing here knows them: the words are said again with Vars."""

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
from graph_builder.dsl.registry import find
from graph_builder.dsl.var import Var, apply
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.versions import DEFAULT_OPSET
from graph_builder.errors import GraphBuilderError
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.rewrite.terms import Output, Phrase, Static, Step, Term, Typed, Variable
from graph_builder.schemas import history
from graph_builder.tensors import Tensor
from graph_builder.types import TensorType, Type, elem_type_of

# These mean one operator at any rank, and so also match where an exporter wrote just that operator.
_PLAIN_FUNCTIONS = ("where", "concatenate", "clip", "sum", "mean", "max", "min", "prod", "transpose", "astype")
# Their parameters that become attributes: the attribute's names, and a value to try the function with.
_SETTINGS: dict[str, tuple[tuple[str, ...], object]] = {
    "axis": (("axes", "axis"), 0),
    "keepdims": (("keepdims",), True),
    "axes": (("perm",), (1, 0)),
    "dtype": (("to",), np.float16),
}
_FLOAT, _BOOL, _INT = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT32
_MOST_NODES = 150  # the matcher recurses along them
_MOST_TYPES = 8  # that are tried for an operand
_MOST_TRIES = 256  # combinations of them


def _scratch(opset: int, types: Sequence[Type]) -> list[Var]:
    emitter = Emitter(Model(Graph(), {"": opset}))
    emitter.inference.symbols.declared |= symbols_of(size for type_ in types for size in type_.sizes())
    return [Var(emitter, emitter.add_input(f"operand{index}", type_)) for index, type_ in enumerate(types)]


def _written(say: Callable[[], object]) -> Value | None:
    """What a Var makes of the words, or None if it has no use for them at these types."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = say()
    except (GraphBuilderError, TypeError, ValueError, IndexError):
        return None
    return result.value if isinstance(result, Var) else None


def _arguments(phrase: Phrase) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """For one of the plain functions: its operands and its settings, by the names of its parameters."""
    function = find(phrase.name) if phrase.name in _PLAIN_FUNCTIONS else None
    try:
        bound = inspect.signature(function).bind(None, *phrase.args, **phrase.keywords) if function else None
    except TypeError:
        return None
    if bound is None:
        return None
    settings = {
        name: bound.arguments.get(name, parameter.default)
        for name, parameter in bound.signature.parameters.items()
        if name in _SETTINGS and (name != "dtype" or phrase.name == "astype")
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


def plain_step(phrase: Phrase) -> Step | None:
    """The one operator that the words are for ordinary operands, with the pattern's own arguments."""
    named = ({str(at): arg for at, arg in enumerate(phrase.args)}, {}) if phrase.takes_operands else _arguments(phrase)
    if named is None or any(isinstance(each, Static) for part in named for each in part.values()):
        return None
    operands, settings = named
    key = phrase.name, phrase.takes_operands, *operands
    if key not in _plain_nodes:
        _plain_nodes[key] = next(_single_nodes(phrase, list(operands), list(settings)), None)
    if (found := _plain_nodes[key]) is None:
        return None
    node, order = found
    given = list(operands.values())
    args = given[0] if phrase.name == "concatenate" else [given[index] for index in order]
    return _with_settings(Step("", node.op_type, tuple(args), _attributes(node)), settings)


def _single_nodes(phrase: Phrase, operands: list[str], settings: list[str]) -> Iterator[tuple[Node, list[int]]]:
    """Tries the words on a few types. Gives each outcome that is one node, with the operands that it reads."""
    joins = phrase.name == "concatenate"
    # The largest of floats needs more nodes than that of integers, only so as to pass on a NaN.
    pairs = [(_FLOAT, _FLOAT), (_BOOL, _FLOAT), *[(_INT, _INT)] * ("keepdims" in settings), (_BOOL, _BOOL)]
    for (first, other), shape in product(pairs, [(), (2, 2)]):
        types = [TensorType(first, (2, 2)), *[TensorType(other, shape)] * (len(operands) - 1 + joins)]
        probes = _scratch(DEFAULT_OPSET, types)
        arguments = dict(zip(operands, [probes] if joins else probes, strict=False))
        arguments |= {name: _SETTINGS[name][1] for name in settings}
        result = _written(
            partial(phrase.function, *probes)
            if phrase.takes_operands
            else partial(_call, phrase.name, probes[0], arguments)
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


def _replayed(item: Any, stand_ins: Mapping[Term, object]) -> Any:
    if isinstance(item, Static):
        return _said_again(item.phrase, stand_ins)
    if isinstance(item, slice):
        return slice(*_replayed((item.start, item.stop, item.step), stand_ins))
    if type(item) in (list, tuple):
        return type(item)(_replayed(each, stand_ins) for each in item)
    return stand_ins[item] if isinstance(item, Term) else item


def _said_again(phrase: Phrase, stand_ins: Mapping[Term, object]) -> object:
    keywords = {name: _replayed(each, stand_ins) for name, each in phrase.keywords.items()}
    return phrase.function(*_replayed(phrase.args, stand_ins), **keywords)


class Speller:
    """What a Var writes depends on its operands' types. They are among the types that lie upstream of the result."""

    def __init__(self, opset: int) -> None:
        self._opset = opset or DEFAULT_OPSET
        self._upstream: dict[Value, tuple[Type, ...]] = {}
        self._spelled: dict[tuple[Step, tuple[Type, ...]], tuple[Output | Typed, int] | None] = {}
        self._by_candidates: dict[tuple[Step, tuple[Type, ...]], list[tuple[Output | Typed, int]]] = {}

    def spellings(self, step: Step, result: Value) -> list[Output | Typed]:
        """The ways in which a Var could have written the step's phrase, and got this value."""
        key = step, self._types_near(result)
        if key not in self._by_candidates:
            assert step.phrase is not None
            settings = {
                name: each for name, each in (_arguments(step.phrase) or ({}, {}))[1].items() if type(each) is Variable
            }
            operands = [term for term in step.phrase.terms() if not any(term is each for each in settings.values())]
            tries = list(islice(product(key[1], repeat=len(operands)), _MOST_TRIES))
            for types in dict.fromkeys([*((type_,) * len(operands) for type_ in key[1]), *tries]):
                if (step, types) not in self._spelled:
                    self._spelled[step, types] = self._spell(step.phrase, operands, settings, types)
                self._by_candidates.setdefault(key, []).extend(filter(None, [self._spelled[step, types]]))
        return [term for term, elem_type in self._by_candidates.get(key, ()) if elem_type == result.elem_type]

    def _types_near(self, result: Value) -> tuple[Type, ...]:
        """The nearest come first. Those of constants come last, since most are the words' own."""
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

    def _spell(
        self, phrase: Phrase, operands: list[Term], settings: dict[str, Any], types: Sequence[Type]
    ) -> tuple[Output | Typed, int] | None:
        probes = _scratch(self._opset, types)
        stand_ins: dict[Term, object] = {term: _SETTINGS[name][1] for name, term in settings.items()}
        stand_ins.update(zip(operands, probes, strict=True))
        result = _written(lambda: _said_again(phrase, stand_ins))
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
