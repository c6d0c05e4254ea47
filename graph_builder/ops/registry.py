"""The registry: one entry for each operator, filled by one module and queried by passes and transforms."""

from __future__ import annotations

import math
import os
import pkgutil
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntFlag, auto
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from graph_builder import operator_index
from graph_builder.dims import Size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.schemas import Schema, canonical_domain


class Trait(IntFlag):
    """What passes and transforms may assume about an operator without knowing its name."""

    NONE = 0
    UNARY = auto()  # it has one input, and maps each element by itself
    BROADCASTS = auto()  # it combines the elements of its inputs, broadcast as NumPy does
    COMMUTATIVE = auto()
    RANDOM = auto()  # it may give other results on each run
    MOVES = auto()  # it only copies, drops or repeats elements
    VIEWS = auto()  # its kernel only transposes, reshapes or indexes its first input, which may be a `TensorView`
    RESHAPES = auto()  # it keeps the elements in their order
    REDUCES = auto()  # along `axes`, with `keepdims`
    DISCONTINUOUS = auto()  # a rounding error in an input can change the result by a whole unit
    KEEPS_ROUNDING = auto()  # a rounding error in an input is passed on to the result
    SELECTS_BY_ORDER = auto()  # it sorts or picks extremes, so a rounding error can break a tie
    SHAPE_ONLY = auto()  # it reads only the shape of its input
    ALONG_AXIS = auto()  # it works along `axis`, and treats all other axes alike
    IGNORES_SIGNED_ZERO = auto()  # -0.0 and 0.0 give the same result, up to the order of summation
    OPTIONAL_OUTPUTS = auto()  # its first output does not depend on whether the others are asked for
    ZERO_GRADIENT = auto()  # its derivative is 0 wherever it has one
    QUANTIZES = auto()  # its integers stand for the floats that it reads, so its derivative of 0 is of no use
    WIDENS = auto()  # computing in a wider type, and casting back, gives the same results
    WRAPS = auto()  # its integers wrap around or are truncated, so no float can stand in for them
    IGNORES_SIGNEDNESS = auto()  # signed and unsigned integers of the same bits give results of the same bits
    EXPERIMENTAL = auto()  # it is an experimental op of the first opsets, which conversion always expands
    BOUNDED = auto()  # its results are of modest size, however large its inputs are
    GROWS = auto()  # its results can be larger than its inputs by many orders of magnitude
    SINGULAR = auto()  # it gives NaN or an infinity for some modest inputs
    KEEPS_SCALE = auto()  # a positive factor on one channel of all its inputs is that factor on the result's channel
    CASTS = auto()  # it converts its first input to another element type
    DEQUANTIZES = auto()  # it reads quantized values, and gives the floats that they stand for
    IDEMPOTENT = auto()  # f(f(x)) is f(x)
    EXPONENTIAL = auto()  # a small absolute error in its input is a small relative one in its result
    LOGARITHMIC = auto()  # the reverse: it needs small inputs to keep their relative precision
    COMPRESSES = auto()  # it narrows a wide range of positive inputs, so small ones weigh more in its result
    PROPAGATES_NAN = auto()  # it is elementwise, and a NaN in any input gives NaN in runtimes too
    DIVIDES = auto()  # its last input is a divisor
    KEEPS_SINGLE_ELEMENT = auto()  # it is a reduction, and that of one element is that element, even a NaN
    SELECTS_BY_VALUE = auto()  # its output's size depends on the data, but is at most one index per input element
    INSERTS_AXES = auto()  # its `axis` or `axes` count in the output, which has more axes than the input
    SLIDING_WINDOW = auto()  # it is a convolution or a pool over the axes after the batch and the channels


Results: TypeAlias = Operand | Sequence[Operand | None] | None
Infer: TypeAlias = Callable[[Call], Fact | list[Fact]]
Compute: TypeAlias = Callable[..., ArrayLike | list[ArrayLike] | None]
Write: TypeAlias = Callable[[Call], Results]
Legalize: TypeAlias = Callable[[Call, bool], bool]
Cost: TypeAlias = Callable[[Call], Size]
Weights: TypeAlias = Callable[[Call], dict[int, int]]
Transform: TypeAlias = Callable[..., Any]  # `ops/transform_calls.py` has the calls that these get


class BatchAxis(NamedTuple):
    """An axis whose positions a call processes independently, as Conv does the images of a batch.

    `inputs` and `outputs` give its index in each tensor. An input with None, or that is not listed, is shared by all
    positions. An input in `broadcasts` may have the size 1 there, or lack the axis, which a negative index means.
    """

    inputs: Sequence[int | None]
    outputs: Sequence[int]
    broadcasts: Container[int] = ()
    sized_by: tuple[int, int] | None = None  # an input that lists sizes, and its entry for this axis


BatchAxes: TypeAlias = Callable[[Call], Iterable[BatchAxis]]


