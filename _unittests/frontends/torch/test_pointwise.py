"""Pointwise calls: type promotion, and the special values that torch's own samples lack."""

import itertools
import math
import operator

import pytest

torch = pytest.importorskip("torch")

from like_torch import assert_like_torch, both_captures  # noqa: E402, F401
from oracle import op_types, run  # noqa: E402

import graph_builder as gb  # noqa: E402

INF, NAN = math.inf, math.nan
SPECIAL = torch.tensor(
    [0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 0.1, -0.3, 2.5, -3.5, 7.7, 1e-4, 30.2, -30.2, INF, -INF, NAN]
)
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64]
FREE = {0: "n"}


def named(names):
    return pytest.mark.parametrize("name", names.split())


def function_of(name):
    return getattr(torch, name, None) or getattr(torch.special, name)


def pairs(values):
    return [each.contiguous() for each in torch.cartesian_prod(values, values).T]


@named(
    """abs acos acosh angle asin asinh atan atanh ceil cos cosh deg2rad digamma entr erf erfc erfcx erfinv exp exp2
    expm1 floor frac frexp i0e i1e isfinite isinf isnan isneginf isposinf lgamma log log10 log1p log2 log_ndtr
    logical_not logit nan_to_num ndtr ndtri neg reciprocal round rsqrt sigmoid sign signbit sin sinc sinh
    spherical_bessel_j0 sqrt square tan tanh trunc"""
)
def test_special_values_of_one_operand(name):
    assert_like_torch(function_of(name), SPECIAL)


@named(
    """atan2 copysign floor_divide fmax fmin fmod ge heaviside hypot isclose ldexp logaddexp logaddexp2 logical_xor
    maximum minimum ne nextafter pow remainder xlog1py xlogy"""
)
def test_special_values_of_two_operands(name):
    assert_like_torch(function_of(name), *pairs(SPECIAL))


@named(
    """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1"""
)
def test_bessel_functions_on_both_sides_of_their_series(name):
    special = pytest.importorskip("scipy.special")  # torch's are less exact than ours
    short = name.split("_")[-1] + "e" * name.startswith("scaled")
    exact = (lambda x: special.airy(x)[0]) if name == "airy_ai" else getattr(special, short)
    x = torch.cat([torch.arange(-80, 80) / 8, torch.tensor([1e-6, 55.5, 400.0, -90.0])]).double()
    (found,) = run(gb.from_torch(function_of(name), (x,), input_names=["x"]), x=x.numpy())
    assert found == pytest.approx(exact(x.numpy()), rel=1e-9, abs=1e-12, nan_ok=True)


def test_zeta_and_polygamma_of_negative_arguments():
    q = torch.tensor([-40.3, -2.75, -0.4, 0, 0.01, 1, 25.5, 1e6], dtype=torch.float64)
    x = torch.tensor([0.5, 1, 1.01, 2, 3, 3.5, 12], dtype=torch.float64)[:, None]
    assert_like_torch(torch.special.zeta, x, q, rtol=1e-9)
    assert_like_torch(lambda q: [torch.polygamma(n, q) for n in range(4)] + [q.polygamma_(2)], q, rtol=1e-6)


def test_incomplete_gamma_of_a_tiny_shape():
    assert_like_torch(torch.igamma, torch.tensor([1e-20, 1e-8]), torch.tensor([0.5, 0.1]))


