"""Strings that show a traced value. They serve as messages, where its name stands for its digits."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from graph_builder.tracing.unsupported import refuse

_CONVERSION = re.compile(r"%(?:\((?P<key>[^)]*)\))?(?P<options>[-#+ 0-9.*]*)[hlL]?(?P<kind>.)", re.DOTALL)


class Message(str):
    """It can be printed, raised and joined to other text. Its characters are not the ones that NumPy code would see."""

    __slots__ = ()

    def refuse(self, *_: object) -> NoReturn:
        refuse(f"the text {str.__repr__(self)} shows a value that is known only when the model runs. Test the value.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and (str.__eq__(self, other) or self.refuse())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: str) -> "Message":
        return Message(str.__add__(self, other))

    def __radd__(self, other: str) -> "Message":
        return Message(str.__add__(other, self))

    def __str__(self) -> "Message":
        return self

    def __format__(self, format_spec: str) -> "Message":
        return Message(str.__format__(self, format_spec))

    __hash__ = str.__hash__
    __int__ = __float__ = refuse


def joined(parts: Iterable[str]) -> str:
    """An f-string, from its formatted parts."""
    parts = list(parts)
    return Message("".join(parts)) if any(type(part) is Message for part in parts) else "".join(parts)


def interpolated(template: str, values: Any, traced: type) -> str:
    """`template % values`, where an instance of `traced` is shown by name, whichever conversion is asked for."""
    listed = values if isinstance(values, tuple) else (values,)
    position = 0

    def conversion(match: re.Match[str]) -> str:
        nonlocal position
        if match["kind"] == "%":
            return match[0]
        if match["key"] is not None:
            is_traced = isinstance(values, Mapping) and isinstance(values[match["key"]], traced)
            return f"%({match['key']})s" if is_traced else match[0]
        stars = match["options"].count("*")
        position += stars + 1
        is_traced = position <= len(listed) and isinstance(listed[position - 1], traced)
        return "%.0s" * stars + "%s" if is_traced else match[0]

    return Message(_CONVERSION.sub(conversion, template) % values)
