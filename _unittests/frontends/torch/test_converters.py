"""Users' converters, torch's decompositions, and the list of what is missing."""

import pytest

import graph_builder as gb
from graph_builder.frontends import registry

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import op_types  # noqa: E402

pytestmark = pytest.mark.usefixtures("both_captures")


@pytest.fixture(autouse=True)
def own_converters(monkeypatch):
    monkeypatch.setattr(registry._USERS, "_functions", {})


@torch.library.custom_op("converter_tests::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float = 1.0, *, twice: bool = False) -> torch.Tensor:
    return x + by * (1 + twice)


@torch.library.custom_op("converter_tests::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


shifted.register_fake(lambda x, by=1.0, *, twice=False: torch.empty_like(x))


class Inner(torch.nn.Module):
    def forward(self, x):
        return shifted(x)


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        y = self.inner(x).relu() @ x.T
        double_(y)
        return y


def test_all_that_is_missing_is_listed_with_its_line_and_module():
    with pytest.raises(gb.UnsupportedError) as caught:
        gb.from_torch(Outer(), torch.ones(2, 3), dynamic_shapes=({0: "n"},))
    lines = str(caught.value).splitlines()[1:]
    assert [line.partition(":")[0] for line in lines[::2]] == [
        "converter_tests.shifted.default",
        "converter_tests.double_.default",
    ]
    assert "test_converters.py" in lines[1] and "return shifted(x)  (module 'inner')" in lines[1]
    assert "double_(y)" in lines[3]


@pytest.mark.parametrize("key", [shifted, torch.ops.converter_tests.shifted, torch.ops.converter_tests.shifted.default])
def test_a_users_converter(key):
    gb.converts(key)(lambda x, by, twice: x + by * (1 + twice))
    gb.converts(double_)(lambda x: x * 2)
    assert_like_torch(Outer(), torch.rand(2, 3))
    assert_like_torch(lambda x: shifted(x, 3.0, twice=True), torch.rand(2))


def test_an_argument_that_a_converter_does_not_take_is_refused():
    gb.converts(shifted)(lambda x: x + 1)
    assert_like_torch(lambda x: shifted(x), torch.rand(2))
    with pytest.raises(gb.UnsupportedError, match="does not take by=3"):
        gb.from_torch(lambda x: shifted(x, 3.0), torch.rand(2))


def test_a_users_converter_replaces_ours_also_in_place():
    gb.converts(torch.ops.aten.relu.default)(lambda x: gb.op.Clip(x, 0))
    assert op_types(assert_like_torch(lambda x: x.neg().relu_(), torch.randn(4))) == ["Neg", "Clip"]


def test_a_result_of_the_wrong_shape_is_refused():
    gb.converts(shifted)(lambda x: x[1:])
    with pytest.raises(gb.UnsupportedError, match=r"gives the shape \(2,\), and torch \(3,\)"):
        gb.from_torch(lambda x: shifted(x), torch.rand(3))


def refuses(*args):
    raise gb.UnsupportedError("not this one.")


@pytest.mark.parametrize("name", ["softplus", "selu", "outer", "std", "hstack"])
def test_what_a_converter_refuses_is_decomposed(name):
    gb.converts(getattr(torch.ops.aten, name))(refuses)

    def f(x):
        return getattr(torch.ops.aten, name)(*{"outer": (x, x), "hstack": ([x, x],)}.get(name, (x,)))

    assert_like_torch(f, torch.randn(4), free=({0: "n"},), others=[(torch.randn(7),)])


@pytest.mark.parametrize("key", [None, "relu", torch.relu, torch.nn.ReLU()])
def test_other_keys_are_refused(key):
    with pytest.raises(gb.SignatureError):
        gb.converts(key)
