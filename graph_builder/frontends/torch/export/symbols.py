"""The symbols of an ExportedProgram as sizes of the model, and what its export assumed about them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from graph_builder.dims import Condition, Dim, Size, Truth, known_in, substitute
from graph_builder.dims.assumptions import linear
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError, warn
from graph_builder.frontends.torch.conversion import TORCH
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.guards import Guard, excluded_size, without_common_factor
from graph_builder.frontends.torch.scalars import as_size
from graph_builder.interop.torch_sizes import read_condition, read_size
from graph_builder.ir.origin import Line

_SIZE_IN_CODE = re.compile(r"L((?:\[[^\]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
_SYMBOL = re.compile(r"\bs\d+\b")
_ABOVE_ONE = re.compile(r"Ne\(.*, [01]\)|.* (!= [01]|> [01]|>= [012])")


class Symbols:
    """A symbol takes the user's name for its axis. One that inputs have only as in `2*n` is solved for."""

    def __init__(self, fakes: Sequence[Any], example: Example | None) -> None:
        self._symbols: dict[str, Size] = {}
        self._axes: dict[str, Size] = {}  # torch's sizes that became symbols
        self._remainders: list[Truth] = []
        axes = [(read_size(size), "") for fake in fakes for size in fake.shape]
        for fake, each in zip(fakes, example.inputs, strict=True) if example else ():
            axes += [(read_size(fake.shape[axis]), free.name) for axis, free in each.free.items()]
        chosen = example.named_sizes if example else set()
        axes.sort(key=lambda axis: (not getattr(axis[0], "atom", None), axis[1] not in chosen, not axis[1]))
        for size, name in axes:
            if (line := linear(size)) and line[0] not in self._symbols:
                symbol, factor, constant = line
                whole = self._axes[str(size)] = Dim(name or str(size))
                self._symbols[symbol] = (whole - constant) // factor
                self._remainders.append((whole - constant) % factor == 0)

    def type_of(self, fake: Any) -> tuple[Any, list[int | str]]:
        """The dtype and the shape of an input."""
        if isinstance(fake, torch.SymInt):
            return torch.int64, []
        sizes = [self._axes.get(str(size), substitute(size, self._symbols)) for size in map(read_size, fake.shape)]
        return fake.dtype, [
            size if isinstance(size, int) else (size.atom and size.atom.name) or str(size) for size in sizes
        ]

    def add_number(self, fake: Any, value: Var) -> Size:
        """An integer among the arguments."""
        self._symbols.setdefault(str(fake), size := as_size(value))
        return size

    def guards(self, program: Any, fakes: Mapping[str, Any]) -> Iterator[Guard]:
        yield from ((truth, None) for truth in self._remainders if isinstance(truth, Condition))
        for truth, line in [*_answers(program, fakes), *_ranges(program)]:
            if isinstance(truth, Condition) and truth.symbols <= self._symbols.keys():
                truth = truth.map_sizes(lambda size: substitute(size, self._symbols))
                yield from [(truth, line)] if isinstance(truth, Condition) else ()


def _ranges(program: Any) -> Iterator[tuple[Truth, None]]:
    """torch gives most sizes a lower bound of 2 unasked, and does not check that itself."""
    for symbol, bounds in program.range_constraints.items():
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield read_size(symbol) >= int(bounds.lower), None
        if bounds.upper.is_Integer:
            yield read_size(symbol) <= int(bounds.upper), None


def _answers(program: Any, fakes: Mapping[str, Any]) -> Iterator[tuple[Truth, Line | None]]:
    """What the model's code asked about sizes, and what torch's kernels asked that may change a result."""
    sizes = [size for fake in fakes.values() for size in getattr(fake, "shape", [fake]) if type(size) is torch.SymInt]
    if not sizes:
        return
    environment = sizes[0].node.shape_env
    if not environment.var_to_sources:  # it is from a file, which has the guards as code, and not who asked
        for code in program._guards_code:
            text = _SIZE_IN_CODE.sub(partial(_size_text, fakes), code)
            yield from ((truth, None) for truth in _needed(text, sizes, may_be_users=True))
        return
    for guard in environment.guards:
        frame, text = guard.sloc.framework_loc, str(environment.replace(guard.expr))
        path = getattr(frame, "filename", TORCH)
        if not path.startswith(TORCH):
            yield read_condition(text), Line(path, frame.lineno, frame.name)
        else:
            may_be_users = path.removeprefix(TORCH).startswith(("nn", "_dynamo"))
            yield from ((truth, None) for truth in _needed(text, sizes, may_be_users))


def _size_text(fakes: Mapping[str, Any], found: re.Match[str]) -> str:
    fake = fakes.get("_".join(re.findall(r"\w+", found[1])).lower())
    return found[0] if fake is None else f"({fake.shape[int(found[2])]})"


def _needed(text: str, sizes: Sequence[Any], may_be_users: bool) -> list[Truth]:
    """A guard that a model cannot compute is sure to hold only at the example's sizes."""
    try:
        truth = read_condition(text)
    except UnsupportedError:
        if _ABOVE_ONE.fullmatch(text):
            return []
        warn(f"the program is for inputs with {text:.200}, so the model takes only the example's sizes there.")
        symbols = set(_SYMBOL.findall(text))
        return [read_size(size) == size.node.hint for size in sizes if symbols & set(_SYMBOL.findall(str(size)))]
    return [] if _is_about_strides(truth, may_be_users) else [truth]


def _is_about_strides(truth: Truth, may_be_users: bool) -> bool:
    """To choose strides, which change no result, a kernel asks whether sizes differ, or are above 0 or 1."""
    if not isinstance(truth, Condition):
        return True
    if truth.is_compound:
        parts = (_is_about_strides(each, may_be_users) for each in (truth.left, truth.right))
        return all(parts) if truth.relation == "&" else any(parts)
    if not may_be_users and (truth.relation == "!=" or without_common_factor(truth) is not truth):
        return True
    return excluded_size(truth) is not None or (truth.relation in ("!=", ">", ">=") and known_in(truth.right, (-1, 0)))
