"""Calls that work in place, also through views, and on a module's buffers."""

import io

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import run  # noqa: E402

pytestmark = pytest.mark.usefixtures("both_captures")


def through_slices(x):
    y = x.clone()
    row = y[0]
    y[:, 1:].mul_(2)
    y[-1, ::2] = 7
    return y, row


def through_a_transpose_and_a_split(x):
    y = x + 1
    y.t()[1].add_(x[:, 0])
    y.chunk(2, 1)[1].relu_()
    y.diagonal().zero_()
    return y


def through_reshapes(x):
    y = x + 1
    view, copy = y.reshape(-1), y.t().reshape(-1)
    view[0] = -5
    copy[1] = -6
    y.t().contiguous().neg_()
    y.contiguous().to(y.dtype).sub_(1)
    y.double().zero_()
    return y, view, copy


def through_calls_that_return_their_argument(x):
    y = x + 1
    torch.nn.functional.dropout(y, training=False).mul_(2)
    y.type_as(x).add_(1)
    y.detach().add_(1)
    return y


def in_other_dtypes(x):
    counts, flags = (x * 10).int(), x > 0
    counts += x.long()
    flags |= x < -1
    return counts, flags, x.clone().gt_(0.5), x.clone().add_(x.double())


def with_out(x):
    result, values, indices = torch.empty_like(x), x.new_empty(x.shape[0]), x.new_empty(x.shape[0], dtype=torch.long)
    torch.add(x, 1, out=result)
    torch.max(result, 1, out=(values, indices))
    return result, values, indices


def of_the_shape(x):
    y = x + 1
    y.unsqueeze_(0).transpose_(1, 2)
    return y.add_(y.shape[2])


def of_an_input_and_a_literal(x):
    literal = torch.tensor([1.0, 2.0])
    literal += x[0, :2]
    x[x > 0] = 0
    return x, literal


WRITES = [
    through_slices,
    through_a_transpose_and_a_split,
    through_reshapes,
    through_calls_that_return_their_argument,
    in_other_dtypes,
    of_the_shape,
    of_an_input_and_a_literal,
]


@pytest.mark.parametrize("f", WRITES)
def test_writes(f):
    assert_like_torch(f, torch.randn(3, 4), free=({0: "n"},), others=[(torch.randn(6, 4),)])


def test_out():
    assert_like_torch(with_out, torch.randn(3, 4))


@pytest.mark.parametrize("f", WRITES[:4])
def test_writes_in_a_program_from_a_file(f):
    module, x, file = torch.nn.Module(), torch.randn(3, 4), io.BytesIO()
    module.forward = f
    torch.export.save(torch.export.export(module, (x,)), file)
    assert_runs_like_torch(gb.from_torch(torch.export.load(io.BytesIO(file.getvalue()))).to_onnx(), f, (x,))


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += x
        return self.total * 2


@pytest.mark.parametrize("functional", [False, True])
def test_each_run_starts_from_the_buffers_values(functional):
    module, x = Counter(), torch.ones(3)
    source = torch.export.export(module, (x,)).run_decompositions({}) if functional else module
    with pytest.warns(UserWarning, match="changes 'total'"):
        g = gb.from_torch(source, (x,))
    np.testing.assert_array_equal(run(g, x=np.full(3, 2, np.float32)), [[6, 6, 6]])
    assert module.total.tolist() == [1, 1, 1]
