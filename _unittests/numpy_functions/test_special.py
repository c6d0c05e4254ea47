import numpy as np
import pytest
from oracle import run

import graph_builder as gb
from graph_builder.scipy.special import NAMES

special = pytest.importorskip("scipy.special")

ANY = [
    -np.inf,
    -40.5,
    -7.3,
    -2,
    -1,
    -0.6,
    -1e-9,
    0,
    1e-200,
    1e-9,
    0.2,
    0.5,
    0.77,
    1 - 1e-12,
    1,
    1.5,
    2,
    5,
    11,
    30,
    160.2,
]
ANY += [1e4, np.inf, np.nan]
FINITE = [-3.5, -0.4, 0, 1e-3, 0.3, 0.5, 1, 2.5, 9, 40, np.nan]
POSITIVE = [0.01, 0.5, 1, 2.5, 9, 40, 3000, np.nan]
TAIL = [-1, 0, 1e-8, 0.2, 0.5, 0.9, 1, 3, 38, 200, 3050, np.inf, np.nan]
OPERANDS = {
    **dict.fromkeys("xlogy xlog1py rel_entr kl_div huber pseudo_huber".split(), (FINITE, FINITE)),
    **dict.fromkeys("boxcox boxcox1p inv_boxcox inv_boxcox1p".split(), (FINITE, FINITE)),
    **dict.fromkeys(["beta", "betaln"], ([-0.3, *POSITIVE], POSITIVE)),
    **dict.fromkeys("gammainc gammaincc chdtr chdtrc".split(), ([-1, *POSITIVE], TAIL)),
    **dict.fromkeys("betainc betaincc fdtr fdtrc".split(), (POSITIVE, [-1, *POSITIVE], TAIL)),
    "stdtr": ([*POSITIVE, -1, np.inf], [*TAIL[3:], 0, -30, -np.inf]),
    **dict.fromkeys(["binom", "poch"], ([-2, 1e9, *FINITE], [-2, -1, *FINITE[:-2]])),
    **dict.fromkeys(["pdtr", "pdtrc"], (FINITE, TAIL[:-2])),
    **dict.fromkeys(["sindg", "cosdg"], ([*FINITE, -270, 90, 180, 200, 1e4],)),
    "i0": (FINITE,),
    "sinc": (FINITE,),
    "expit": (FINITE,),
}


def computed(function, arrays):
    g = gb.GraphBuilder()
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    g.output(function(*(g.input(name, array.dtype, array.shape) for name, array in feeds.items())))
    return run(g, **feeds)[0]


@pytest.mark.parametrize("name", NAMES)
def test_like_scipy(name):
    arrays = np.ix_(*(np.array(values, np.float64) for values in OPERANDS.get(name, (ANY,))))
    found = computed(lambda *operands: getattr(operands[0].__array_namespace__().special, name)(*operands), arrays)
    with np.errstate(all="ignore"):
        expected = getattr(special, name)(*arrays)
    has_inexact_zeros = name in ("gammaln", "loggamma", "betaln", "sinc")
    relative = 1e-8 if name.startswith("fdtr") else 1e-10  # with thousands of degrees of freedom
    np.testing.assert_allclose(found, expected, relative, 1e-14 if has_inexact_zeros else 1e-300)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_scipys_own_ufuncs_take_vars(dtype):
    x = np.array([1, 2, 7], dtype)
    for function in (special.gammaln, lambda x: special.xlogy(x, x), lambda x: special.gammainc(x, x)):
        found = computed(function, [x])
        assert found.dtype == function(x).dtype
        np.testing.assert_allclose(found, function(x), 1e-6)


@pytest.mark.parametrize("method", ["pmf", "cdf", "sf"])
@pytest.mark.parametrize("name", ["binom", "nbinom"])
def test_the_ufuncs_of_distributions(name, method):
    function = getattr(special._ufuncs, f"_{name}_{method}")
    arrays = np.ix_([0.0, 1, 4, 7], [7.0, 30], [0.01, 0.4, 1])
    np.testing.assert_allclose(computed(function, arrays), function(*arrays), 1e-10)
