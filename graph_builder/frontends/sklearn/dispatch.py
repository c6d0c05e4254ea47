"""Converts one call of an estimator: with its converter if it has one, and else by tracing the method."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dsl.var import Var
from graph_builder.errors import GraphBuilderError, SignatureError, UnsupportedError
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data, dense, require_finite
from graph_builder.frontends.sklearn.registry import Registered, candidates, reference
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.tracing.interception import INTERCEPTOR

_F = TypeVar("_F", bound=Callable[..., Any])


class Call(NamedTuple):
    step: str
    estimator: Any
    method: str
    x: Data
    result: Any


@dataclass
class Conversion:
    builder: GraphBuilder
    estimator: Any
    methods: list[str]
    path: list[str] = field(default_factory=list)
    current: object = None  # the one at the end of the path
    calls: list[Call] = field(default_factory=list)  # in the order in which they ended
    results: dict[object, tuple[object, Any]] = field(default_factory=dict)  # of `shared` functions, with the arguments
    running: list[tuple[int, str, object]] = field(default_factory=list)  # the converters, by estimator and method
    overwritten: list[Data] = field(default_factory=list)  # the inputs that traced code has written to


CONVERSION: ContextVar[Conversion] = ContextVar("conversion")


@contextmanager
def converting(conversion: Conversion) -> Iterator[Conversion]:
    """Within it every trace reaches the converters, also one that a user's converter starts."""
    tokens = CONVERSION.set(conversion), INTERCEPTOR.set(lambda function: _tracer().intercept(function))
    try:
        yield conversion
    finally:
        CONVERSION.reset(tokens[0])
        INTERCEPTOR.reset(tokens[1])


def _tracer() -> Any:
    """The interpreter takes long to import, and most conversions do not need it."""
    return import_module(f"{__package__}.traced_calls")


def traced(function: Callable[..., Any], x: Data, **kwargs: Any) -> Any:
    """`function(x, **kwargs)`, where frames and sparse matrices pass for pandas' and SciPy's."""
    return _tracer().traced(function, x, **kwargs)


def shared(function: _F) -> _F:
    """Writes a function's nodes once for the same arguments, so that `predict` and `predict_proba` share their work."""

    @wraps(function)
    def cached(*args: object) -> Any:
        results = CONVERSION.get().results
        key = function, *(each if isinstance(each, (str, int)) else (id(each),) for each in args)
        if key not in results:
            results[key] = args, function(*args)
        return results[key][1]

    return cast(_F, cached)


def convert(estimator: Any, method: str, x: Data, name: str = "") -> Any:
    """`estimator.method(x)`. `name` is the estimator's in its parent, for scopes and errors."""
    return _convert(estimator, method, x, name)


@shared
def _convert(estimator: Any, method: str, x: Data, name: str) -> Any:
    conversion = CONVERSION.get()
    with step(estimator, name) as description:
        result = with_converter(estimator, method, x)
        if result is NotImplemented:
            result = _stored_as(estimator, method, x, traced(getattr(estimator, method), x))
    conversion.calls.append(Call(description, estimator, method, x, result))
    return result


def threshold_follows(estimator: Any, has_labels: bool) -> bool:
    """Whether an estimator's scores may be compared or ranked, by its own `predict` or by another step."""
    conversion = CONVERSION.get()
    last = conversion.estimator
    while last is not estimator and (type(last).__module__, type(last).__name__) == ("sklearn.pipeline", "Pipeline"):
        last = last.steps[-1][1]
    return last is not estimator or (has_labels and "predict" in conversion.methods)


def describe(estimator: object, path: list[str]) -> str:
    kind = type(estimator).__name__
    return f"the step {'/'.join(path)!r} ({kind})" if path else kind