def test_each_element_has_its_own_degree():
    x, n = torch.linspace(-1.5, 1.5, 7)[:, None], torch.tensor([-1, 0, 1, 2.7, 9])
    families = torch.special.legendre_polynomial_p, torch.special.shifted_chebyshev_polynomial_w
    assert_like_torch(lambda x, n: [each(x, n) for each in families], x, n)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion_between_tensors_with_and_without_axes(dtype):
    def combined(x, *others):
        return [function(x, y) for y in others for function in (operator.add, operator.lt, operator.truediv)]

    values = torch.tensor([1, 100, 200])
    others = [each.to(other) for other in DTYPES for each in (values, torch.tensor(300))]
    for x in (values, values[2]):
        assert_like_torch(combined, x.to(dtype), *others, rtol=2e-3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion_with_numbers_and_sizes(dtype):
    def combined(x):
        numbers = True, 3, -1, 300, 2.5, x.shape[0], x.shape[0] / 2
        return [function(x, y) for y in numbers for function in (operator.mul, operator.add, operator.eq, operator.ge)]

    x = torch.tensor([0, 1, 44, 3, 255]).to(dtype)
    assert_like_torch(combined, x, free=(FREE,), others=[(x.repeat(60),)], rtol=2e-3)


def test_a_float_meets_integers_in_the_default_dtype(request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        assert_like_torch(lambda x: (x > 2.0**24, x / 3), torch.tensor([2**24 + 1]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_factor_is_not_rounded_to_a_half(dtype):
    def scaled(x, factor):
        x = x.to(dtype)
        return [each.float() for each in (x * 1e5, x / 1e5, x * 1e-9, x * factor, x.where(x > 1, -1e9), x**0.3)]

    assert_like_torch(scaled, torch.tensor([1e-3, 0.25, 3e4]), torch.tensor(1e5), rtol=1e-2, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic_at_the_limits(dtype):
    def combined(a, b):
        divisor = torch.where(b == 0, 5, b)
        quotients = a // divisor, a % divisor, a.fmod(divisor), a.div(divisor, rounding_mode="trunc")
        return *quotients, a**b, a << b, a >> b, a * b, a.maximum(b), a.clamp(1, 7), a.sign(), a.lcm(b), ~a & b

    largest = torch.iinfo(dtype).max
    assert_like_torch(combined, *pairs(torch.tensor([0, 1, -1, 2, -3, 7, 31, 70, largest, -largest]).to(dtype)))


def test_clamp_keeps_nan_and_infinity():
    def clamped(x, bound):
        by_numbers = [x.clamp(*bounds) for bounds in ((0, None), (None, 1), (2, 1), (NAN, 1), (-1, x.shape[0]))]
        return *by_numbers, x.clamp(bound), x.clamp(-bound, bound), x.long().clamp(0.5)[:9]

    assert_like_torch(clamped, *pairs(SPECIAL), free=(FREE, FREE))


def test_powers_by_a_number():
    exponents = 0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5
    assert_like_torch(lambda x: [x**each for each in exponents] + [2**x, 0**x], SPECIAL)


@pytest.mark.usefixtures("both_captures")
def test_scalars_that_the_data_decides():
    def combined(x, i):
        number, count = x.max().item(), i.max().item()
        return (
            x * number,
            i + count,
            i * number,
            x.clamp(max=number - 1),
            torch.add(i, i, alpha=count),
            x**count,
            i < count,
        )

    others = [(torch.rand(3) * 4, torch.tensor([5, 1, 0], dtype=torch.int32))]
    assert_like_torch(combined, torch.rand(3), torch.tensor([1, 2, 3], dtype=torch.int32), others=others)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_rotary_embedding_in_complex_numbers(dtype):
    def rotated(x):
        angles = torch.outer(torch.arange(x.shape[0]), 100 ** -torch.linspace(0, 1, 4))
        z = torch.view_as_complex(x.float().reshape(-1, 4, 2)) * torch.polar(torch.ones_like(angles), angles)
        return torch.view_as_real(z).flatten(1).type_as(x), z.conj().angle(), (z / (1 + 2j)).abs(), z.imag

    x = torch.randn(9, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert_like_torch(rotated, x[:3], free=(FREE,), others=[(x,)], rtol=2e-3, atol=1e-3)


def test_common_calls_are_one_node():
    calls = {
        "Add": lambda x: x + 1,
        "Sub": lambda x: 1 - x,
        "Mul": lambda x: x * x,
        "Div": lambda x: x / 3,
        "Pow": lambda x: x**3.0,
        "Clip": lambda x: x.clamp(min=0),
        "Exp": lambda x: x.exp(),
        "Less": lambda x: x < 0,
        "MatMul": lambda x: x @ x,
        "ReduceMean": lambda x: x.mean(-1, keepdim=True),
    }
    for (op_type, call), dtype in itertools.product(calls.items(), (torch.float32, torch.float16)):
        g = gb.from_torch(call, (torch.ones(2, 3, 3, dtype=dtype),), dynamic_shapes=(FREE,))
        assert op_types(g.to_onnx()) == [op_type]


@pytest.mark.parametrize(
    ("op_type", "formula"),
    [
        ("RMSNormalization", lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
        ("Gelu", lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3.0))))),
    ],
)
def test_formulas_are_fused(op_type, formula):
    g = gb.from_torch(formula, (torch.ones(2, 8),), dynamic_shapes=(FREE,), opset=23)
    assert op_types(gb.optimize(g.to_onnx())) == [op_type]


def test_fake_quantization():
    scales, zeros = torch.tensor([0.1, 0.03, 0.25]), torch.tensor([0, 3, -5], dtype=torch.int32)

    def f(x):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[1:2], -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -128, 127),
        )

    assert_like_torch(f, torch.arange(-300, 300).reshape(-1, 3, 2) * 0.025)
