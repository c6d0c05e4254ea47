"""Random numbers in a trace.

A generator that the function itself seeds gives the same numbers in each call, so they are drawn once and stored. A
draw from any other becomes a random operator, and leaves the generator as it is.
"""

import inspect
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.static_types import AnyDType
from graph_builder.numpy.random_draws import normal_like, uniform_like
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, unwrapped, wrapped
from graph_builder.tracing.python_numbers import python_number
from graph_builder.tracing.state import active
from graph_builder.tracing.unsupported import refuse

_SEEDING = frozenset(["seed", "set_state", "setstate"])
_NO_DRAWS = frozenset(["get_state", "getstate", "spawn", "jumped", "advance"])
_MOST_TRIALS = 100
_ADVICE = "Seed the generator inside the function to store the numbers, or pass them in as an input."

_numpy: Any = np  # its stubs know nothing of traced arrays


def _sources() -> tuple[type, ...]:
    """The classes of generators. NumPy loads its own on their first use, and a trace should not be that."""
    if "numpy.random" not in sys.modules:
        return (random.Random,)
    return np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random


def _global_generator() -> object:
    return _numpy.random.random.__self__


def is_source(item: object) -> bool:
    return isinstance(item, _sources())


def random_function(function: Any) -> Callable[..., object] | None:
    """The traced version of what makes a generator, or draws from one."""
    if is_source(owner := getattr(function, "__self__", None)) and not function.__name__.startswith("_"):
        return partial(_call_method, owner, function.__name__)
    if isinstance(function, type) and issubclass(function, _sources()):
        return partial(_make, function)
    if "numpy.random" in sys.modules:
        if function is np.random.default_rng:
            return partial(_make, function)
        if function is np.random.seed:
            return partial(_call_method, _global_generator(), "seed")
        if function is np.random.ranf or function is np.random.sample:
            return partial(_call_method, _global_generator(), "random_sample")
    if function is os.urandom or getattr(function, "__module__", None) == "secrets":
        return lambda *_, **__: refuse(f"a model cannot draw from the system's source of randomness. {_ADVICE}")
    return None


def _state_of(source: Any) -> object:
    """Generators may share their state."""
    return getattr(source, "bit_generator", None) or getattr(source, "_bit_generator", source)


def _graph() -> object:
    return None if (first := active().first) is None else emitter_of(first).graph


def is_seeded(source: object) -> bool:
    return id(_state_of(source)) in active().seeded


def _note_seed(source: object, seed: object) -> None:
    state = _state_of(source)
    if seed is None or isinstance(source, random.SystemRandom) or (is_source(seed) and not is_seeded(seed)):
        active().seeded.pop(id(state), None)
    elif not is_source(seed) or _state_of(seed) is not state:
        active().seeded[id(state)] = state, _graph()


