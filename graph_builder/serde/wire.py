"""The fast path of writing: plain nodes and their types go straight to protobuf's wire format.

A call into protobuf costs more than building a string, and protobuf parses a long buffer in almost no time. A field is
its tag, its length and its bytes, which are held here as Latin-1 text. Anything unusual takes the slow path.
"""

from collections.abc import Callable, Iterable

from onnx import GraphProto, NodeProto

from graph_builder.ir.node import Node
from graph_builder.types import Type

_STRETCH = 4096  # messages that are parsed at once


class Varints(dict[int, str]):
    def __missing__(self, number: int) -> str:
        return self.setdefault(number, chr(number) if number < 128 else chr(number & 127 | 128) + self[number >> 7])


class Wire:
    """Appends to a graph's proto. Call `flush` before anything else appends to it, and at the end."""

    def __init__(self, proto: GraphProto) -> None:
        self._proto, self._varints = proto, Varints()
        self._parts: list[str] = []
        self._types: dict[Type, str] = {}

    def flush(self) -> None:
        if self._parts:
            self._proto.MergeFromString("".join(self._parts).encode("latin-1"))
            self._parts.clear()

    def add_nodes(self, nodes: Iterable[tuple[Node, str]], write: Callable[[Node, str], NodeProto]) -> None:
        """`write` adds a node by the slow path. Later nodes with the same operator and attributes reuse its bytes."""
        parts, varints = self._parts, self._varints
        firsts: dict[tuple[str, int], NodeProto] = {}
        tails: dict[tuple[str, int], str] = {}
        for node, name in nodes:
            if node._domain or node._metadata or node.extra or node.doc_string or node.overload:
                self.flush()
                write(node, name)
                continue
            key, names = (node._op_type, id(node.attrs) if node.attrs else 0), ""
            for value in node.inputs:
                names += f"\x0a{chr(len(value._name))}{value._name}" if value else "\x0a\x00"
            for value in node.outputs:
                names += f"\x12{chr(len(value._name))}{value._name}"
            if name:
                names += f"\x1a{chr(len(name))}{name}"
            tail = tails.get(key)
            if tail is None and key in firsts:
                rest = NodeProto(op_type=node._op_type, attribute=firsts[key].attribute)
                tail = tails[key] = rest.SerializeToString().decode("latin-1")
            if tail is None or not names.isascii():  # a length of 128 or more is not ASCII either
                self.flush()
                firsts[key] = write(node, name)
                continue
            parts.append(f"\x0a{varints[len(names) + len(tail)]}{names}{tail}")
            if len(parts) == _STRETCH:
                self.flush()
        self.flush()

    def add_value_info(self, name: str, type_: Type) -> None:
        varints, typed = self._varints, self._types.get(type_)
        if typed is None:
            data = type_.proto.SerializeToString().decode("latin-1")
            typed = self._types[type_] = f"\x12{varints[len(data)]}{data}"
        if not name.isascii():
            name = name.encode().decode("latin-1")
        info = f"\x0a{varints[len(name)]}{name}{typed}"
        self._parts.append(f"\x6a{varints[len(info)]}{info}")
        if len(self._parts) == _STRETCH:
            self.flush()