@contextmanager
def step(estimator: object, name: str) -> Iterator[str]:
    """Names the nodes, and any error, after the step."""
    conversion = CONVERSION.get()
    outer = conversion.path, conversion.current
    conversion.path, conversion.current = [*conversion.path, name] if name else conversion.path, estimator
    description = describe(estimator, conversion.path)
    try:
        with conversion.builder.scope(name) if name else nullcontext():
            yield description
    except GraphBuilderError as error:
        if not vars(error).get("step"):
            error.args, vars(error)["step"] = (f"{description}: {error}",), description
        raise
    except Exception as error:
        wrapper = UnsupportedError(f"{description} cannot be converted: {type(error).__name__}: {error}")
        vars(wrapper)["step"] = description
        raise wrapper from error
    finally:
        conversion.path, conversion.current = outer


def with_converter(estimator: Any, method: str, x: Data, function: object = None) -> Any:
    """NotImplemented if there is none. A converter that calls its own estimator gets the next one."""
    running = CONVERSION.get().running
    for converter in candidates(estimator, method, function):
        if (key := (id(estimator), method, converter.function)) not in running:
            running.append(key)
            try:
                result = _run(converter, estimator, method, x)
            finally:
                running.pop()
            if result is not NotImplemented:
                return result
    return NotImplemented


_dense = shared(dense)


def _run(converter: Registered, estimator: Any, method: str, x: Data) -> Any:
    given = x
    if not isinstance(x, converter.takes) and not (converter.is_users and isinstance(x, Frame) and x.is_mixed):
        x = _dense(x)
    result = converter(estimator, method, x)
    if result is NotImplemented:
        return result
    if not all(isinstance(each, Data) for each in (result if isinstance(result, (list, tuple)) else [result])):
        raise SignatureError(f"its converter must return a Var, or a list of them, not {result!r:.60}.")
    # NaN that a step passes on might be taken for a gap by the next. A wrapper leaves the check to its parts.
    is_step = method == "transform" and bool(CONVERSION.get().path) and Frame not in converter.takes
    if (not converter.handles_nan or (is_step and not converter.is_users)) and not _allows_nan(estimator):
        result = _guarded(x, result)
    result = result if x is given else _stored_as(estimator, method, given, result)
    return in_container(estimator, result) if method == "transform" else result


def _stored_as(estimator: Any, method: str, x: Data, result: Any) -> Any:
    """A result that was computed densely is sparse if the transformer's own is, since a booster can tell them apart."""
    if not (isinstance(x, Sparse) and isinstance(result, Var) and method.endswith("transform")):
        return result
    from scipy import sparse

    probe = sparse.csr_matrix(np.ones((1, x.shape[1]), x.dtype))
    return Sparse.of(result) if sparse.issparse(reference(estimator, method, probe)) else result


def _allows_nan(estimator: Any) -> bool:
    return not hasattr(estimator, "__sklearn_tags__") or bool(estimator.__sklearn_tags__().input_tags.allow_nan)


def _guarded(x: Data, result: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return [_guarded(x, each) for each in result]
    checked = _dense(x) if isinstance(x, Frame) else x
    result = dense(result) if isinstance(result, Frame) else result
    if checked.dtype.kind != "f":
        return result
    if isinstance(result, Sparse):
        return result.map(lambda values: require_finite(checked, values))
    return require_finite(checked, result)


def in_container(estimator: Any, result: Any) -> Any:
    """A transformer's result as a frame, if `set_output` or scikit-learn's configuration asks for one."""
    if not wants_frame(estimator) or not isinstance(result, (Var, Frame)):
        return result
    try:
        return Frame.of(result, estimator.get_feature_names_out())
    except (AttributeError, ValueError):  # a step has no names for its results, and they keep what they have
        return replace(Frame.of(result), is_array=False)


def wants_frame(estimator: Any) -> bool:
    wraps_results = getattr(estimator, "_sklearn_auto_wrap_output_keys", ())
    if "transform" not in wraps_results or not hasattr(estimator, "get_feature_names_out"):
        return False
    from sklearn import get_config

    chosen = getattr(estimator, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
    return bool(chosen != "default")
