"""`gb.compare` with a module first, against models that are written by hand or converted from a changed module."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
nn = torch.nn
WIDTH, HEADS = 32, 4
X = np.random.default_rng(0).normal(size=(2, 6, WIDTH)).astype(np.float32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(WIDTH), nn.GELU()
        self.q, self.k, self.v, self.out, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(6))
        self.softmax, self.dropout = nn.Softmax(-1), nn.Dropout(0.5)

    def forward(self, x):
        h = self.norm(x)
        q, k, v = (each(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (self.q, self.k, self.v))
        x = x + self.dropout(self.out((self.softmax(q * 0.3 @ k.mT) @ v).transpose(1, 2).flatten(2)))
        return x + self.down(self.act(self.up(x)))


def by_hand(module, fault="", fused=False):
    """Its values are sequence first, or flat. `fault` is a submodule's path, and the kind of mistake in it."""
    g = gb.GraphBuilder(23)
    weights = g.weights({name: each.float() for name, each in module.state_dict().items()})

    def linear(x, name):
        w = weights[f"{name}.weight"]
        return x @ (w if fault == f"{name} transposed" else w.T) + weights[f"{name}.bias"] * (fault != f"{name} bias")

    x = g.input("tokens", np.float32, X.shape).swapaxes(0, 1).reshape(-1, WIDTH)
    for i in range(len(module)):
        epsilon = 1e-3 if fault == f"{i}.norm epsilon" else 1e-5
        h = gb.op.LayerNormalization(x, weights[f"{i}.norm.weight"], weights[f"{i}.norm.bias"], epsilon=epsilon)
        if fused:
            w, b = (np.concatenate([weights[f"{i}.{n}.{part}"] * s for n, s in zip("qkv", (0.3, 1, 1), strict=True)])
                    for part in ("weight", "bias"))  # fmt: skip
            q, k, v = (h @ w.T + b).reshape(6, 2, 3, HEADS, -1).transpose(2, 1, 3, 0, 4)
        else:
            q, k, v = (linear(h, f"{i}.{n}").reshape(6, 2, HEADS, -1).transpose(1, 2, 0, 3) for n in "qkv")
        context = gb.op.Softmax(q @ k.mT * (1 if fused else 0.3)) @ v
        x = x + linear(context.transpose(2, 0, 1, 3).reshape(-1, WIDTH), f"{i}.out")
        h = gb.op.Gelu(linear(x, f"{i}.up"), approximate="tanh" if fault == f"{i}.act tanh" else "none")
        x = x + linear(h, f"{i}.down")
    g.output(x.reshape(6, 2, WIDTH).swapaxes(0, 1), "y")
    return g


def blocks(count):
    return nn.Sequential(*(Block() for _ in range(count)))


def first_difference(module, model, **feeds):
    return gb.compare(module, model, feeds).first_difference


FAULTS = ["0.norm epsilon", "11.norm epsilon", "9.act tanh", "7.out bias", "10.up transposed", "11.down bias"]


@pytest.mark.parametrize(("fault", "fused"), [("", False), ("", True), *zip(FAULTS, [False, True] * 3, strict=True)])
def test_a_mistake_is_found_in_its_layer_of_a_deep_model(fault, fused):
    module = blocks(12)
    g = by_hand(module, fault, fused)
    report = gb.compare(module, gb.optimize(g) if fused else g, {"tokens": X})
    assert report.first_difference == (fault.partition(" ")[0] or None)
    assert (report.outputs["y"].relative < 2e-6) == (not fault)
    assert (repr(report.first_difference) if fault else "No result differs") in str(report)


