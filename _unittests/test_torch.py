"""What converters hand over. Stand-ins have torch's class names, so that only the last tests need torch itself."""

import subprocess
import sys
import types

import numpy as np
import pytest
from oracle import assert_close, run

import graph_builder as gb


class SymInt:
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text

    def __index__(self):
        return 5  # the example value, which must never be used


class Tensor:
    __module__ = "torch"

    def __init__(self, array):
        self.array, self.dtype = array, f"torch.{array.dtype}"

    def numpy(self):
        return self.array

    detach = cpu = to_dense = resolve_conj = resolve_neg = lambda self: self


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*s77 - 1", lambda n: 2 * n - 1),
        ("((s77 + 1)//2)", lambda n: (n + 1) // 2),
        ("Max(1, s77**2 - 4)", lambda n: max(1, n**2 - 4)),
        ("CeilToInt(IntTrueDiv(s77, 3))", lambda n: -(-n // 3)),
        ("PythonMod(s77, 4)", lambda n: n % 4),
    ],
)
def test_a_symbolic_size_stays_symbolic(imported, text, expected):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (SymInt("s77"), 3))
    g.output(np.zeros_like(x, shape=(SymInt(text),)), "zeros")
    g.output(g.constant(x.shape[0] + SymInt(text)), "sum")
    g.output(g.constant(x.shape[0] == SymInt(text)), "equal")
    for n in (1, 2, 7):
        results = run(g, x=np.ones((n, 3), np.float32))
        assert (len(results[0]), *results[1:]) == (expected(n), n + expected(n), n == expected(n))


def test_a_tensor_goes_wherever_an_array_does(imported):
    g, array = gb.GraphBuilder(), np.arange(9, dtype=np.float32).reshape(3, 3)
    x, w = g.input("x", np.float32, ("n", 3)), Tensor(array)
    uses = [x @ w, gb.op.MatMul(x, w), x @ g.constant(w), g.op.MatMul("x", g.make_initializer(w)), np.dot(x, w)]
    assert_close(list(g.run({"x": w}, uses).values()), [array @ array] * len(uses))


def test_torch_is_never_imported():
    code = "import sys, graph_builder as gb; gb.GraphBuilder().constant([1.0]) * 2; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_torch_itself():
    torch = pytest.importorskip("torch")

    class Twice(torch.nn.Module):
        def forward(self, a):
            return torch.cat([a, a])[1:]

    program = torch.export.export(Twice(), (torch.ones(5, 3),), dynamic_shapes={"a": {0: torch.export.Dim("b", min=3)}})
    first, *_, last = (node.meta["val"] for node in program.graph.nodes if node.op != "output")
    g, w = gb.GraphBuilder(), torch.nn.Parameter(torch.eye(3))
    x = g.input("x", first.dtype, first.shape)
    assert last.shape[0] == 2 * x.shape[0] - 1
    g.output(gb.op.Cast(x @ w @ w, to=torch.float16), "y")
    assert len(g.graph.initializers) == 1
    assert g.constant(w.bfloat16()).constant.astype(np.float32).tolist() == w.tolist()


def test_traced_code_computes_with_and_assigns_parameters():
    torch = pytest.importorskip("torch")
    weight, bias = torch.nn.Parameter(torch.arange(6.0).reshape(3, 2)), torch.nn.Parameter(torch.tensor([1.0, -2.0]))

    def layer(x, weight, bias):
        y = np.maximum(x @ weight, bias)
        y += bias
        y[0] = bias
        return y

    g, x = gb.GraphBuilder(), np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    g.output(gb.trace(layer)(g.input("x", np.float32, ("n", 3)), weight, bias), "y")
    np.testing.assert_allclose(run(g, x=x)[0], layer(x, weight.detach().numpy(), bias.detach().numpy()), atol=1e-5)
