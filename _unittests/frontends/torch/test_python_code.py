"""What a model's Python does with sizes, numbers and arrays."""

import copy
import math
from collections import deque
from math import sqrt
from types import SimpleNamespace

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import run  # noqa: E402

F = torch.nn.functional
FREE = ({0: "n", 1: "m"},)


def assert_right_at_all_sizes(f, example=(5, 6)):
    generator = torch.Generator().manual_seed(0)
    x, *others = (torch.randn(shape, generator=generator) for shape in (example, (3, 4), (9, 16), (1, 7), (1, 1)))
    return assert_like_torch(f, x, free=FREE, others=list(zip(others)))


def written_at_a_free_position(x):
    x = x.clone()
    x[x.shape[0] - 1] = 2
    x[..., x.sum(0).argmax()] *= 3
    x[x[:, 0] > 0, len(x[0]) // 2] = 4
    return x


def attention(q):
    q, k = q[None, None], torch.cat([q, q.sin()])[None, None]
    return F.scaled_dot_product_attention(q, k, k, is_causal=q.size(2) > 1)


CODE = {
    "int": lambda x: (x[: int(x.shape[0] * 0.7)], x * int(x.shape[1]), int("3") + int.from_bytes(b"a", "big")),
    "float": lambda x: x / float(x.shape[1]) + float("inf") * torch.zeros(1).exp().reciprocal().sign(),
    "casts of data": lambda x: (torch.ones(int((x > 0).sum())), x * float(x.sum()), int(x[0, 0] * 5)),
    "isinstance": lambda x: x * isinstance(x.shape[0], int) + isinstance(x.shape[0] / 2, (str, float)),
    "type": lambda x: x * (type(x) is torch.Tensor) + (type(len(x)) is int) + isinstance(type(x), type),
    "types beside casts": lambda x: x * len(x) * (int is int) * {int: 2}[type(len(x))] * isinstance(1, int),
    "dtypes beside casts": lambda x: x * len(x) + torch.from_numpy(np.full(1, 1.5).astype(int)),
    "math": lambda x: x / math.sqrt(x.size(1)) + sqrt(len(x)) + math.log(len(x), 3) + math.pow(len(x), 0.3) * math.pi,
    "rounding": lambda x: (math.ceil(math.log2(x.size(1))), round(len(x) / 2), *divmod(x.size(1), 4)),
    "tensors of sizes": lambda x: x.new_tensor([len(x), 2]) + torch.tensor([x[0, 0], x.sum()]),
    "positions": lambda x: (x[len(x) - 1], x[None, ..., x.size(1) // 2], x[[0, len(x) - 1]], x[x[:, 0].argmax(), :2]),
    "bounds": lambda x: x[: (x[:, 0] > 0).sum()],
    "writes": written_at_a_free_position,
    "tolist": lambda x: x.flatten().sort()[0].split(torch.stack([(x < 0).sum(), (x >= 0).sum()]).tolist()),
    "deepcopy": lambda x: copy.deepcopy(x).add_(1) * x,
    "global pools": lambda x: (F.avg_pool2d(x[None], x.shape), F.max_pool1d(x, kernel_size=x.size(1))),
    "partly global pools": lambda x: F.max_pool2d(x.repeat(1, 2)[None], (len(x), 2), 1),
    "is_causal": attention,
    "scale": lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, scale=x.size(1) ** -0.3),
    "powers": lambda x: (x * 2 ** math.ceil(math.log2(x.size(1))), x[:, : math.isqrt(x.size(1))]),
    "one_hot": lambda x: F.one_hot(x.argmax(1), x.size(1)),
    "distributions": lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
}


@pytest.mark.usefixtures("never_exported")
@pytest.mark.parametrize("name", CODE)
def test_python_code_takes_symbolic_numbers(name, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    assert_right_at_all_sizes(CODE[name])
    assert not {"int", "type", "isinstance"} & globals().keys()
    assert (globals()["math"].__class__, sqrt) == (type(copy), math.sqrt)
    assert torch.distributions.Distribution._validate_args


def test_the_logarithm_of_a_power_of_two_is_whole():
    g = gb.from_torch(lambda x: math.log2(x.size(1)), torch.ones(0, 3), dynamic_shapes=({1: "n"},))
    assert [run(g.to_onnx(), x=np.ones((0, 2**k), np.float32))[0] for k in range(33)] == list(range(33))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_are_exact_at_powers(dtype):
    twos, tens = 2 ** torch.arange(-60, 60, dtype=dtype), 10 ** torch.arange(11, dtype=dtype)
    assert_like_torch(lambda a, b: (a.log2(), b.log10()), twos, tens, rtol=0, atol=0)


@pytest.mark.usefixtures("never_exported")
def test_a_function_of_another_file_takes_symbolic_numbers():
    elsewhere = {}
    exec("def scale(x): return x * min(len(x), 4) * isinstance(len(x), int)", elsewhere)
    module = torch.nn.Module()
    module.scale, module.forward = elsewhere["scale"], lambda x: module.scale(x)
    assert_right_at_all_sizes(module)


@pytest.mark.usefixtures("never_exported")
def test_an_example_of_size_one_does_not_fix_its_short_cut():
    assert_right_at_all_sizes(lambda x: x.cumsum(0) if len(x) > 1 else x + 0, example=(1, 2))


@pytest.mark.usefixtures("both_captures")
def test_a_branch_for_two_sizes_of_one_is_checked():
    def f(x):
        return x * 2 if x.size(0) == 1 and x.size(1) == 1 else x + 1

    model = assert_like_torch(f, torch.ones(3, 4), free=FREE, others=[(torch.ones(1, 4),), (torch.ones(4, 1),)])
    with pytest.raises(Exception, match="captured for"):
        run(model, x=np.zeros((1, 1), np.float32))


def test_a_model_that_refuses_its_own_example_is_not_made_in_silence():
    with pytest.warns(UserWarning, match="refuses the sizes of the example"):
        gb.from_torch(lambda x: x.squeeze(0), torch.ones(1, 3), dynamic_shapes=FREE)


def asserting(x):
    assert (x > 0).all(), "not positive"
    return x.log()


def raising(x):
    if len(x[x <= 0]):
        raise ValueError
    return x.log()


@pytest.mark.parametrize("f", [asserting, raising])
def test_an_assertion_on_the_data_is_checked(f):
    model = assert_like_torch(f, torch.full((3,), 2.0))
    with pytest.raises(Exception, match="asserts"):
        run(model, x=np.array([1, 0, 1], np.float32))


def test_a_branch_on_the_data_is_refused_with_its_line():
    with pytest.raises(gb.UnsupportedError, match=r"depends on the data.*\n.*x.sum\(\) > 0"):
        gb.from_torch(lambda x: x if x.sum() > 0 else -x, torch.ones(3))


def test_writes_between_numpy_and_torch_are_seen():
    kept = np.zeros(2, np.float32)

    def f(x):
        array = np.zeros(2, np.float32)
        tensor, again = torch.from_numpy(array), torch.from_numpy(array)
        first = x + tensor[:1]
        array[0] = 3
        second = x + tensor
        tensor += 1
        array[1] *= 5
        return first, second, x * float(array[0]), again

    assert_like_torch(f, torch.ones(2))
    gb.from_torch(lambda x: x + torch.from_numpy(kept).add_(1), torch.ones(2))
    assert not kept.any()


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = SimpleNamespace(layers=[{"keys": []}], calls=0)
        self.seen, self.recent, self.total = set(), deque(), torch.zeros(1)

    def forward(self, x):
        self.cache.layers[0]["keys"].append(x)
        self.cache.calls += 1
        self.seen.add(1)
        self.recent.append(x)
        self.total += 1
        return torch.cat(self.cache.layers[0]["keys"]) * self.cache.calls + self.total


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_a_module_holds_is_left_as_it_was():
    module = Stateful()
    model = gb.from_torch(module, torch.ones(3)).to_onnx()
    assert (module.cache, module.seen, module.recent, module.total) == (Stateful().cache, set(), deque(), 0)
    assert_runs_like_torch(model, module, (torch.ones(3),))


def test_a_buffer_that_is_assigned_is_named():
    module = torch.nn.Module()
    module.register_buffer("hidden", torch.ones(3))
    module.forward = lambda x: setattr(module, "hidden", module.hidden + x) or module.hidden
    with pytest.warns(UserWarning, match="changes .*hidden"):
        gb.from_torch(module, torch.ones(3))


def test_dynamic_shapes_names_the_sizes_of_a_program():
    free = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),), dynamic_shapes=free)
    assert str(gb.from_torch(program, dynamic_shapes=({0: "batch"},)).var("output").shape) == "(batch, 2)"


def test_a_list_of_axes_is_not_taken_for_fixed_sizes():
    with pytest.raises(gb.SignatureError, match="for the shape"):
        gb.from_torch(torch.neg, torch.ones(3, 4), dynamic_shapes=(([0, 1],),))


def test_a_size_is_an_int_around_and_inside_a_cond():
    def f(x):
        y = torch.cond(x.sum() > 0, lambda a: a * (2 if isinstance(a.size(0), int) else 3), lambda a: a - 1, (x,))
        return y * (2 if isinstance(x.size(0), int) else 3)

    assert_right_at_all_sizes(f)


def test_a_kernel_that_fixes_a_size_says_so():
    with pytest.raises(gb.UnsupportedError, match="known only when the model runs"):
        gb.from_torch(lambda x: torch.norm_except_dim(x), torch.ones(3, 4), dynamic_shapes=FREE)
