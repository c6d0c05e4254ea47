"""The arguments of `gb.from_torch`, and the names, inputs, outputs and weights of its result."""

from collections import namedtuple

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import run  # noqa: E402

pytestmark = pytest.mark.usefixtures("both_captures")
DYNAMIC = torch.export.Dim.DYNAMIC
Pair = namedtuple("Pair", "low high")


def shapes(values):
    return {each.name: [d.dim_param or d.dim_value for d in each.type.tensor_type.shape.dim] for each in values}


def test_nested_arguments_flags_and_results():
    def f(batch, unused, *, scale, negate=False):
        total = batch["a"] + batch["b"][0] * scale
        return {"total": -total if negate else total, "range": Pair(total.min(), total.max()), "nothing": None}

    x = torch.rand(2, 3)
    model = gb.from_torch(f, ({"a": x, "b": [x, None]}, x), {"scale": 2.5, "negate": True}).to_onnx()
    assert [each.name for each in model.graph.input] == ["batch_a", "batch_b_0", "unused"]
    assert [each.name for each in model.graph.output] == ["total", "range_low", "range_high"]
    a, b = np.ones((2, 3), np.float32), np.full((2, 3), 2, np.float32)
    np.testing.assert_array_equal(run(model, batch_a=a, batch_b_0=b, unused=a)[0], -6 * a)


def test_a_tensor_alone_and_a_last_dict_of_keywords():
    def f(x, y=None):
        return x if y is None else x - y

    x = torch.rand(3)
    assert list(shapes(gb.from_torch(lambda **named: named["a"], ({"a": x},)).to_onnx().graph.input)) == ["a"]
    assert list(shapes(gb.from_torch(f, x).to_onnx().graph.input)) == ["x"]
    assert list(shapes(gb.from_torch(f, (x, {"y": x})).to_onnx().graph.input)) == ["x", "y"]


def test_the_users_names_come_first():
    model = gb.from_torch(
        lambda x, y: (x + y, x, x), (torch.rand(2), torch.rand(2)), input_names=["y"], output_names=["sum"]
    ).to_onnx()
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == [
        "y",
        "y_",
        "sum",
        "output_1",
        "output_2",
    ]


@pytest.mark.parametrize(
    ("free", "expected"),
    [
        (({0: "batch"}, {0: "batch", -1: "n"}), {"x": ["batch", 4], "y": ["batch", "n"]}),
        ({"y": (None, DYNAMIC)}, {"x": [3, 4], "y": [3, "y_dim1"]}),
        ({"x": {1: "n"}, "y": {1: "2*n"}}, {"x": [3, "n"], "y": [3, "2*n"]}),
        ({"x": {1: (n := torch.export.Dim("n"))}, "y": {1: 2 * n}}, {"x": [3, "n"], "y": [3, "2*n"]}),
        ({"y": {1: 2 * n}}, {"x": [3, 4], "y": [3, "2*n"]}),
        ({"x": {0: torch.export.Dim.STATIC}}, {"x": [3, 4], "y": [3, 8]}),
    ],
)
def test_free_sizes_have_the_users_names(free, expected):
    def f(x, y):
        return x.sum(1) + y[:, : y.shape[1] // 2].sum(1)

    assert shapes(assert_like_torch(f, torch.rand(3, 4), torch.rand(3, 8), free=free).graph.input) == expected


def test_a_collection_of_shapes():
    x, free = torch.rand(3, 4), torch.export.ShapesCollection()
    free[x] = {1: torch.export.Dim("n")}
    assert shapes(gb.from_torch(lambda x: -x, x, dynamic_shapes=free).to_onnx().graph.input) == {"x": [3, "n"]}


def test_sizes_that_meet_become_one():
    free = {0: DYNAMIC}, {0: "rows"}
    model = gb.from_torch(lambda x, y: x * y, (torch.rand(3), torch.rand(3)), dynamic_shapes=free).to_onnx()
    assert shapes([*model.graph.input, *model.graph.output]) == {"x": ["rows"], "y": ["rows"], "output": ["rows"]}


def test_an_example_may_have_the_size_one():
    layer = torch.nn.Linear(4, 2)
    assert_like_torch(layer, torch.rand(1, 4), free=({0: "batch"},), others=[(torch.rand(5, 4),), (torch.rand(0, 4),)])


def test_a_free_integer_is_an_input():
    model = gb.from_torch(lambda x, n: x[:n] * n, (torch.rand(8), 3), dynamic_shapes=(None, DYNAMIC)).to_onnx()
    np.testing.assert_array_equal(run(model, x=np.ones(8, np.float32), n=np.array(5))[0], [5] * 5)


def test_numbers_and_complex_tensors_cross_the_boundary():
    z = torch.randn(3, dtype=torch.complex64)
    assert_like_torch(lambda z: (z * z, z.shape[0], z.shape[0] / 2, 7), z, free=({0: "n"},), others=[(z[:2],)])


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = torch.nn.Embedding(600, 512), torch.nn.Linear(512, 600, bias=False)
        self.head.weight = self.words.weight
        self.blocks = torch.nn.ModuleList([torch.nn.Sequential(torch.nn.LayerNorm(512))])
        self.register_buffer("shift", torch.rand(512), persistent=False)
        self.unused, self.gain = torch.nn.Linear(2, 2), torch.rand(512)

    def forward(self, ids):
        return self.head(self.blocks[0](self.words(ids) * self.gain + self.shift))


def test_weights_keep_their_names_and_their_memory():
    module = Tied()
    g = gb.from_torch(module, (torch.tensor([[1, 2]]),))
    names = {name for name in g.initializers_dict if not name.startswith("cst")}
    assert names == {"words.weight", "blocks.0.0.weight", "blocks.0.0.bias", "shift", "gain"}
    assert np.shares_memory(g.var("words.weight").constant, module.words.weight.detach().numpy())
    assert "blocks.0.0" in {node.name.partition("/")[0] for node in g.to_onnx().graph.node}


def test_a_large_example():
    layers = torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.Flatten(2), torch.nn.Linear(62 * 62, 8))
    assert_like_torch(layers, torch.rand(2, 64, 64, 64), free=({0: "n"},))


