"""Views, slices, joins, casts and creation: the cases that PyTorch's own samples leave out."""

import pytest

torch = pytest.importorskip("torch")

import numpy as np  # noqa: E402
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures  # noqa: E402, F401
from oracle import op_types, run  # noqa: E402

import graph_builder as gb  # noqa: E402

pytestmark = pytest.mark.usefixtures("both_captures")
FREE = torch.export.Dim.DYNAMIC


def numbers(*shape, dtype=torch.float32):
    return (torch.arange(int(np.prod(shape))).reshape(shape) * 7 % 23 - 9).to(dtype)


def assert_at_all_lengths(fn, lengths=(0, 1, 2, 3, 9), **options):
    """`fn` takes a matrix of any number of rows."""
    others = [(numbers(length, 6),) for length in lengths]
    return assert_like_torch(fn, numbers(5, 6), free=({0: FREE},), others=others, **options)


ANY_LENGTH = {
    "negative bounds": lambda x: (x[-2:], x[:-2], x[-7:-1], x[1::2]),
    "symbolic bounds": lambda x: (x[: x.shape[0] // 2], x[x.shape[0] // 2 :], x[: x.shape[0] - 2]),
    "bounds from another axis": lambda x: (x[:, : x.shape[0]], x[:, -x.shape[0] :]),
    "flatten": lambda x: (x.flatten(), x.unflatten(1, (2, -1)).flatten(0, 1), x.view(x.shape[0], 2, 3)),
    "expand": lambda x: (x[:, None].expand(-1, x.shape[0], -1), x.new_ones(1).expand_as(x)),
    "roll": lambda x: (x.roll(2, 0), x.roll((-7, 1), (0, 1)), x.roll(4), x.roll(x.shape[0], 1)),
    "repeat": lambda x: (x.repeat(2, 1, 2), x.tile(x.shape[0]), x.repeat_interleave(x.shape[0], 1), x.repeat(0, 1)),
    "cat": lambda x: (torch.cat([x, torch.empty(0), x.long()]), torch.stack([x, x], -1)),
    "tensor_split": lambda x: (*x.tensor_split(3), *x.tensor_split([1, -1])),
    "triangles": lambda x: (x.tril(x.shape[0] - 3), x.triu(1), x.diagonal(1), x[:, 0].diag(-1)),
    "creation": lambda x: (torch.eye(x.shape[0], 3), x.new_full((2, x.shape[0]), x.shape[0]), torch.ones_like(x)),
    "arange": lambda x: (
        torch.arange(x.shape[0]),
        torch.arange(0.5, x.shape[0] + 1, 0.3),
        torch.arange(x.shape[0], -1, -2),
    ),
    "linspace": lambda x: (torch.linspace(0, x.shape[0], 4), torch.logspace(0, x.shape[0], 3, 2.0)),
    "slice_scatter": lambda x: x.slice_scatter(x[1::2] * 2, 0, 1, None, 2),
    "as_strided": lambda x: x.t().as_strided((x.shape[0], 2, 3), (x.stride(0), 2, 1)),
}


@pytest.mark.parametrize("name", ANY_LENGTH)
def test_any_length(name):
    assert_at_all_lengths(ANY_LENGTH[name])


def test_a_long_enough_axis():
    assert_at_all_lengths(lambda x: (x[-1], x.narrow(0, -2, 2), x.unfold(0, 2, 2), x[x.shape[0] - 2]), (2, 3, 8))


def test_common_calls_are_one_node_with_constant_operands():
    def heads(x):
        batch, length, _ = x.shape
        x = x.view(batch, length, -1, 4).transpose(1, 2).contiguous()
        return x[:, :, None].expand(batch, 2, 3, length, 4)[..., 1:].to(x)

    model = assert_like_torch(heads, numbers(2, 3, 8), free=({0: FREE, 1: FREE},), others=[(numbers(1, 5, 8),)])
    assert op_types(model) == ["Reshape", "Transpose", "Unsqueeze", "Expand", "Slice"]


@pytest.mark.parametrize(
    ("fn", "good", "bad", "reason"),
    [
        (lambda x: x.squeeze(0), 0, 1, "squeeze"),
        (lambda x: x.split(2), 6, 7, "captured"),
        (lambda x: x.chunk(2), 2, 1, "captured"),
    ],
)
def test_a_size_that_would_change_the_rank_or_the_count_fails_the_run(fn, good, bad, reason):
    model = assert_at_all_lengths(fn, [good])
    with pytest.raises(Exception, match=reason):
        assert_runs_like_torch(model, fn, (numbers(bad, 6),))


def test_bounds_that_the_data_decides():
    def cut(x, at):
        start = at.item()
        return x[start:], x[:start], x.roll(start, 0)

    assert_like_torch(
        cut, numbers(5, 2), torch.tensor(2), others=[(numbers(5, 2), torch.tensor(i)) for i in (-2, 0, 5)]
    )


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.permute(2, 0, 1).as_strided((3, 4), (5, 2), 1),
        lambda x: x[1].as_strided((2, 3), (3, 1)),
        lambda x: x[1, :, 1:].as_strided((4,), (5,), 2),  # from before the view's first element
        lambda x: (x.transpose(0, 2) * 2).as_strided((6,), (3,)),
        lambda x: x.transpose(0, 1).as_strided_scatter(x[0, 0] * 9, (4,), (5,), 1),
        lambda x: x.clone().resize_(2, 5),
    ],
)
def test_strides_address_the_storage(fn):
    assert_like_torch(fn, numbers(2, 3, 4))


