"""A decoder's `Attention` nodes become onnxruntime's `GroupQueryAttention`, which can update the cache in place.

The operator's own way to mask is a length for each row, which cannot express padding on the left or in the middle.
So every row gets the full length, and the mask goes in as a bias, which costs no time.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim, Size, at_least, same
from graph_builder.dsl.namespaces import Operators
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.standard.attention import varies_by_head
from graph_builder.passes.cache_capacity import InputAxis, allow_longer_caches, replace_node
from graph_builder.passes.causal_masks import Mask, is_causal, read_mask, window_of
from graph_builder.passes.context import Context
from graph_builder.passes.queries import inputs_of, is_constant, is_exclusive, made_by, sizes_of
from graph_builder.passes.report import Obstacle
from graph_builder.passes.rules.attention_heads import unsplit
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import range_of
from graph_builder.schemas import MICROSOFT
from graph_builder.types import is_float

_ATTRIBUTES = {"scale", "softcap", "is_causal", "q_num_heads", "kv_num_heads"}
_SWAP = (0, 2, 1, 3)


class _Layer(NamedTuple):
    node: Node
    q: Var
    k: Var
    v: Var
    given_mask: Var | None
    past_key: Var
    past_value: Var

    @property
    def mask(self) -> Mask | None:
        return None if self.given_mask is None else read_mask(self.given_mask)

    @property
    def sizes(self) -> tuple[Any, ...]:
        """The batch, and the numbers of past and of new tokens."""
        return sizes_of(self.q)[0], sizes_of(self.past_key)[2], sizes_of(self.q)[-2]

    @property
    def caches(self) -> tuple[Value, ...]:
        return self.past_key.value, self.past_value.value, *self.node.outputs[1:]


def update_caches_in_place(context: Context) -> None:
    """Changes all the layers or none, since one that still reads the whole buffer would see its unused end."""
    layers = _cached_layers(context)
    if not layers:
        return
    reason, remedy = next(filter(None, (_obstacle(context, layer, layers) for layer in layers)), ("", ""))
    if reason:
        context.note(layers[0].node, Obstacle("key-value cache", "updated in place", reason, remedy))
        return
    emitter, (_, past, length) = context.emitter, layers[0].sizes
    total_axis, length_axis = _input_axis(layers, past + length), _input_axis(layers, length)
    assert total_axis and length_axis
    inputs = [each.value for layer in layers for each in (layer.past_key, layer.past_value)]
    outputs: list[Value] = []
    emitter.model.opsets.setdefault(MICROSOFT, 1)
    for layer in layers:
        names = [value.name for value in layer.node.outputs[1:]]
        replace_node(emitter, layer.node, partial(_grouped, layer, context))
        outputs += map(emitter.root.value, names)
    allow_longer_caches(context, inputs, outputs, total_axis, length_axis)


def _cached_layers(context: Context) -> list[_Layer]:
    layers = []
    for node in (node for node in context.emitter.root if (len(node.inputs), len(node.outputs)) == (6, 3)):
        y = Var(context.emitter, node.outputs[0])
        if made_by(y, "Attention") and all(each and each.is_graph_input() for each in node.inputs[4:]):
            layers.append(_Layer(node, *inputs_of(y, node)))
    return layers


def _obstacle(context: Context, layer: _Layer, layers: list[_Layer]) -> tuple[str, str] | None:
    """Why the operator would not give this layer's results, and what would allow it."""
    node, cache = layer.node, sizes_of(layer.past_key)
    if not cache or not sizes_of(layer.q) or layer.q.dtype not in (np.float32, np.float16):
        return "it is not float32 or float16 of a known shape", ""
    (batch, past, length), mask = layer.sizes, layer.mask
    if not same(cache, sizes_of(layer.past_value)) or not all(isinstance(size, int) for size in cache[1::2]):
        return "its keys and values do not have one fixed size", ""
    if not same(cache[3] % 8, 0) or not isinstance(node.attrs.get("q_num_heads") or layer.q.shape[1], int):
        return "the size of a head is no multiple of 8", ""
    if any(node.attrs[name] for name in node.attrs.keys() - _ATTRIBUTES) or not same(layer.k.shape[-2], length):
        return "its attention is not that of a plain decoder", ""
    if layer.given_mask is not None and (mask is None or varies_by_head(mask.is_open.shape)):
        return "its mask adds a bias to the scores, or differs by head", ""
    if mask and node.attrs.get("is_causal"):
        return "it has both a mask and `is_causal`", ""
    if not same(layer.sizes, layers[0].sizes) or not _is_private(layer, layers):
        return "other nodes read it", ""
    if not at_least(batch, 1) or not at_least(length, 1):
        return "the batch may be empty", f"`g.assume(({batch} >= 1) & ({length} >= 1))`"
    if not _input_axis(layers, past + length) or not _input_axis(layers, length):
        return "no input tells how much of it is filled", f"`g.assume` that the mask's length is `{past + length}`"
    if not (node.attrs.get("is_causal") or same(length, 1) or (mask and is_causal(mask, past, length))):
        return "its mask is not provably causal", ""
    if step := context.steps.near(node.outputs[0], Rounding.FUSED):
        return f"{step.label} could turn a change of the last digit into a whole step", ""
    # `Attention` hands the NaN of a later token on to the earlier ones, and this operator does not look at it.
    if not context.assume_finite and any(is_float(each.elem_type) for each in _other_inputs(layers)):
        return "a NaN in an input would come out differently", "`assume_finite` (`--assume-finite`)"
    return None


