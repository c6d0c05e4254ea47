"""How a frontend takes over calls in traced code. It can set this without importing the interpreter."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Is asked first what to call in place of each function, and may answer None.
INTERCEPTOR: ContextVar[Callable[[Any], Any] | None] = ContextVar("interceptor", default=None)
