"""Attention, recurrent layers and mixtures of experts."""

import itertools
import math

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import op_types  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.utils import rnn  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


MASKS = {
    "boolean": lambda visible: visible,
    "infinite": lambda visible: torch.where(visible, torch.randn(visible.shape), -math.inf),
    "lowest": lambda visible: torch.where(visible, 0, torch.finfo().min),
}


@pytest.mark.parametrize(("kind", "groups", "opset"), list(itertools.product(MASKS, [4, 2, 1], [21, 23])))
def test_attention_with_queries_that_have_no_key(kind, groups, opset):
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def arguments(batch, queries, keys):
        visible = (torch.rand(batch, 1, queries, keys) < 0.6) & (torch.arange(queries)[:, None] != 1)
        return torch.randn(batch, 4, queries, 8), *torch.randn(2, batch, groups, keys, 8), MASKS[kind](visible)

    free = [{0: "n", 2: "queries"}, *[{0: "n", 2: "keys"}] * 2, {0: "n", 2: "queries", 3: "keys"}]
    others = [arguments(*sizes) for sizes in [(1, 1, 4), (3, 4, 1), (0, 2, 2), (2, 2, 0)]]
    optimized = gb.optimize(assert_like_torch(attend, *arguments(2, 3, 5), free=free, others=others, opset=opset))
    for each in (arguments(2, 6, 3), *others):
        assert_runs_like_torch(optimized, attend, each)


@pytest.mark.parametrize("mask_shape", [None, (3, 5), (2, 1, 1, 5), (3, 1)])
def test_causal_attention_with_more_keys_and_a_mask(mask_shape):
    if mask_shape and torch.__version__ >= "2.14":
        pytest.skip("torch refuses a mask beside is_causal")
    mask = mask_shape and torch.rand(mask_shape) < 0.6

    def attend(q, k):
        return functional.scaled_dot_product_attention(q, k, k, mask, is_causal=True, scale=0.3)

    assert_like_torch(attend, torch.randn(2, 2, 3, 8), torch.randn(2, 2, 5, 8))


def test_attention_in_float16_does_not_overflow():
    q = (torch.randn(1, 2, 4, 64) * 100).half()
    assert_like_torch(lambda q: functional.scaled_dot_product_attention(q, q, q), q, rtol=1e-2)


def padded(batch, length):
    return torch.randn(batch, length, 8), torch.arange(length) > length - 1 - torch.arange(batch)[:, None]


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(need_weights):
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval().requires_grad_(False)

    def attend(x, padding):
        return layer(x, x, x, padding, need_weights)

    assert_like_torch(attend, *padded(2, 5), free=[{0: "n", 1: "t"}] * 2, others=[padded(1, 1), padded(3, 7)])


@pytest.mark.usefixtures("both_captures")
def test_transformer():
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval().requires_grad_(False)
    model.encoder.use_nested_tensor = False

    def translate(x, padding):
        future = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return model(
            x, x, tgt_mask=future, tgt_is_causal=True, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )

    assert_like_torch(translate, *padded(2, 5), free=[{0: "n", 1: "t"}] * 2, others=[padded(1, 1), padded(3, 7)])


class FastPaths(nn.Module):
    """The operators that a strict export keeps."""

    def __init__(self, norm_first):
        super().__init__()
        self.layer, self.norm_first = nn.TransformerEncoderLayer(8, 2, 16), norm_first

    def forward(self, x, padding):
        layer = self.layer
        attention = list(layer.self_attn.parameters())
        rest = [each for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for each in part.parameters()]
        y = torch._transformer_encoder_layer_fwd(
            x, 8, 2, *attention, self.norm_first, self.norm_first, 0.1, *rest, padding, 1
        )
        return torch._native_multi_head_attention(y, y, y, 8, 2, *attention, None, True, self.norm_first)


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_transformers(norm_first):
    model = FastPaths(norm_first).eval()
    for each in model.parameters():
        nn.init.normal_(each, std=0.5)
    assert_like_torch(model, *padded(2, 5), free=[{0: "n", 1: "t"}] * 2, others=[padded(3, 7)])


