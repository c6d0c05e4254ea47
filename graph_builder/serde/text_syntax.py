"""ONNX's text syntax.

onnx's printer silently drops what it cannot express, so each text is parsed back and compared.
"""

import re
from itertools import accumulate
from typing import Any

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, parser, printer

from graph_builder.errors import ModelFileError, warn
from graph_builder.tensors import Tensor

ERRORS = (parser.ParseError, ValueError, RuntimeError, IndexError)  # the last is for a number that is out of range
_BRACES = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|#.*')  # and the strings and comments that may hide some
_DEEPEST = 200  # braces; far past this, the parser of onnx 1.23 overflows its stack
_DESCRIPTIONS = ("doc_string", "metadata_props", "denotation")
_ADVICE = "The formats .onnx, .json and .textproto hold everything."


def parse(text: str) -> ModelProto:
    steps = ({"{": 1, "}": -1}.get(token, 0) for token in _BRACES.findall(text))
    if max(accumulate(steps), default=0) > _DEEPEST:
        raise ValueError("it nests too deep")
    return parser.parse_model(re.sub("\r\n?", "\n", text))


def cause_of(error: parser.ParseError) -> str:
    """The parser's complaint and its place, without the text that it quotes."""
    report = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    place = re.match(r"\[ParseError at position \(line: (\d+) column: (\d+)", report)
    complaint = report.strip().rpartition("\n")[2]
    return f"at line {place[1]}, column {place[2]}: {complaint}" if place else complaint


def write(proto: ModelProto) -> str:
    """Prints a model, and raises unless the text round-trips. Losing only doc strings or metadata gives a warning."""
    try:
        text = _printed(proto)
        read_back = parse(text)
    except (*ERRORS, TypeError):
        text, read_back = "", ModelProto()
    if _canonical(read_back, ()) != _canonical(proto, ()):
        if _canonical(read_back, _DESCRIPTIONS) != _canonical(proto, _DESCRIPTIONS):
            raise ModelFileError(f"ONNX's text syntax cannot hold this model exactly. {_ADVICE}")
        warn(f"ONNX's text syntax has no place for some doc strings and metadata. {_ADVICE}")
    return text


def _printed(proto: ModelProto) -> str:
    main = ModelProto()
    main.CopyFrom(proto)
    main.ClearField("functions")
    return "\n".join([printer.to_text(main), *map(_printed_function, proto.functions)]) + "\n"


def _printed_function(function: FunctionProto) -> str:
    """Prints a function with its attributes' defaults.

    The parser reads them but the printer omits them, so they are printed as a node's attributes, which have the same
    syntax.
    """
    if not function.attribute_proto:
        return printer.to_text(function)
    holder = printer.to_text(GraphProto(node=[NodeProto(attribute=function.attribute_proto)]))
    marked = FunctionProto()
    marked.CopyFrom(function)
    marked.attribute.append("__defaults__")
    return printer.to_text(marked).replace("__defaults__", holder[holder.index("<") + 1 : holder.rindex(">")], 1)


def _canonical(proto: Any, ignored: tuple[str, ...]) -> object:
    """A canonical form of a message, for comparison regardless of its encoding."""
    if isinstance(proto, TensorProto) and (tensor := Tensor(proto)).is_readable:
        notes = [getattr(proto, name) for name in ("doc_string", "metadata_props") if name not in ignored]
        return proto.name, tensor.type, b"".join(tensor.chunks()), notes
    if isinstance(proto, Message):
        fields = [(field.name, value) for field, value in proto.ListFields() if field.name not in ignored]
        return {name: _canonical(value, ignored) for name, value in fields if not isinstance(value, str) or value}
    if isinstance(proto, (str, bytes, int, float)):
        return repr(proto) if isinstance(proto, float) else proto
    return [_canonical(item, ignored) for item in proto]