def _other_inputs(layers: list[_Layer]) -> list[Value]:
    caches = {value for layer in layers for value in layer.caches}
    return [value for value in emitter_of(layers[0].q).root.inputs if value not in caches]


def _is_private(layer: _Layer, layers: list[_Layer]) -> bool:
    """Whether the layer alone reads its cache, and only caches have the symbol of the past's length as a size."""
    past = layer.sizes[1]
    if not isinstance(past, Dim) or not (past.atom and past.atom.name) or _input_axis(layers, past):
        return False
    readers = [reader for value in layer.caches for reader, _ in value.uses if reader.op_type != "Shape"]
    is_interface = [value.is_graph_output() for value in layer.caches] == [False, False, True, True]
    return is_interface and readers == [layer.node] * 2


def _input_axis(layers: list[_Layer], size: Size) -> InputAxis | None:
    """An input that is no cache, and its axis of this size."""
    for value in _other_inputs(layers):
        for axis, each in enumerate(value.shape or ()):
            if same(each, size) and not value.is_initializer():
                return InputAxis(Var(emitter_of(layers[0].q), value), axis)
    return None


def _grouped(layer: _Layer, context: Context) -> list[Var]:
    node, emitter, mask = layer.node, context.emitter, layer.mask
    q, k, v = inputs_of(layer.q, node)[:3]
    (batch, past, length), (_, groups, _, size) = layer.sizes, layer.past_key.shape
    heads, total = node.attrs.get("q_num_heads") or q.shape[1], past + length
    attributes = {name: node.attrs.get(name) for name in ("scale", "softcap")}
    if mask and context.assume_finite:  # it does not look at the keys before the window, which may hold a NaN
        attributes["local_window_size"] = window_of(mask, past, length)
    tables: list[Var | None] = [None] * 3
    if rotations := _rotations(q, k, size):
        tables = _rotary_tables(q, rotations[0], batch, length, total)
        attributes |= {"do_rotary": 1, "rotary_interleaved": rotations[0].attrs.get("interleaved")}
        q, k = (inputs_of(v, rotation)[0] for rotation in rotations)
    flat = [_by_token(x) for x in (q, k, v)]
    packed = _packed(flat)
    totals, lengths = (
        op.Expand(op.Cast(Var(emitter, emitter.literal([each])), to=TensorProto.INT32), [batch])
        for each in (total, length)
    )
    bias = has_keys = None
    if mask:  # The operator may give NaN for a query with no open key, so all its keys are opened.
        is_open = op.Expand(mask.is_open, [1, 1, length, total])
        has_keys = op.Cast(op.ReduceMax(op.Cast(is_open, to=TensorProto.UINT8), axes=[3]), to=TensorProto.BOOL)
        bias = op.Where(op.Or(is_open, op.Not(has_keys)), np.zeros((), q.dtype), np.array(-np.inf, q.dtype))
    y, key, value = Operators(emitter, MICROSOFT, by_var=True).GroupQueryAttention(
        *(flat if packed is None else (packed, None, None)),
        layer.past_key,
        layer.past_value,
        op.Sub(totals, 1),
        op.Gather(totals, 0),  # which fails for an empty batch, where the operator would crash the process
        *tables,
        bias,
        *[None] * 5,
        lengths,
        num_heads=heads,
        kv_num_heads=groups,
        outputs=3,
        **attributes,
    )
    if mask and has_keys is not None:
        has_keys = op.Squeeze(has_keys, axes=[1])
        y = op.Mul(y, op.Cast(has_keys, to=y.elem_type))
        y = y if _gives_zeros(mask, q) else op.Add(y, _mean_where(op.Not(has_keys), value, total, heads))
    if layer.q.ndim == 4:
        y = op.Transpose(op.Reshape(y, [0, 0, heads, size]), perm=_SWAP)
    return [y, key, value]