def test_a_method_keeps_the_names_of_its_module():
    assert gb.from_torch(Tied().forward, (torch.tensor([1]),)).has_name("words.weight")


def test_the_result_can_be_differentiated():
    layer, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU()), torch.rand(2, 3)
    g = gb.from_torch(layer, x, input_names=["x"])
    g.output(gb.grad(g.var("output").sum(), g.var("0.weight")), "gradient")
    layer(x).sum().backward()
    np.testing.assert_allclose(run(g, x=x.numpy())[1], layer[0].weight.grad, rtol=1e-4)


def test_the_module_the_inputs_and_the_generator_are_left_as_they_were():
    class Forgetful(torch.nn.Module):
        def forward(self, x):
            x.add_(1)
            return x + torch.rand_like(x)

    x, state = torch.zeros(3), torch.get_rng_state()
    gb.from_torch(module := Forgetful(), x)
    assert not x.any() and torch.equal(state, torch.get_rng_state()) and not module._forward_hooks


def test_training_mode_is_warned_of():
    with pytest.warns(UserWarning, match="model.eval"):
        gb.from_torch(torch.nn.Dropout(), torch.ones(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "model.pt"}, "takes a module"),
        ({"args": ()}, "missing a required argument"),
        ({"input_names": ["a", "b"]}, "has 2 names"),
        ({"output_names": ["a", "b"]}, "has 2 names"),
        ({"dynamic_shapes": {"z": {0: "n"}}}, "an entry for each of"),
        ({"dynamic_shapes": ({2: "n"},)}, "a tensor of 2 axes"),
        ({"dynamic_shapes": ({0: "n", 1: "n"},)}, "'n' is 2, and 3"),
        ({"dynamic_shapes": ({0: "n", 1: "2*n"},)}, "is 4 by the other"),
        ({"model": lambda x: None}, "returns nothing"),
        ({"model": lambda x: x @ x}, "fails on the example in PyTorch too"),
        ({"args": (np.ones((2, 3)),)}, "'x' is a NumPy array"),
        ({"kwargs": "model.onnx"}, "g.save"),
        ({"model": torch.nn.Linear(3, 3, device="meta")}, "meta"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(gb.GraphBuilderError, match=message):
        gb.from_torch(**{"model": lambda x: x, "args": (torch.ones(2, 3),)} | arguments)
