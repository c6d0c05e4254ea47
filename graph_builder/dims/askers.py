"""Which function of another library asks a question.

SciPy and scikit-learn check their input by asking for Python numbers, which symbolic arrays do not have, and no
protocol lets an array decline. The few checks whose answer goes into no result are known by name, and answered.
"""

import inspect
import itertools
from collections.abc import Iterator
from types import FrameType


def askers() -> Iterator[FrameType]:
    """The frames that led to this call, from the first one outside our package outwards."""
    frame = inspect.currentframe()
    while frame and module_of(frame)[0] == "graph_builder":
        frame = frame.f_back
    while frame:
        if frame.f_code.co_name != "<listcomp>":  # a frame of its own before Python 3.12
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> list[str]:
    return str(frame.f_globals.get("__name__")).split(".")


def is_asked_by(package: str, *functions: str) -> bool:
    """Whether the nearest askers are these functions of this package, the innermost first."""
    nearest = itertools.islice(askers(), len(functions))
    return functions == tuple(frame.f_code.co_name for frame in nearest if package in module_of(frame))