def _gives_zeros(mask: Mask, q: Var) -> bool:
    """What `Attention` gives for a query with no open key, such as padding: zeros, or else the mean of all values."""
    is_kernel = emitter_of(q).opset < 25
    return bool(mask.fill == -np.inf or (is_kernel and mask.fill <= np.finfo(q.dtype).min))


def _mean_where(is_closed: Var, values: Var, total: Size, heads: int) -> Var:
    """The mean of the values for each query with no open key, and else 0. If there is none, no value is read."""
    count = op.Mul(op.Cast(op.ReduceMax(is_closed, keepdims=0), to=TensorProto.INT64), [total])
    sums = op.ReduceSum(op.Slice(values, [0], count, [2]), axes=[2], keepdims=0)
    by_head = op.Gather(sums, np.arange(heads) // (heads // values.shape[1]), axis=1)
    shares = op.Div(op.Cast(is_closed, to=values.elem_type), op.Cast(op.Max(count, 1), to=values.elem_type))
    return op.Mul(op.Reshape(by_head, [0, 1, heads * values.shape[3]]), shares)


def _rotations(q: Var, k: Var, size: int) -> tuple[Node, Node] | None:
    """The nodes that rotate the queries and the keys, if they do the same, and the operator can do it."""
    first, second = made_by(q, "RotaryEmbedding"), made_by(k, "RotaryEmbedding")
    if first is None or second is None or first.inputs[1:] != second.inputs[1:]:
        return None
    if bool(first.attrs.get("interleaved")) != bool(second.attrs.get("interleaved")):
        return None
    half = sizes_of(inputs_of(q, first)[1])[-1:]
    splits = [each.attrs.get("num_heads", 0) for each in (first, second)]
    if q.ndim == 3 and not same([q.shape[2], k.shape[2]], [count * size for count in splits]):
        return None
    return (first, second) if half and isinstance(half[0], int) and not half[0] % 8 and not size % 16 else None


def _rotary_tables(like: Var, rotation: Node, batch: Size, length: Size, total: Size) -> list[Var | None]:
    """Tables with a row for each new token, and their indices. The operator wants as many rows as there are keys."""
    _, cos, sin, *positions = inputs_of(like, rotation)
    tables: list[Var | None] = []
    for table in cos, sin:
        rows = op.Gather(table, positions[0]) if positions and positions[0] is not None else table
        rows = op.Flatten(op.Expand(rows, [batch, length, 1]), axis=2)
        tables.append(op.Pad(rows, [0, 0, total - length, 0]))
    return [*tables, op.Reshape(op(like).Range(0, batch * length, 1), [batch, length])]


def _by_token(x: Var) -> Var:
    """x as [batch, tokens, hidden]."""
    flat = x if x.ndim == 3 else unsplit(x)
    return op.Reshape(op.Transpose(x, perm=_SWAP), [0, 0, x.shape[1] * x.shape[3]]) if flat is None else flat


def _packed(parts: list[Var]) -> Var | None:
    """Queries, keys and values side by side, if they are cut from one tensor or one MatMul can compute them."""
    spans = [span for span in map(range_of, parts) if span and span.axis == 2]
    if len(spans) == 3 and len({span.whole.value for span in spans}) == 1:
        bounds = [0, *(span.end for span in spans)]
        return spans[0].whole if same(bounds, [*(span.start for span in spans), spans[0].whole.shape[2]]) else None
    for op_type in "Add", "MatMul":
        nodes = [node for part in parts if (node := made_by(part, op_type)) and is_exclusive(part)]
        if len(nodes) < 3:
            continue
        sources, weights = zip(*(inputs_of(parts[0], node) for node in nodes), strict=True)
        ranks = [(each.ndim, each.shape[-1:]) for each in weights if is_constant(each) and is_exclusive(each)]
        if not same(ranks, [(1 if op_type == "Add" else 2, part.shape[2:]) for part in parts]):
            return None
        is_shared = op_type == "MatMul" and len({each.value for each in sources}) == 1
        is_whole = op_type == "Add" and same([each.shape for each in sources], [each.shape for each in parts])
        x = sources[0] if is_shared else _packed(list(sources)) if is_whole else None
        return None if x is None else getattr(op, op_type)(x, op.Concat(*weights, axis=-1))
    return None