def _seed_among(args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if is_traced((args, list(kwargs.values()))):
        refuse("a generator cannot be seeded with what only the run decides. Leave it unseeded, or use a fixed seed.")
    return next(iter((*args, *kwargs.values())), None)


def _make(constructor: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    seed = _seed_among(args, kwargs)
    _note_seed(source := constructor(*args, **kwargs), seed)
    return source


def _call_method(source: object, name: str, /, *args: object, **kwargs: object) -> object:
    if name in _SEEDING:
        _note_seed(source, _seed_among(args, kwargs))
    elif is_seeded(source):
        return _stored_draw(source, name, args, kwargs)
    elif name not in _NO_DRAWS:
        return _fresh_draw(source, name, args, kwargs)
    return getattr(np.random if name == "seed" and source is _global_generator() else source, name)(*args, **kwargs)


def _stored_draw(source: object, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if is_traced((args, list(kwargs.values()))):
        refuse(
            "a seeded generator draws while the model is built, and cannot for sizes or values that only the run "
            "decides. Leave it unseeded to draw in each run, or pass the numbers in as an input."
        )
    if active().seeded[id(_state_of(source))][1] not in (None, _graph()):
        refuse(
            "a branch or a loop body cannot draw from a generator that was seeded outside it, since it is built once "
            "and may run any number of times. Draw the numbers before it, or leave the generator unseeded."
        )
    result = getattr(source, name)(*args, **kwargs)
    for child in result if name == "spawn" else [result] if name == "jumped" else ():
        _note_seed(child, 0)
    return result


def _fresh_draw(source: object, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    draw = (_OF_PYTHON if isinstance(source, random.Random) else _OF_NUMPY).get(name)
    try:
        inspect.signature(draw).bind(*args, **kwargs)  # type: ignore[arg-type]
    except TypeError:
        how = " with these arguments" if draw else ""
        refuse(f"no random operator draws as {type(source).__name__}.{name} does{how}. {_ADVICE}")
    assert draw is not None
    return draw(*args, **kwargs)


# The distributions, with NumPy's parameters.


def _sample(operator: Callable[..., Var], size: object, *parameters: object, dtype: AnyDType = np.float64) -> Any:
    """Standard variates. Without a size there is one for each of the broadcast parameters, or a Python float."""
    like = active().any_var()
    shape = apply(like, "broadcast_shapes", [(), *(as_array(each).read().shape for each in parameters)])
    drawn = operator(apply(like, "zeros", (shape if size is None else unwrapped(size), dtype)))
    return python_number(wrapped(drawn), float) if size is None and not shape else wrapped(drawn, Array)


def _arrays(*parameters: object) -> list[Any]:
    return [each if isinstance(each, (int, float)) else _scalar_or_array(each) for each in parameters]


def _scalar_or_array(item: object) -> object:
    array = as_array(item)
    return array if array.ndim else python_number(array, float if array.dtype.kind == "f" else int)


def _random(size: object = None, dtype: AnyDType = np.float64) -> Any:
    return _sample(uniform_like, size, dtype=dtype)


def _standard_normal(size: object = None, dtype: AnyDType = np.float64) -> Any:
    return _sample(normal_like, size, dtype=dtype)


def _uniform(low: Any = 0.0, high: Any = 1.0, size: object = None) -> Any:
    low, high = _arrays(low, high)
    return low + (high - low) * _sample(uniform_like, size, low, high)


def _normal(loc: Any = 0.0, scale: Any = 1.0, size: object = None) -> Any:
    loc, scale = _arrays(loc, scale)
    return loc + scale * _sample(normal_like, size, loc, scale)


def _applied(ufunc: np.ufunc, x: Any, kind: type = float) -> Any:
    """A Python number stays one."""
    return ufunc(x).astype(kind) if isinstance(x, Array) else python_number(ufunc(x), kind)


def _exponential(scale: Any = 1.0, size: object = None) -> Any:
    return _arrays(scale)[0] * -_applied(np.log1p, -_sample(uniform_like, size, scale))


def _laplace(loc: Any = 0.0, scale: Any = 1.0, size: object = None) -> Any:
    loc, scale = _arrays(loc, scale)
    first, second = (_exponential(1.0 + 0 * (loc + scale), size) for _ in range(2))
    return loc + scale * (first - second)


def _integers(low: Any, high: Any = None, size: object = None, dtype: Any = np.int64, endpoint: bool = False) -> Any:
    low, high = _arrays(*((0, low) if high is None else (low, high)))
    if isinstance(low, int) and isinstance(high, int) and not 0 < high + endpoint - low <= 2**53:
        raise SignatureError(f"a model draws among 1 to 2**53 integers, not from {low} to {high}.")
    drawn = low + _applied(np.floor, (high + endpoint - low) * _sample(uniform_like, size, low, high), int)
    return perform(np.asarray, (drawn, dtype))[()]


def _randint(low: Any, high: Any = None, size: object = None, dtype: Any = int) -> Any:
    drawn = _integers(low, high, size, dtype)
    return python_number(drawn, int) if dtype is int and size is None and not drawn.ndim else drawn


def _binomial(n: int, p: Any, size: object = None) -> Any:
    if not isinstance(n, (int, np.integer)) or n > _MOST_TRIALS:
        refuse(f"a model draws a binomial of a fixed number of trials, up to {_MOST_TRIALS}. {_ADVICE}")
    p, shape = as_array(p), () if size is None else size if isinstance(size, (tuple, list)) else (size,)
    return (_random((int(n), *(p.shape if size is None else shape))) < p).sum(0)


def _population(x: Any) -> Any:
    return perform(np.arange, (x,)) if as_array(x).ndim == 0 else as_array(x)


def _permutation(x: object, axis: int = 0) -> Any:
    x = _population(x)
    return x.take(_random(x.shape[axis]).argsort(), axis)


def _shuffle(x: object, axis: int = 0) -> None:
    if isinstance(x, list):
        refuse("a model cannot shuffle a list. Make it an array.")
    as_array(x)[...] = _permutation(x, axis)


def _choice(a: object, size: object = None, replace: bool = True, p: object = None, axis: int = 0) -> Any:
    items = _population(a)
    count = items.shape[axis]
    if not replace:  # the smallest of exponential keys, each at its own rate
        keys = _exponential(size=count) / (1.0 if p is None else as_array(p))
        places = perform(np.zeros, (() if size is None else size,))
        index = keys.argsort().take(perform(np.arange, (places.size,))).reshape(places.shape)
    elif p is None:
        index = _integers(count, size=size)
    else:
        bounds = as_array(p).cumsum(dtype=np.float64)
        index = _numpy.searchsorted(bounds / bounds[-1], _random(size), "right")
    return items.take(index, axis)


def _randrange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return start + step * python_number(_integers(-((start - stop) // step)), int)


_OF_NUMPY: dict[str, Any] = {
    "random": _random,
    "random_sample": _random,
    "rand": lambda *sizes: _random(sizes or None),
    "uniform": _uniform,
    "standard_normal": _standard_normal,
    "randn": lambda *sizes: _standard_normal(sizes or None),
    "normal": _normal,
    "lognormal": lambda mean=0.0, sigma=1.0, size=None: _applied(np.exp, _normal(mean, sigma, size)),
    "exponential": _exponential,
    "standard_exponential": lambda size=None: _exponential(1.0, size),
    "laplace": _laplace,
    "integers": _integers,
    "randint": _randint,
    "binomial": _binomial,
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
}
_OF_PYTHON: dict[str, Callable[..., object]] = {
    "random": lambda: _random(),
    "uniform": lambda a, b: _uniform(a, b),
    "gauss": lambda mu=0.0, sigma=1.0: _normal(mu, sigma),
    "normalvariate": lambda mu=0.0, sigma=1.0: _normal(mu, sigma),
    "expovariate": lambda lambd=1.0: _exponential(1 / lambd),
    "randrange": _randrange,
    "randint": lambda a, b: _randrange(a, b + 1),
    "choice": lambda seq: _choice(seq),
}
