"""Random operators have torch's distributions, and no two draws depend on each other."""

import pytest

torch = pytest.importorskip("torch")

import numpy as np  # noqa: E402
from oracle import sessions  # noqa: E402
from scipy import stats  # noqa: E402

import graph_builder as gb  # noqa: E402

COUNT = 20000
WEIGHTS = torch.tensor([1.0, 0.0, 3.0, 6.0])
DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand in float16": lambda x: torch.rand_like(x, dtype=torch.float16),
    "randn": lambda x: torch.randn_like(x, dtype=torch.float64),
    "complex randn": lambda x: torch.randn(x.shape, dtype=torch.complex64).abs(),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random_": lambda x: x.to(torch.int8).random_(),
    "random_ of floats": lambda x: x.half().random_(),
    "random_ to": lambda x: x.long().random_(2**40),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(2, 3),
    "normal": lambda x: torch.normal(x, x * 4),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.7),
    "exponential_": lambda x: x.clone().exponential_(3),
    "geometric_": lambda x: x.clone().geometric_(0.2),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: x.long().bernoulli_(0.8),
    "multinomial": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 1)[:, 0],
    "multinomial's second": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)[:, 1],
    "multinomial with replacement": lambda x: torch.multinomial(x[:2, None] * WEIGHTS, x.shape[0], True)[1],
    "randperm": lambda x: torch.randperm(x.shape[0]),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution(name):
    draw, x = DRAWS[name], torch.full((COUNT,), 0.3)
    free = ({0: torch.export.Dim.DYNAMIC},)
    model = gb.from_torch(lambda x: (draw(x), draw(x)), (x[:5].clone(),), dynamic_shapes=free).to_onnx()
    expected = draw(x).numpy()
    for session in sessions(model):
        draws = [each for _ in range(2) for each in session.run(None, {"x": x.numpy()})]
        for each in draws:
            assert (each.dtype, each.shape) == (expected.dtype, expected.shape)
            assert stats.ks_2samp(each.astype(float), expected.astype(float), method="asymp").statistic < 0.035
        correlations = np.corrcoef(stats.rankdata(draws, axis=1))
        assert np.abs(correlations - np.eye(4)).max() < 0.05


def test_a_number_that_rounds_up_stays_below_the_bound():
    g = gb.from_torch(lambda: torch.rand(10 * COUNT, dtype=torch.float16))
    assert sessions(g.to_onnx())[0].run(None, {})[0].max() < 1


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(gb.UnsupportedError, match="2\\*\\*53"):
        gb.from_torch(lambda x: x.random_(), (torch.zeros(3, dtype=torch.int64),))