def test_a_write_through_strides():
    def fill_diagonal(x):
        x = x.clone()
        part = x[1:].as_strided((2,), (3,), 5)
        x.as_strided((3,), (5,)).fill_(1)
        return x, part

    assert_like_torch(fill_diagonal, numbers(3, 4))


def test_a_weight_with_gaps_has_no_storage_to_address():
    weight = numbers(3, 4)[:, ::2]
    with pytest.raises(gb.UnsupportedError, match="gaps"):
        gb.from_torch(lambda x: x + weight.as_strided((2,), (1,)), (numbers(2),))


_INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_the_bits_of_floats(dtype):
    info = torch.finfo(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, info.max, info.min, info.tiny, info.tiny * info.eps, -info.tiny / 2, 1, 2, -1]
    x = torch.cat(
        [torch.tensor(edges, dtype=dtype), torch.randn(20, generator=torch.Generator().manual_seed(0)).to(dtype)]
    )
    assert_like_torch(lambda x: [x.to(dtype).view(each) for each in _INTEGERS], x.double())
    assert_like_torch(lambda x: x.view(dtype).double(), x.view(torch.uint8), rtol=0, atol=0)


def test_the_bits_of_integers_and_complex_numbers():
    x = numbers(3, 8, dtype=torch.int32) * 123456789
    assert_like_torch(lambda x: [x.view(each) for each in _INTEGERS], x, free=({0: FREE},), others=[(x[:0],)])
    assert_like_torch(lambda x: (x.view(torch.complex64) * 1j).view(torch.float32), numbers(3, 4))


def test_the_bits_of_a_nan_are_not_guessed():
    g = gb.from_torch(lambda x: x.view(torch.int32), (numbers(2),))
    with pytest.raises(Exception, match="NaN"):
        run(g, x=np.array([1, np.nan], np.float32))


def test_casts():
    x = torch.tensor([-3.7, -1.0, -0.0, 0.4, 100.9])
    assert_like_torch(lambda x: (x.byte(), x.char(), x.bool(), x.half().long(), x.cfloat(), (x * 1j).bool()), x)
    assert_like_torch(lambda x: (torch.full((2,), -1, dtype=torch.uint8), x.long().fill_(2.7), x.long().copy_(x[0])), x)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float16], ids=str)
def test_ranges_round_as_in_torch(dtype):
    def ranges():
        steps = torch.arange(-0.9, 2.1, 2, dtype=dtype), torch.arange(0, -8.001, -4, dtype=dtype)
        return *steps, torch.linspace(-3.5, 10, 7, dtype=dtype), torch.linspace(2, 9, 1, dtype=dtype)

    assert_like_torch(ranges, rtol=1e-3)


def test_windows():
    assert_like_torch(
        lambda: (torch.hann_window(7), torch.hamming_window(6, False, 0.3), torch.kaiser_window(5, True, 3.0))
    )


@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal(wrap):
    for shape in (9, 3), (3, 5), (3, 3, 3):
        assert_like_torch(lambda x: x.clone().fill_diagonal_(-1, wrap), numbers(*shape))