@pytest.mark.parametrize("fault", ["", "1.up transposed", "0.v transposed"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_rounding_is_no_mistake(dtype, fault):
    module = blocks(3).to(dtype)
    assert first_difference(module, by_hand(module, fault), tokens=X) == (fault.partition(" ")[0] or None)


def test_a_model_in_a_lower_precision_is_no_mistake():
    module, x = blocks(2).eval(), torch.from_numpy(X)
    assert first_difference(module, gb.quantize(by_hand(module), "float16"), tokens=X) is None
    narrow = gb.from_torch(copy.deepcopy(module).bfloat16(), x.bfloat16())
    assert first_difference(module, narrow, input=x.bfloat16()) is None


def convolutions():
    layers = [each for _ in range(3) for each in (nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))]
    module, x = nn.Sequential(*layers), torch.randn(2, 4, 8, 8)
    module(x * 3 + 1)  # gives the statistics values
    return module, x


@pytest.mark.parametrize("changed", [None, 5, 8])
def test_a_fused_convolution_is_not_blamed(changed):
    module, x = convolutions()
    other = copy.deepcopy(module).eval()
    if changed:
        other[changed] = nn.LeakyReLU(0.01)
    assert first_difference(module, gb.optimize(gb.from_torch(other, x)), input=x) == (changed and str(changed))


def test_the_module_is_left_as_it_was():
    module, x = convolutions()
    module[4].eval()
    module[0].register_forward_hook(lambda *args: None)
    with pytest.warns(UserWarning, match="training mode|buffer"):
        model = gb.from_torch(copy.deepcopy(module), x)
    state, random = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert first_difference(module, model, input=x) is None
    with pytest.raises(gb.VerificationError, match="the module fails on the feeds"):
        gb.compare(module, by_hand(blocks(0)), {"tokens": X})
    torch.testing.assert_close((module.state_dict(), torch.get_rng_state()), (state, random), rtol=0, atol=0)
    assert [(each.training, len(each._forward_hooks)) for each in module] == [(i != 4, i == 0) for i in range(9)]


@dataclass
class Output:
    scores: object
    extras: dict


class Table(nn.Module):
    def forward(self, x):
        angles = torch.arange(x.shape[1])[:, None] * 0.7 ** torch.arange(WIDTH // 2)
        return angles.cos().repeat(2, 1, 2), angles.tan()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.both, self.step = Table(), nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, *, gain=None):
        table, _ = self.table(x)
        gate, x = self.both(x).chunk(2, -1)
        x = self.step(self.step(x * gate * table).tanh())
        return Output(x * gain, {"sum": x.sum(), "none": None})


@pytest.mark.parametrize(
    ("fault", "path", "words"),
    [("", None, "No result"), ("base", "table", "result 0"), ("tanh", "step", "call 2 of 2"), ("gain", "", "own")],
)
def test_tables_joined_layers_repeated_calls_and_nested_results(fault, path, words):
    module, g = Recurrent(), gb.GraphBuilder()
    w = g.weights(module.state_dict())
    gain, x = g.input("gain", np.float32, ()), g.input("data", np.float32, (2, "n", WIDTH))
    angles = np.arange(100)[:, None] * (0.71 if fault == "base" else 0.7) ** np.arange(WIDTH // 2)
    table = g.constant(np.cos(angles).astype(np.float32))[: x.shape[1], None]
    gate, x = (x @ w["both.weight"][part].T + w["both.bias"][part] for part in (slice(WIDTH), slice(WIDTH, None)))
    x = ((x * gate).reshape(2, -1, 2, WIDTH // 2) * table).reshape(x.shape) @ w["step.weight"].T + w["step.bias"]
    x = (x if fault == "tanh" else np.tanh(x)) @ w["step.weight"].T + w["step.bias"]
    g.output(x + gain if fault == "gain" else x * gain, "y")
    report = gb.compare(module, g, [{"data": X, "gain": 2}, {"data": X[:, :1], "gain": 3}])
    assert (report.first_difference, list(report.outputs)) == (path, ["y"])
    assert words in str(report)


@pytest.mark.parametrize(("activation", "x"), [(nn.Sigmoid(), X - 8), (nn.ELU(), X / 1000), (nn.SiLU(True), X - 9)])
def test_a_runtimes_approximation_is_no_mistake(activation, x):
    module = nn.Sequential(activation, nn.LayerNorm(WIDTH, 1e-12)).eval()
    assert first_difference(module, gb.from_torch(module, torch.from_numpy(x)), input=x) is None


def test_a_mistake_that_fades_is_traced_to_its_start():
    module, x = nn.Sequential(*(each for _ in range(12) for each in (nn.Linear(8, 8), nn.Sigmoid()))), torch.randn(5, 8)
    other = copy.deepcopy(module)
    other[2].bias = None
    report = gb.compare(module, gb.from_torch(other, x), {"input": x})
    assert (report.first_difference, report.outputs["output"].relative < 1e-6) == ("2", True)


def test_nested_arguments_and_made_up_feeds():
    class Sum(nn.Module):
        def forward(self, pair, named):
            return pair[0] - pair[1] * named["a"] + named["b"]

    x = [torch.randn(3) for _ in range(4)]
    assert gb.compare(Sum(), gb.from_torch(Sum(), (x[:2], {"a": x[2], "b": x[3]}))).first_difference is None
