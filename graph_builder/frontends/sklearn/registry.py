"""Which converter, if any, stands for a method of an estimator."""

import pkgutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from graph_builder.frontends.registry import Converter, Converters
from graph_builder.frontends.sklearn.overrides import implementation, reaches_override

PREDICTIONS = "predict predict_proba predict_log_proba decision_function score_samples"

_F = TypeVar("_F", bound=Converter)
_PACKAGES = "graph_builder.frontends.sklearn.converters", "graph_builder.frontends.boosters"
_TABLE = Converters()
_METHODS: set[str] = set()


@dataclass(frozen=True)
class Registered:
    """A converter, and how it is called. `converts` describes the fields."""

    function: Converter
    takes: tuple[type, ...] = ()
    handles_nan: bool = False
    reference: Converter | None = None
    is_users: bool = False

    def __call__(self, estimator: Any, method: str, x: Any) -> Any:
        return self.function(estimator, method, x)


def converts(
    classes: str,
    methods: str,
    *,
    takes: tuple[type, ...] = (),
    handles_nan: bool = False,
    reference: Converter | None = None,
) -> Callable[[_F], _F]:
    """Registers a function of `(estimator, method, x)`, which may return NotImplemented to have the method traced.

    `classes` and `methods` are names with spaces between. A class that is not scikit-learn's has its package in front,
    as in "xgboost.Booster". `x` is a Var, unless `takes` lists `Frame` or `Sparse` and it is one.

    If the estimator rejects NaN, the run fails for it, unless the converter `handles_nan`: the result is then NaN too,
    or the converter has its own check. `reference` computes the library's result, if `estimator.method(X)` does not.
    """
    names = [name if "." in name else f"sklearn.{name}" for name in classes.split()]

    def register(function: _F) -> _F:
        _METHODS.update(methods.split())
        keys = [(name, method) for name in names for method in methods.split()]
        _TABLE.converts(*keys)(Registered(function, takes, handles_nan, reference))
        return function

    return register


@cache
def _load_converters() -> None:
    for package in _PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            import_module(f"{package}.{module.name}")


def is_method(name: str) -> bool:
    """Whether a converter may stand for a method of this name."""
    _load_converters()
    return name in _METHODS


def candidates(estimator: object, method: str, function: object = None) -> Iterator[Registered]:
    """The converters that may stand for a call, the best first.

    `function` is the implementation that is called, which under `super()` is not the estimator's own.
    """
    _load_converters()
    function = function or implementation(estimator, method)
    for kind in type(estimator).__mro__:
        users, ours = _TABLE.find(kind), _TABLE.find((f"{kind.__module__.partition('.')[0]}.{kind.__name__}", method))
        if (
            (users or ours)
            and implementation(kind, method) is function
            and not reaches_override(estimator, kind, method)
        ):
            yield from [Registered(users, handles_nan=True, is_users=True)] if users else []
            yield from [ours] if isinstance(ours, Registered) else []


def references(estimator: Any, methods: list[str], rows: Any) -> list[Any]:
    """The result of each method. A pipeline's transformers run once for all its predictions."""
    is_pipeline = (type(estimator).__module__, type(estimator).__name__) == ("sklearn.pipeline", "Pipeline")
    if is_pipeline and methods[1:] and {*methods} <= {*PREDICTIONS.split()} - {*vars(estimator)}:
        *transformers, estimator = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        for transformer in transformers:
            rows = reference(transformer, "transform", rows)
    return [reference(estimator, method, rows) for method in methods]


def reference(estimator: Any, method: str, rows: Any) -> Any:
    """The library's own result. It gets a copy, since a step may write to its input."""
    rows = rows.copy() if hasattr(rows, "copy") else rows
    compute = next((each.reference for each in candidates(estimator, method) if each.reference), None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compute(estimator, method, rows) if compute else getattr(estimator, method)(rows)
