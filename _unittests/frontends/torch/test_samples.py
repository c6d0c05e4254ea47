"""PyTorch's own operator samples: each is converted rightly or refused, and few are refused."""

import pytest

torch = pytest.importorskip("torch")

from torch_samples import FAULTS, OPERATORS, outcomes, report  # noqa: E402

DTYPES = "float32 int64 bool uint8 int8 int32 float64 float16 bfloat16 complex64".split()


def assert_right_or_refused(names, dtype, least_right, **options):
    found = list(outcomes(names, getattr(torch, dtype), **options))
    kinds = [each.kind for each in found if each.kind != "skipped"]
    assert not set(kinds) & set(FAULTS), report(found)
    assert kinds.count("right") >= least_right * len(kinds) > 0, report(found)


def test_one_sample_of_each_operator():
    assert_right_or_refused(OPERATORS, "float32", 0.97, most=1, opset=21)


@pytest.mark.parametrize("dtype", DTYPES)
def test_some_operators_with_free_sizes(dtype):
    names = list(OPERATORS)[DTYPES.index(dtype) :: 3 * len(DTYPES)]
    assert_right_or_refused(names, dtype, 0.6, most=1, free=True, opset=21)


@pytest.mark.large
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_whole_table(dtype):
    assert_right_or_refused(OPERATORS, dtype, 0.85, most=None if dtype in ("float32", "int64") else 10)


@pytest.mark.large
@pytest.mark.parametrize("form", ["free", "inplace", "direct"])
def test_the_whole_table_in_other_forms(form):
    assert_right_or_refused(OPERATORS, "float32", 0.8, most=2, opset=21, **{form: True})
