"""Rotary position embeddings."""

from onnx import TensorProto

from graph_builder.dims import Size, at_least, same
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import body_of, infers
from graph_builder.schemas import MICROSOFT


def rotated(x: Operand, cos: Operand, sin: Operand, interleaved: int) -> Operand:
    """`x` is [batch, heads, length, size], and the tables are [batch or 1, length, pairs]. The rest is left alone."""
    op, pairs = x.op, cos.shape[-1]
    cos, sin = op.Unsqueeze(cos, [1]), op.Unsqueeze(sin, [1])
    if interleaved:
        first, second = (op.Slice(x, [start], [2 * pairs], [3], [2]) for start in (0, 1))
    else:
        first, second = (op.Slice(x, [start], [start + pairs], [3]) for start in (0, pairs))
    parts = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        parts = [op.Concat(*(op.Unsqueeze(part, [4]) for part in parts), axis=4).reshape(*x.shape[:3], 2 * pairs)]
    if not same(x.shape[3], 2 * pairs):
        parts.append(op.Slice(x, [2 * pairs], [x.shape[3]], [3]))
    return op.Concat(*parts, axis=3) if len(parts) > 1 else parts[0]


def positions_from(start: Operand, length: Size) -> Operand:
    """For a vector of first positions, each row's positions."""
    return start.op.Reshape(start.cast(TensorProto.INT64), [-1, 1]) + start.op.Range(0, length, 1)


@infers("RotaryEmbedding", "MRotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(call: Call) -> Fact:
    x = call.ranked(0, 3, 4)
    pairs = same_size([call.ranked(name, 2)[1] for name in ("cos_cache", "sin_cache")], "the sizes of the caches")
    if at_least(2 * pairs - 1, x[-1]):
        raise ShapeError(f"the caches rotate {2 * pairs} elements, and the last size is {x[-1]}.")
    return call.result(x)


@body_of("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_body(call: Call) -> Operand | None:
    if call.attr("is_packed_batching"):
        return None
    op, x, ids = call.op, call.input(), call.input("position_ids")
    tables = [call.input(name) for name in ("cos_cache", "sin_cache")]
    width = call.attr("rotary_embedding_dim")
    if width and not same(width, 2 * tables[0].shape[1]):
        tables = [op.Slice(table, [0], [width // 2], [1]) for table in tables]
    ids = ids if ids.ndim == 2 else positions_from(ids, x.shape[-2])
    cos, sin = (op.Gather(table, ids) for table in tables)
    if x.ndim == 4:
        return rotated(x, cos, sin, call.attr("interleaved"))
    size = x.shape[2] // call.attr("num_heads") if call.attr("num_heads") else 2 * cos.shape[-1]
    heads = x.reshape(*x.shape[:2], x.shape[2] // size, size).transpose(0, 2, 1, 3)
    return rotated(heads, cos, sin, call.attr("interleaved")).transpose(0, 2, 1, 3).reshape(*x.shape)