class Layout(NamedTuple):
    """What in a call depends on the order of the axes, so that a transpose can be moved across it."""

    data: range = range(1)  # the positions of the inputs that are transposed
    axis_arguments: Mapping[str, int | list[int]] = {}  # the attributes and inputs that name axes, with their values
    per_axis_arguments: Mapping[str, list[float]] = {}  # those with an entry for each axis, or several runs of such
    dropped: frozenset[int] = frozenset()  # the axes that the outputs lack
    accumulates: bool = False  # another layout may change the order of its additions, and so its rounding
    fixed_leading_axes: int = 0  # runtimes need this many leading axes to keep their sizes
    prefers_last_axis: bool = False  # runtimes transpose its `axis` to the end, and back


LayoutRule: TypeAlias = Callable[[Call], Layout | None]


class Kernel(NamedTuple):
    compute: Compute
    rounds: bool  # whether its rounding differs between runtimes


class Change(NamedTuple):
    """A version adapter for the opset `since`. `write` returns the results, or edits the call and returns None."""

    since: int
    write: Write
    upward: bool
    downward: bool


@dataclass(slots=True)
class ArgumentRules:
    """What the schemas do not say about an operator's arguments."""

    choices: dict[str, dict[str, range]] = field(default_factory=dict)  # of each attribute, with their opsets
    synonyms: dict[str, str] = field(default_factory=dict)  # for an attribute that is an input of another name later
    implied: dict[str, Any] = field(default_factory=dict)  # by the versions that lack an attribute, if not its default
    canonicalize: Callable[[Call], None] | None = None
    count: Callable[[Mapping[str, Any]], int] | None = None  # of the outputs, from the arguments as they were given
    zero_if_omitted: tuple[str, ...] = ()  # the optional inputs whose default is a tensor of zeros
    count_is_inferred: bool = False  # it has as many outputs as its inference gives facts
    literals_follow_data: bool = False  # a Python number gets the type of the first input, though it could have its own
    doubles_follow_data: bool = False  # so does an array of float64, which is only NumPy's default


@dataclass(slots=True)
class Operator:
    """All that is known about an operator beside its schemas. Any part may be missing."""

    traits: int = 0
    infer: Infer | None = None
    inferred_since: int = 1
    kernel: Kernel | None = None
    body: Write | None = None
    marks_body: bool = False  # of a composite whose body has other derivatives than it has
    changes: list[Change] = field(default_factory=list)
    legalizer: Legalize | None = None
    arguments: ArgumentRules = field(default_factory=ArgumentRules)
    cost: Cost | None = None
    weights: Weights | None = None
    gradient: Transform | None = None
    batching: Transform | None = None
    batch_axes: BatchAxes | None = None
    decomposition: Transform | None = None
    decomposition_needs_transform: bool = False
    layout: LayoutRule | None = None

    @property
    def is_exact(self) -> bool:
        """Whether it has a kernel that gives the same bits as any runtime."""
        return self.kernel is not None and not self.kernel.rounds


class NodeLike(Protocol):
    @property
    def domain(self) -> str: ...

    @property
    def op_type(self) -> str: ...


_OPERATORS: dict[tuple[str, str], Operator] = {}
_LOADED: set[tuple[str, str]] = set()  # an entry is there before its module has filled it
_UNKNOWN = Operator()
_Part = TypeVar("_Part")


@cache
def all_operators() -> dict[tuple[str, str], Operator]:
    """The entries by domain and op type. The first call imports the families, to fill them. Composites load on use."""
    for module in pkgutil.walk_packages([os.path.dirname(__file__)], f"{__package__}."):
        if ".composite." not in module.name:
            import_module(module.name)
    return _OPERATORS


def _load(domain: str, op_type: str) -> None:
    """Imports an operator's module. One that the index lacks may be in any."""
    name = f"{domain}:{op_type}" if domain else op_type
    if home := next((module for module, names in operator_index.MODULES.items() if name in names.split()), None):
        import_module(f"{__package__}.{home}")
    if (domain, op_type) not in _OPERATORS:
        all_operators()
    _LOADED.add((domain, op_type))


def operator(domain: str, op_type: str) -> Operator:
    """An operator's entry, to be read. One that nobody has described has no parts."""
    key = domain and canonical_domain(domain), op_type
    if key not in _LOADED:
        _load(*key)
    return _OPERATORS.get(key, _UNKNOWN)


def operator_of(schema: Schema) -> Operator:
    return operator(schema.domain, schema.name)


def has(node: NodeLike, traits: Trait) -> bool:
    """Whether a node's operator has any of these traits."""
    return bool(operator(node.domain, node.op_type).traits & traits._value_)


def having(traits: Trait) -> tuple[str, ...]:
    """The names of the standard operators that have any of these traits."""
    index = operator_index.TRAITS  # so that no module has to load
    return tuple(sorted({name for trait in Trait if trait & traits for name in index[trait.name or ""].split()}))


def entries(op_types: Sequence[str], domain: str = "") -> list[Operator]:
    """The entries of operators, to be filled."""
    return [_OPERATORS.get((domain, name)) or _OPERATORS.setdefault((domain, name), Operator()) for name in op_types]