def test_a_mask_that_is_causal_in_the_example_stays_an_input():
    layer = nn.TransformerEncoderLayer(8, 2, 16)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval()
    x, future = torch.randn(4, 2, 8), nn.Transformer.generate_square_subsequent_mask(4)
    assert_like_torch(encoder, x, future, others=[(x, future.T)])


RECURRENT = {
    "LSTM": lambda **options: nn.LSTM(3, 4, **options),
    "GRU": lambda **options: nn.GRU(3, 4, **options),
    "RNN": lambda **options: nn.RNN(3, 4, **options),
    "RNN with ReLU": lambda **options: nn.RNN(3, 4, nonlinearity="relu", **options),
    "projected": lambda **options: nn.LSTM(3, 4, proj_size=2, **options),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize(
    "options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}], ids=str
)
def test_recurrent_layers_keep_the_length_free(name, options):
    layer = RECURRENT[name](**options)
    others = [(torch.randn(*sizes, 3),) for sizes in [(1, 1), (7, 4), (0, 2) if layer.batch_first else (2, 0)]]
    model = assert_like_torch(
        lambda x: layer(x, layer(x)[1]), torch.randn(2, 5, 3), free=[{0: "a", 1: "b"}], others=others
    )
    assert name == "projected" or name.split()[0] in op_types(model)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers_in_float64_and_unbatched(name):
    layer = RECURRENT[name](bidirectional=True).double()
    x, other = torch.randn(9, 3, dtype=torch.float64).split([4, 5])
    assert_like_torch(layer, x, free=[{0: "t"}], others=[(other,)], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(cell):
    layer = cell(3, 4)
    assert_like_torch(lambda x: layer(x, layer(x)), torch.randn(2, 3), free=[{0: "n"}], others=[(torch.randn(1, 3),)])


class Packing(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        packed, last = self.layer(packed, self.layer(packed)[1])
        whole, _ = rnn.pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])
        return rnn.pad_packed_sequence(packed, padding_value=-1), torch.cat([x, whole], -1), last


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", ["LSTM", "GRU", "projected"])
def test_packed_sequences(name):
    encode = Packing(RECURRENT[name](num_layers=2, bidirectional=True))
    others = [(torch.randn(2, 7, 3), torch.tensor([3, 6])), (torch.randn(1, 1, 3), torch.tensor([1]))]
    free = [{0: "n", 1: "t"}, {0: "n"}]
    assert_like_torch(encode, torch.randn(3, 5, 3), torch.tensor([2, 5, 4]), free=free, others=others)


def test_a_capture_leaves_torchs_kernels_as_they_were(monkeypatch):
    monkeypatch.setattr("graph_builder.frontends.torch.driver.capture", lambda *_: None)
    before = dict(torch.ops.aten.lstm.input.py_kernels)
    gb.from_torch(nn.LSTM(3, 4), (torch.randn(2, 5, 3),))
    assert torch.ops.aten.lstm.input.py_kernels == before


def test_experts_are_stored_once_and_never_gathered():
    experts, weights = nn.Module(), nn.Parameter(torch.randn(3, 4, 8))
    experts.weights = weights
    experts.forward = lambda x, ends: torch._grouped_mm(torch._grouped_mm(x, weights.mT, ends), weights, ends)
    ends = [torch.tensor(each, dtype=torch.int32) for each in ([2, 2, 5], [0, 7, 7])]
    model = assert_like_torch(
        experts, torch.randn(5, 8), ends[0], free=[{0: "n"}, None], others=[(torch.randn(7, 8), ends[1])]
    )
    assert sum(np.prod(each.dims) for each in model.graph.initializer if len(each.dims) > 1) == weights.numel()
    assert op_types(model).count("MatMul") == 6
    assert {"weights.0", "weights.1", "weights.2"} <= {each.name for each in model.graph.initializer}
