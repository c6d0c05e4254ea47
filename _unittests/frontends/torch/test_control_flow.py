"""torch's higher-order operators, and numbers that the data decides."""

import math

import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import op_types  # noqa: E402
from torch._higher_order_ops import map as torch_map  # noqa: E402
from torch._higher_order_ops import scan, while_loop  # noqa: E402

X, OTHERS = torch.rand(3, 2), [(-torch.rand(5, 2),), (torch.rand(2, 2) * 9,)]
WEIGHT = torch.rand(2, 2)


def on_data(x):
    return torch.cond(x.sum() > 0, lambda x: (x @ WEIGHT, x.sum()), lambda x: (x.cos(), x.mean()), (x,))


def on_a_size(x):
    return torch.cond(x.shape[0] > 3, lambda: x[1:] * x.shape[0], lambda: x + 1)


def halved(x):
    return while_loop(lambda i, x: x.abs().max() > 0.5, lambda i, x: (i + 1, x / 2), (torch.tensor(0), x))


def counted(x):
    return while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y * 2 + i), (0, x.clone()))


def scanned(x):
    return scan(lambda carry, row: (carry + row, carry * row), torch.zeros(2), x)


def mapped(x):
    return torch_map(lambda row, scale: row.sin() * scale, x, x.sum())


@pytest.mark.parametrize("f", [on_data, on_a_size, halved, counted, scanned, mapped])
def test_control_flow(f):
    model = assert_like_torch(f, X, free=({0: "n"},), others=OTHERS)
    assert {"If", "Loop", "Scan"} & set(op_types(model))


def from_the_data(x):
    count, total, signed = (x > 0.5).sum().item(), x.sum().item(), x.sum().long().item()
    return torch.ones(count, 2) * total, x[x > 0.5].shape[0] + count, x + signed, signed // 3, signed < 0


def with_modes(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y = x.sin()
    with torch.enable_grad():
        return y.relu() @ WEIGHT


@torch.compile
def compiled(x):
    return x.sin() + 1


def with_builtins(x):
    return x[: len(x) // 2] / math.sqrt(int(x.shape[0]))


def arithmetic_on_sizes(x):
    n = x.shape[0]
    return x * n**-0.5, x[: -(-n // 2)], x + torch.sym_max(n, 4) % 3, x / (n / 4), torch.tensor([n, 2 * n]), x * (n > 3)


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("f", [from_the_data, with_modes, compiled, with_builtins, arithmetic_on_sizes])
def test_numbers(f):
    assert_like_torch(f, X, free=({0: "n"},), others=OTHERS)


@pytest.mark.usefixtures("both_captures")
def test_autocast():
    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            return (x @ WEIGHT).float()

    assert_like_torch(f, X, rtol=2e-2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x[x > 0].shape[0] > 2 else -x,
        lambda x: x * float(x.sum()) ** 0.5 if x.tolist()[0][0] else x,
        lambda x: torch.from_numpy(x.numpy() + 1),
    ],
)
def test_the_examples_data_never_decides(f):
    with pytest.raises(gb.UnsupportedError, match="cannot capture"):
        gb.from_torch(f, X)


@pytest.mark.usefixtures("never_exported")
def test_constants_may_decide():
    def f(x):
        steps = torch.zeros(2)
        steps[1] = 3
        return x.view(len(x), *(steps[:1].long() + 2).tolist()) * steps[1].item() if WEIGHT.sum() > 0 else x

    assert_like_torch(f, X, free=({0: "n"},), others=OTHERS)


def test_a_constant_that_the_data_is_written_to_does_not_decide():
    def f(x):
        steps = torch.zeros(2)
        first = steps[0]
        steps += x[0]
        return x if first > 0 else -x

    with pytest.raises(gb.UnsupportedError, match="cannot capture"):
        gb.from_torch(f, X)


def test_assigning_to_a_parameters_data_is_refused():
    layer = torch.nn.Linear(2, 2)
    layer.register_forward_pre_hook(lambda module, _: setattr(module.weight, "data", module.weight.clamp(0, 1)))
    with pytest.raises(gb.UnsupportedError, match="copy_"):
        gb.from_torch(layer, torch.ones(2))
