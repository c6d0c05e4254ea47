"""The fast path of writing: plain nodes and their types go straight to protobuf's wire format.

A call into protobuf costs more than building a string, and protobuf parses a long buffer in almost no time. A field is
its tag, its length and its bytes, which are held here as Latin-1 text. Anything unusual takes the slow path.
"""

from collections.abc import Callable, Iterable

from onnx import GraphProto, NodeProto, TypeProto

from graph_builder.ir.node import Node
from graph_builder.types import Type

_STRETCH = 4096  # messages that are parsed at once


class Varints(dict[int, str]):
    def __missing__(self, number: int) -> str:
        return self.setdefault(number, chr(number) if number < 128 else chr(number & 127 | 128) + self[number >> 7])


def _text(proto: NodeProto | TypeProto) -> str:
    return proto.SerializeToString().decode("latin-1")


class Wire:
    """Appends to a graph's proto. Call `flush` before anything else appends to it, and at the end."""

    def __init__(self, proto: GraphProto, add_metadata: Callable[[NodeProto, dict[str, str]], None]) -> None:
        self._proto, self._add_metadata, self._varints = proto, add_metadata, Varints()
        self._parts: list[str] = []
        self._types: dict[Type, str] = {}
        self._last_metadata: tuple[list[tuple[str, str]], str] = [], ""

    def flush(self) -> None:
        if self._parts:
            self._proto.MergeFromString("".join(self._parts).encode("latin-1"))
            self._parts.clear()

    def add_nodes(self, nodes: Iterable[tuple[Node, str]], write: Callable[[Node, str], NodeProto]) -> None:
        """`write` adds a node by the slow path. Later nodes with the same operator and attributes reuse its bytes."""
        parts, varints = self._parts, self._varints
        firsts: dict[tuple[str, str, int], NodeProto] = {}
        tails: dict[tuple[str, str, int], str] = {}
        for node, name in nodes:
            key, names = (node._op_type, node._domain, id(node.attrs) if node.attrs else 0), ""
            for value in node.inputs:
                names += f"\x0a{chr(len(value._name))}{value._name}" if value else "\x0a\x00"
            for value in node.outputs:
                names += f"\x12{chr(len(value._name))}{value._name}"
            if name:
                names += f"\x1a{chr(len(name))}{name}"
            tail = tails.get(key)
            if tail is None and key in firsts:
                rest = NodeProto(op_type=node._op_type, domain=node._domain or None, attribute=firsts[key].attribute)
                tail = tails[key] = _text(rest)
            # A length of 128 or more is not ASCII either.
            if node.extra or node.doc_string or node.overload or not names.isascii():
                self.flush()
                write(node, name)
            elif tail is None:
                self.flush()
                firsts[key] = write(node, name)
            else:
                if node._metadata:
                    tail += self._metadata(node._metadata)
                parts.append(f"\x0a{varints[len(names) + len(tail)]}{names}{tail}")
                if len(parts) == _STRETCH:
                    self.flush()
        self.flush()

    def _metadata(self, metadata: dict[str, str]) -> str:
        """The nodes of one scope follow each other, so the last one's bytes are kept."""
        if (pairs := list(metadata.items())) != self._last_metadata[0]:
            self._add_metadata(proto := NodeProto(), metadata)
            self._last_metadata = pairs, _text(proto)
        return self._last_metadata[1]

    def add_value_info(self, name: str, type_: Type) -> None:
        varints, typed = self._varints, self._types.get(type_)
        if typed is None:
            data = _text(type_.proto)
            typed = self._types[type_] = f"\x12{varints[len(data)]}{data}"
        if not name.isascii():
            name = name.encode().decode("latin-1")
        info = f"\x0a{varints[len(name)]}{name}{typed}"
        self._parts.append(f"\x6a{varints[len(info)]}{info}")
        if len(self._parts) == _STRETCH:
            self.flush()
