"""What `scipy.stats` needs beyond the standard.

The wrapper that gives its functions their `axis` steps aside for lazy arrays, and some are wrong without it: `kruskal`
would work along the last axis, whichever was asked for. So only functions that are known to do without the wrapper are
told that a Var is lazy. For the others it runs, or, where a symbolic size stops it, the call is refused.
"""

import itertools
from types import FrameType

from graph_builder.dims.askers import askers, is_asked_by, module_of
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.promotion import lift

_WRAPPER = "axis_nan_policy_wrapper"
_RIGHT_ALONE = frozenset(
    """circmean circstd circvar differential_entropy entropy gmean hmean kstat kstatvar kurtosis median_abs_deviation
    moment pmean sem skew tmax tmean tmin trim_mean tsem tstd tvar variation
    alexandergovern bartlett chisquare combine_pvalues jarque_bera kurtosistest normaltest power_divergence skewtest
    spearmanrho ttest_1samp ttest_ind ttest_rel""".split()
)


def _wrapper_frames() -> list[FrameType]:
    return [frame for frame in askers() if frame.f_code.co_name == _WRAPPER and module_of(frame)[0] == "scipy"]


def _name(wrapper: FrameType) -> str:
    return str(getattr(wrapper.f_locals.get("hypotest_fun_in"), "__name__", ""))


def needs_wrapper() -> bool:
    """Whether it is the wrapper that asks if an array is lazy, for a call that cannot do without it."""
    if not is_asked_by("scipy", "is_lazy_array", _WRAPPER):
        return False
    wrapper = _wrapper_frames()[0]
    return _name(wrapper) not in _RIGHT_ALONE or "keepdims" in wrapper.f_locals.get("kwds", ())


def refuse_if_unwrapped() -> None:
    for wrapper in _wrapper_frames():
        state = wrapper.f_locals
        has_stepped_aside = "temp" in state and "params" not in state
        if has_stepped_aside and _name(wrapper) not in _RIGHT_ALONE and not _is_still_asking():
            raise UnsupportedError(f"scipy.stats.{_name(wrapper)} takes only Vars whose sizes are all fixed.")


def _is_still_asking() -> bool:
    return any(frame.f_code.co_name == "is_lazy_array" for frame in askers())


def wants_symbolic_count() -> bool:
    """Whether SciPy is about to make an int of a sample's symbolic length.

    For masked arrays it takes the length as an array instead, from `xp.count`, and its formulas are written for both.
    """
    if not is_asked_by("scipy", "is_marray", "_length_nonmasked"):
        return False
    state = next(itertools.islice(askers(), 1, None)).f_locals
    x, axis = state.get("x"), state.get("axis")
    return isinstance(x, Var) and isinstance(axis, int) and not isinstance(x.shape[axis], int)


def count(x: Var, axis: int, keepdims: bool = False) -> Var:
    """The length of an axis. It stays a scalar, as the int is that it stands for."""
    return lift(x, x.shape[axis])
