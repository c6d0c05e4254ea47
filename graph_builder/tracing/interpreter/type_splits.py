"""The uses of a number whose type differs between paths that depend on that type.

Each is traced once for each type, or refused if the model does not know which one a run has.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from graph_builder.tracing.arrays import Array
from graph_builder.tracing.control_flow import ABSENT
from graph_builder.tracing.control_flow.branches import branch
from graph_builder.tracing.control_flow.mixed_types import NUMBERS, Case, cases_of, is_mixed, with_cases
from graph_builder.tracing.control_flow.phis import NUMBER_DTYPES
from graph_builder.tracing.identity import identical
from graph_builder.tracing.operator_hooks import NATIVE
from graph_builder.tracing.proxies import as_array
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.unsupported import refuse
from graph_builder.tree import leaves

_Use = Callable[[Sequence[Any]], object]
_INTEGERS = (int, np.integer, np.bool_)
_FILLED_BY = {id(np.full): 1, id(np.array): 0, id(np.asarray): 0}  # the argument that gives the result its dtype


def has_mixed(operands: Sequence[object]) -> bool:
    """Among these, or within a tuple among them."""
    if (trace := ACTIVE.get()) is None or not trace.mixed:
        return False
    return any(has_mixed(each) if type(each) is tuple else id(each) in trace.mixed for each in operands)


def is_given_mixed(function: object, args: Sequence[object]) -> bool:
    return has_mixed(leaves(args) if id(function) in _FILLED_BY else args)


def _split(use: _Use, operands: Sequence[object]) -> object:
    """Runs it with each of the operands in the very type that it has in a run."""
    item = next(filter(is_mixed, operands), None)
    if item is None:
        return use(operands)
    cases = cases_of(item)
    if any(case.guard is None for case in cases.values()):
        refuse(
            f"this number is {' or '.join(kind.__name__ for kind in cases)}, depending on a branch or a loop, and that "
            "makes a difference here. Give it one type on all paths, as with int(), float() or bool()."
        )

    def run(kind: type, *others: type) -> object:
        if others:
            return branch(cases[kind].guard, partial(run, kind), partial(run, *others))
        value = _converted(item, kind) if cases[kind].constant is ABSENT else cases[kind].constant
        return _split(use, [value if each is item else each for each in operands])

    return run(*cases)


def _converted(item: object, kind: type) -> object:
    scalar = as_array(item).astype(NUMBER_DTYPES.get(kind, kind))[()]
    return python_number(scalar, kind) if kind in NUMBER_DTYPES else scalar


def is_identical(a: object, b: object) -> object:
    """`a is b`"""
    if a is not b and has_mixed((a, b)) and cases_of(a).keys() & cases_of(b).keys():
        return _split(lambda pair: identical(*pair), (a, b))
    return identical(a, b)


def call_by_type(function: object, use: _Use, args: Sequence[Any], kwargs: dict[str, object]) -> object:
    if function is isinstance and len(args) == 2 and is_mixed(args[0]):
        answers = {issubclass(kind, args[1]) for kind in cases_of(args[0])}
        return _split(use, args) if len(answers) > 1 else answers.pop() or use(args)
    if function is type:
        return _split(use, args)
    result = use(args)
    if function is abs:
        return with_cases(result, {int if kind is bool else kind: Case() for kind in cases_of(args[0])})
    if _FILLED_BY.get(id(function)) == len(args) - 1 and kwargs.get("dtype") is None and type(result) is Array:
        may_be_whole = all(any(issubclass(kind, _INTEGERS) for kind in cases_of(each)) for each in leaves(args[-1]))
        if may_be_whole and result.dtype.kind in "fc":
            active().mixed[id(result.place.memory)] = result.place.memory, {}
    return result


def operate_by_type(name: str, use: _Use, operands: Sequence[Any]) -> object:
    if name in ("getitem", "setitem", "delitem"):
        owner, key, *value = operands
        parts = key if type(key) is tuple else (key,)
        is_mask = any(is_mixed(each) and cases_of(each).keys() & {bool, np.bool_} for each in parts)
        if kind_of(owner) is not np.ndarray or not is_mask:
            return use(operands)
        return _split(lambda new: use([owner, tuple(new) if type(key) is tuple else new[0], *value]), parts)
    if name not in NATIVE or not all(issubclass(kind_of(each), (*NUMBERS, np.ndarray)) for each in operands):
        return use(operands)
    own = [each.dtype.type if kind_of(each) is np.ndarray else kind_of(each) for each in operands]
    options = [list(cases_of(each)) or [kind] for each, kind in zip(operands, own, strict=True)]
    results = {kinds: _result_kind(name, kinds) for kinds in product(*options)}
    are_whole = all(issubclass(kind, _INTEGERS) for kinds in options for kind in kinds)
    widths = {_width(kind) for kind in (*results.values(), _result_kind(name, own)) if kind is not None}
    if (are_whole and len(widths) > 1 and name != "invert") or any(
        _is_rounded(x, {*results.values()}) for x in operands
    ):
        return _split(use, operands)
    mixed = [at for at, each in enumerate(operands) if is_mixed(each)]
    cases: dict[type, Case] = {}
    for kinds, kind in results.items():
        is_guarded = len(mixed) == 1 and len(set(results.values())) == len(results)
        if kind is not None:
            cases[kind] = Case(cases_of(operands[mixed[0]])[kinds[mixed[0]]].guard if is_guarded else None)
    return with_cases(use(operands), cases)


def _result_kind(name: str, kinds: Sequence[type]) -> type | None:
    with suppress(TypeError, ValueError):
        return type(NATIVE[name](*(kind(1) for kind in kinds))) if name != "invert" or bool not in kinds else int
    return None


def _width(kind: type) -> object:
    """It is equal for the types in which small integers give the same results."""
    return dtype if (dtype := np.dtype(kind)).kind in "biu" and dtype.itemsize < 4 else None


def _is_rounded(item: object, results: set[type | None]) -> bool:
    """Whether it stands for a constant that its own type has rounded, and that a result of these types would keep."""
    kind = kind_of(item)
    if not is_mixed(item) or not issubclass(kind, (float, np.floating)):
        return False
    constants: list[Any] = [case.constant for case in cases_of(item).values() if type(case.constant) in (int, float)]
    is_kept = int in results or (results <= {float, np.float64} and not issubclass(kind, float))
    return is_kept and any(float(kind(each)) != each for each in constants)
