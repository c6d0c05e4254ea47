"""Operators over sequences of tokens: searches, recurrent layers, layers that carry a state, and hashes."""

import math

from graph_builder.dims import Size, same
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.contrib.delegation import head_size
from graph_builder.ops.registry import Trait, declare, infers
from graph_builder.schemas import MICROSOFT

declare(Trait.RANDOM, "Sampling", "BiasDropout", "BitmaskDropout", "BitmaskBiasDropout", domain=MICROSOFT)


def _infer_subgraphs(call: Call) -> None:
    """The search makes their inputs by itself, so that only their declarations can type them."""
    for name in ("encoder", "init_decoder", "decoder"):
        if name in call.attrs:
            call.inference.subgraph(call.attrs[name], ())


@infers("GreedySearch", "Sampling", domain=MICROSOFT)
def search(call: Call) -> list[Fact]:
    _infer_subgraphs(call)
    return call.results([call.ranked(0, 2)[0], call.scalar("max_length")], None)


@infers("BeamSearch", "WhisperBeamSearch", domain=MICROSOFT)
def beam_search(call: Call) -> list[Fact]:
    _infer_subgraphs(call)
    batch, kept = call.ranked(0, 2, 3)[0], call.scalar("num_return_sequences")
    scores = [None, batch, call.scalar("num_beams"), None]
    return call.results([batch, kept, call.scalar("max_length")], [batch, kept], scores, None)


@infers("NGramRepeatBlock", domain=MICROSOFT)
def blocked_scores(call: Call) -> Fact:
    return call.result(call.ranked("scores", 2))


@infers("BifurcationDetector", domain=MICROSOFT)
def bifurcation(call: Call) -> list[Fact]:
    return call.results([None], call.shape("prev_suffix_match_idx"))


@infers("Tokenizer", domain=MICROSOFT)
def tokenizer(call: Call) -> Fact:
    return call.result([*call.ranked(0, 1, 2), None])


@infers("WordConvEmbedding", domain=MICROSOFT)
def word_embedding(call: Call) -> Fact:
    return call.result([call.ranked(0, 2)[0], call.ranked("W", 4)[0]])


@infers("DynamicQuantizeLSTM", "AttnLSTM", domain=MICROSOFT)
def recurrent(call: Call) -> list[Fact]:
    steps, batch, _ = call.ranked("X", 3)
    state = (2 if call.attr("direction") == "bidirectional" else 1, batch, call.attr("hidden_size"))
    return call.results((steps, *state), state)


@infers("LinearAttention", domain=MICROSOFT)
def linear_attention(call: Call) -> list[Fact]:
    (batch, length, width), heads, shared = call.ranked(0, 3), call.attr("q_num_heads"), call.attr("kv_num_heads")
    size, window = head_size(call.ranked("value", 3)[2], shared), call.attr("state_window")
    state = [*[window] * (window > 0), batch, shared, head_size(width, heads), size]
    return call.results([batch, length, max(heads, shared) * size], state)


def _shape_if_given(call: Call, name: str) -> tuple[Size, ...] | None:
    return call.shape(name) if call.operand(name) else None


@infers("GatedDeltaNet", domain=MICROSOFT)
def gated_delta_net(call: Call) -> list[Fact]:
    query, value = call.shape(), _shape_if_given(call, "value")
    y = value and [*value[:-2], value[-2] if same(query[-2], value[-2]) else None, value[-1]]
    return call.results(y, _shape_if_given(call, "initial_state"), [None, None])


@infers("CausalConvWithState", "VarlenCausalConvWithState", domain=MICROSOFT)
def causal_conv(call: Call) -> list[Fact]:
    x, weight = call.ranked(0, 2, math.inf), call.ranked("weight", 3, math.inf)
    state = _shape_if_given(call, "past_state") or _shape_if_given(call, "initial_state")
    is_plain = len(x) == 3 and call.attrs.keys() <= {"activation", "dilation", "ndim"}
    if state is None and is_plain:
        state = (*x[:2], (weight[2] - 1) * call.attr("dilation"))
    return call.results([*x[:-1], call.attr("input_channels") or x[-1]], state, None)


@infers("NGramHashMapping", "VarlenNGramHashMapping", domain=MICROSOFT)
def ngram_hashes(call: Call) -> list[Fact]:
    ids, earlier, bounds = call.ranked(0, 1, 2), call.attr("max_ngram_size") - 1, "cumulative_sequence_length"
    batch = call.ranked(bounds, 1)[0] - 1 if call.operand(bounds) else ids[0]
    updates = [batch, call.attr("state_update_capacity"), earlier]
    return call.results([*ids, earlier * call.attr("n_head_per_ngram")], [batch, earlier], [batch, earlier], updates)