def declare(traits: Trait, *op_types: str, domain: str = "") -> None:
    for entry in entries(op_types, domain):
        entry.traits |= traits.value


def registering(
    op_types: Sequence[str], domain: str, store: Callable[[Operator, _Part], object]
) -> Callable[[_Part], _Part]:
    """A decorator that makes a function one part of these operators."""

    def register(part: _Part) -> _Part:
        for entry in entries(op_types, domain):
            store(entry, part)
        return part

    return register


def infers(*op_types: str, since: int = 1, domain: str = "") -> Callable[[Infer], Infer]:
    """Shape and type inference, from the version `since` on. It raises only for what is provably wrong."""

    def store(entry: Operator, rule: Infer) -> None:
        entry.infer, entry.inferred_since = rule, since

    return registering(op_types, domain, store)


def computes(*op_types: str, rounds: bool = False, domain: str = "") -> Callable[[Compute], Compute]:
    """A NumPy kernel for constant folding, `kernel(call, *arrays)`. It gives None where runtimes may differ."""
    return registering(op_types, domain, lambda entry, compute: setattr(entry, "kernel", Kernel(compute, rounds)))


def body_of(*op_types: str, domain: str = "") -> Callable[[Write], Write]:
    """The call written in standard or older operators. It gives None for a call that it cannot express."""
    return registering(op_types, domain, lambda entry, body: setattr(entry, "body", body))


def changed_at(
    since: int, *op_types: str, domain: str = "", upward: bool = True, downward: bool = True
) -> Callable[[Write], Write]:
    """What a conversion must do to a call that crosses the opset `since`. `ops/opset_changes.py` says more."""
    return registering(
        op_types, domain, lambda entry, write: entry.changes.append(Change(since, write, upward, downward))
    )


def legalizes(*op_types: str) -> Callable[[Legalize], Legalize]:
    """For an operator of which runtimes take less than the specification allows.

    `rule(call, has_kernel)` changes the call's arguments into a form that they take. If there is none, it gives False,
    and the body is written. `has_kernel` says whether the target has one for the call's types.
    """
    return registering(op_types, "", lambda entry, legalizer: setattr(entry, "legalizer", legalizer))


def costs(*op_types: str, domain: str = "") -> Callable[[Cost], Cost]:
    """The number of arithmetic operations. A multiply-add counts as 2."""
    return registering(op_types, domain, lambda entry, cost: setattr(entry, "cost", cost))


def weights_of(*op_types: str, domain: str = "") -> Callable[[Weights], Weights]:
    """The positions of the inputs that are weights if they are constant, each with the axis of its output channels."""
    return registering(op_types, domain, lambda entry, weights: setattr(entry, "weights", weights))


def gradient_of(*op_types: str, domain: str = "") -> Callable[[Transform], Transform]:
    """`rule(call, *dys)` gives the gradient of each input, or None for one that gets none or is not wanted.

    `call` is a `Backward`. `dys` ends with the last output that has a gradient, and has None for others that have
    none. A rule that gives None in place of the list, or whose list stops short of a wanted input, leaves the call to
    its decomposition or body. For an operator that `BROADCASTS`, a gradient may have the shape of the output.
    """
    return registering(op_types, domain, lambda entry, rule: setattr(entry, "gradient", rule))


def batching_of(*op_types: str, domain: str = "") -> Callable[[Transform], Transform]:
    """`rule(call)` writes a `Batch` call for all rows at once, along a new first axis. It gives None if it cannot."""
    return registering(op_types, domain, lambda entry, rule: setattr(entry, "batching", rule))


def batch_axes_of(*op_types: str, domain: str = "") -> Callable[[BatchAxes], BatchAxes]:
    """The axes that a batch can be merged into without changing the node."""
    return registering(op_types, domain, lambda entry, batch_axes: setattr(entry, "batch_axes", batch_axes))


def decomposes(*op_types: str, domain: str = "", needs_transform: bool = False) -> Callable[[Transform], Transform]:
    """A decomposition for `grad` and `vmap`. Unlike a body it may be slow, so export takes it as a last resort.

    One that `needs_transform` gets a `TransformCall`, and is of no use to export.
    """

    def store(entry: Operator, write: Transform) -> None:
        entry.decomposition, entry.decomposition_needs_transform = write, needs_transform

    return registering(op_types, domain, store)


def layout_of(*op_types: str) -> Callable[[LayoutRule], LayoutRule]:
    """How the call works on transposed data. The rule gives None for a call that must keep its layout."""
    return registering(op_types, "", lambda entry, rule: setattr(entry, "layout", rule))


def inference_of(schema: Schema) -> Infer | None:
    entry = operator_of(schema)
    return entry.infer if schema.since >= entry.inferred_since else None


def flops(call: Call) -> Size | None:
    """The arithmetic operations of a node's call, or None where a shape that they depend on is not known."""
    entry = operator_of(call.schema)
    try:
        if entry.cost is not None:
            return entry.cost(call)
        return 0 if entry.traits & Trait.MOVES else math.prod(call.output_shape())
    except UnknownError:
        return None
