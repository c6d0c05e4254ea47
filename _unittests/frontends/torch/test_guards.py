"""What a capture assumes about sizes is checked when the model runs."""

import io
import itertools

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import run  # noqa: E402

FREE = ({0: "n"},)


def assert_right_only_at(model, f, right, wrong):
    for n in right:
        assert_runs_like_torch(model, f, (torch.randn(n, 2),))
    for each in (model, gb.optimize(model)):
        for n in wrong:
            with pytest.raises(Exception, match=r"captured for|asserts|dynamic_shapes"):
                run(each, x=np.ones((n, 2), np.float32))


def exported(f, saved):
    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = f
    program = torch.export.export(module, (torch.zeros(6, 2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    if not saved:
        return program
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue()))


def checked(x):
    torch._check(x.shape[0] <= 9)
    return x + 1


BRANCHES = [
    (lambda x: x + 1 if x.shape[0] > 4 else x, [5, 20], [1, 4]),
    (lambda x: x + 1 if x.shape[0] < 9 else x, [1, 8], [9]),
    (lambda x: x + 1 if x.shape[0] % 2 == 0 else x, [2, 10], [7]),
    (lambda x: x if x.shape[0] == 3 else x + 1, [2, 4], [3]),
    (lambda x: x.reshape(-1, 3) if x.shape[0] % 6 == 0 else x, [6], [5]),
    (checked, [9], [10]),
]


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize(("f", "right", "wrong"), [*BRANCHES, (lambda x: x * 2 if x.shape[0] > 1 else x, [2], [1])])
def test_a_branch_on_a_size_is_checked(f, right, wrong):
    assert_right_only_at(gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=FREE).to_onnx(), f, right, wrong)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(("f", "right", "wrong"), [*BRANCHES, (lambda x: x[:8] / x[:8].shape[0], [2, 7], [9])])
def test_the_guards_of_a_program_are_checked(f, right, wrong, saved):
    assert_right_only_at(gb.from_torch(exported(f, saved)).to_onnx(), f, right, wrong)


@pytest.mark.usefixtures("never_exported")
@pytest.mark.parametrize("f", [lambda x: -x if len(x) / 4 > 1.2 else x, lambda x: -x if len(x) ** 0.5 > 2.2 else x])
def test_a_branch_on_a_float_of_sizes_is_checked(f):
    assert_right_only_at(gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=FREE).to_onnx(), f, [5, 20], [1, 4])


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.nn.functional.interpolate(x.T[None], scale_factor=8 / x.shape[0]),
        lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, scale=x.shape[0] ** -0.5),
    ],
)
def test_a_float_that_a_program_has_fixed_is_checked(f, saved):
    with pytest.warns(UserWarning, match="only the example's sizes"):
        model = gb.from_torch(exported(f, saved)).to_onnx()
    assert_right_only_at(model, f, [6], [4, 7])


@pytest.mark.usefixtures("both_captures")
def test_the_bounds_of_a_dim_are_checked():
    free = ({0: torch.export.Dim("n", min=3, max=8)},)
    model = gb.from_torch(lambda x: -x, torch.zeros(6, 2), dynamic_shapes=free).to_onnx()
    assert_right_only_at(model, torch.neg, [3, 8], [2, 9])


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize(
    ("f", "sizes"),
    [
        (lambda x: x.cumsum(0) if x.shape[0] > 1 else x + 0, [1, 4]),
        (lambda x: x.flip(0) if x.shape[0] // 2 != 1 else x.flip(0) * 1, [2, 3]),
        (lambda x: x.sum(0) if x.numel() else x.new_zeros(2), [0, 1]),
    ],
)
def test_a_short_cut_needs_no_check(f, sizes):
    assert_right_only_at(gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=FREE).to_onnx(), f, sizes, [])


@pytest.mark.parametrize("f", [lambda x: sum(row for row in x), lambda x: x.reshape(12)[:6] if x.shape[0] == 6 else x])
def test_a_free_size_is_never_fixed_in_silence(f):
    with pytest.raises(gb.UnsupportedError, match=r"cannot capture|depend on a free size"):
        gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=FREE)
    model = gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=({0: torch.export.Dim.AUTO},)).to_onnx()
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 6


@pytest.mark.usefixtures("both_captures")
def test_min_and_max_assume_nothing():
    def f(x):
        return x[: min(x.shape[0], 8)] * max([x.shape[0], 4]) * max("a", "bb", key=len).count("b")

    assert_right_only_at(gb.from_torch(f, torch.zeros(6, 2), dynamic_shapes=FREE).to_onnx(), f, [1, 20], [])
    assert "min" not in globals()


def test_a_check_leaves_a_cache_alone():
    def f(past, x):
        torch._check(x.shape[0] <= 9)
        return torch.cat([past, x]), x[:, None] * x

    g = gb.from_torch(f, (torch.ones(3), torch.ones(2)), dynamic_shapes=({0: "past"}, {0: "n"}))
    assert [value.producer.op_type for value in g.graph.outputs] == ["Concat", "Gather"]


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("example", [(3, 4), (2, 7)])
@pytest.mark.parametrize(
    ("differs", "wrong"),
    [
        (lambda n, m: n == 1 and m > 8, [9, 12, 40, 2000]),
        (lambda n, m: n < 2 and m % 3 == 0, [3, 9, 12]),
        (lambda n, m: n == 1 and m > 8 and m > 20, [40, 2000]),
        (lambda n, m: n == 1 and [bool(m > 9), m % 3 == 0][1], [3, 9, 12]),
        (lambda n, m: n == 1 and m > 1500, [2000]),
        (lambda n, m: n == 1 and m > 8 and False, []),
    ],
)
def test_a_branch_within_a_short_cut_is_checked_where_it_matters(differs, wrong, example):
    def f(x):
        return -x if differs(*x.shape) else x + 0

    model = gb.from_torch(f, torch.zeros(example), dynamic_shapes=({0: "n", 1: "m"},)).to_onnx()
    for n, m in itertools.product([1, 2], [1, 3, 8, 9, 12, 40, 2000]):
        if n == 1 and m in wrong:
            with pytest.raises(Exception, match="captured for"):
                run(model, x=np.ones((n, m), np.float32))
        else:
            assert_runs_like_torch(model, f, (torch.randn(n, m),))


@pytest.mark.parametrize("offsets", [[0, 3, 1], [1, 2, 3], [0, -1, 2]])
def test_the_offsets_of_bags_are_checked(offsets):
    bag, ids = torch.nn.EmbeddingBag(6, 2), torch.arange(5)
    model = assert_like_torch(bag, ids, torch.tensor([0, 2, 2]))
    with pytest.raises(Exception, match="never decrease"):
        run(model, input=ids.numpy(), offsets=np.array(offsets))


def test_a_fixed_size_is_reported_with_its_line_and_nothing_is_printed(capfd):
    with pytest.raises(gb.UnsupportedError, match=r"n == 6, by line \d+ of test_guards"):
        gb.from_torch(lambda x: x if x.shape[0] == 6 else -x, torch.zeros(6, 2), dynamic_shapes=({0: gb.Dim("n")},))
    assert not capfd.readouterr().err
