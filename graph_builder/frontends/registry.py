"""`gb.converts`, and the tables that say which function converts an operator or an estimator."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from graph_builder.errors import SignatureError, at_users_line

Converter = Callable[..., Any]
_F = TypeVar("_F", bound=Converter)


class Converters:
    """One frontend's converters. A user's come first, whichever were registered earlier."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Converter] = {}

    def converts(self, *keys: Hashable) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            self._functions.update(dict.fromkeys(keys, function))
            return function

        return register

    def find(self, *keys: Hashable) -> Converter | None:
        """The converter of the first key that has one."""
        tables = _USERS._functions, self._functions
        return next((table[key] for table in tables for key in keys if key in table), None)


_USERS = Converters()


@at_users_line
def converts(*keys: Any) -> Callable[[_F], _F]:
    """Registers a converter, which takes the place of a built-in one.

    For a torch operator, such as `torch.ops.aten.relu.default` or all the overloads of `torch.ops.aten.relu`, it is a
    function of the call's arguments, with `Var`s for tensors. For an estimator's class it is a function of
    `(estimator, method, x)`.

    >>> import graph_builder as gb
    >>> class Doubler: ...
    >>> @gb.converts(Doubler)
    ... def doubler(estimator, method, x):
    ...     return x * 2
    """
    for key in keys or [None]:
        if not isinstance(key, type) and not _is_torch_operator(key):
            raise SignatureError(
                f"gb.converts takes an estimator's class, or an operator such as torch.ops.aten.relu, not {key!r:.60}."
            )
    # What `torch.library.custom_op` returns stands for its operator.
    return _USERS.converts(*(getattr(key, "_opoverload", key) for key in keys))


def _is_torch_operator(key: object) -> bool:
    return any(kind.__name__ in ("OperatorBase", "OpOverloadPacket", "CustomOpDef") for kind in type(key).__mro__)
