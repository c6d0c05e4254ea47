"""Random calls of single operators, spelled for any of their versions. onnxruntime decides which of them are valid."""

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from graph_builder.ops import Trait, having

FLOATS = ("float32",) * 4 + ("float64", "float16")
ANY = (*FLOATS, "int64", "int64", "int32", "int32", "int8", "uint8", "int16", "uint32", "bool")
SYNONYMS = {"K": "k", "constant_value": "value"}


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick(*ANY)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, *choices):
        return self.pick(None, *choices)

    def ints(self, count, low, high):
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, least=1, most=4):
        return [self.pick(1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 0) for _ in range(self.ints(1, least, most)[0])]

    def data(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        values = self.rng.integers(-12, 13, shape) / 4
        return np.asarray(values > 0 if dtype.kind == "b" else abs(values) * 4 if dtype.kind == "u" else values, dtype)

    def floats(self, *shape):
        return self.data(shape, self.dtype if "float" in self.dtype else "float32")

    def axis(self, rank):
        return self.ints(1, -rank, rank - 1)[0]

    def axes(self, rank):
        return [int(a) - rank * self.pick(0, 0, 1) for a in self.rng.permutation(rank)[: self.ints(1, 1, rank)[0]]]


def plain(d, x):
    return [x], {}


def along_axis(d, x):
    return [x], {"axis": d.maybe(d.axis(x.ndim), d.axis(x.ndim))}


def broadcasting(d, x):
    other = d.data([d.pick(size, size, 1) for size in x.shape[d.pick(0, 0, 1, 9) :]])
    return [x, np.where(other == 0, 1, other).astype(x.dtype)], {}


def reduction(d, x):
    axes = d.maybe([], d.axes(x.ndim), d.axes(x.ndim), d.axes(x.ndim))
    return [x], {"axes": axes, "keepdims": d.maybe(0), "noop_with_empty_axes": d.maybe(None, 1)}


def pool(d, _):
    rank = d.pick(1, 2)
    kernel, auto_pad = d.ints(rank, 1, 3), d.maybe(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    pads = None if auto_pad else d.maybe([d.ints(1, 0, size - 1)[0] for size in kernel * 2])
    window = {"kernel_shape": kernel, "strides": d.maybe(*[d.ints(rank, 1, 3)] * 3), "auto_pad": auto_pad, "pads": pads}
    more = {"ceil_mode": d.maybe(1), "count_include_pad": d.maybe(1), "dilations": d.maybe(d.ints(rank, 1, 2))}
    return [d.floats(1, 2, *d.ints(rank, 5, 8))], window | more


def convolution(d, _):
    auto_pad = d.maybe("SAME_UPPER", "SAME_LOWER", "VALID")
    window = {"strides": d.ints(2, 1, 2), "auto_pad": auto_pad, "pads": None if auto_pad else d.ints(4, 0, 1)}
    return [d.floats(1, 2, 5, 4), d.floats(2, 2, *d.ints(2, 2, 3))], window


def resize(d, _):
    axes, shape = d.maybe(None, [2, 3], [-1, 2]), [1, 2, *d.ints(2, 2, 5)]
    factors = [d.pick(1, 2, 2, 3, 1.5, 0.5, 0.7) for _ in range(2)]
    scales, sizes = (
        np.float32([1, 1, *factors]),
        [1, 2, *(max(int(f * n), 1) for f, n in zip(factors, shape[2:], strict=True))],
    )
    target = d.pick({"scales": scales[2 * bool(axes) :]}, {"sizes": sizes[2 * bool(axes) :]})
    coordinates = d.maybe(
        *["asymmetric"] * 3, "align_corners", "pytorch_half_pixel", "tf_half_pixel_for_nn", "half_pixel_symmetric"
    )
    modes = {
        "mode": d.maybe("nearest", "linear", "cubic"),
        "nearest_mode": d.maybe("floor", "floor", "ceil", "round_prefer_ceil"),
    }
    policy = {
        "keep_aspect_ratio_policy": d.maybe(None, None, "not_larger", "not_smaller"),
        "antialias": d.maybe(0, 0, 1),
    }
    return [d.floats(*shape)], {"axes": axes, "coordinate_transformation_mode": coordinates} | target | modes | policy


def pad(d, x):
    axes = d.maybe(None, d.axes(x.ndim))
    pads = d.ints(2 * len(axes or x.shape), d.pick(0, 0, -1), 2)
    return [x], {
        "pads": pads,
        "axes": axes,
        "mode": d.maybe("edge", "reflect", "wrap"),
        "constant_value": d.maybe(d.data(())),
    }


def sliced(d, x):
    axes = d.axes(x.ndim)
    starts, ends = d.ints(len(axes), -7, 3), [d.pick(2, -1, 4, -9, 2**63 - 1) for _ in axes]
    return [x], {
        "starts": starts,
        "ends": ends,
        "axes": d.maybe(axes, axes),
        "steps": d.maybe([d.pick(1, 2, -1) for _ in axes]),
    }


def split(d, x):
    axis = d.axis(x.ndim)
    first = d.ints(1, 0, x.shape[axis])[0]
    return [x], {"axis": axis, "outputs": 2} | d.pick({"num_outputs": 2}, {"split": [first, x.shape[axis] - first]})


def recurrent(gates):
    def call(d, _):
        inputs = [d.floats(3, 2, 4), d.floats(1, 2 * gates, 4), d.floats(1, 2 * gates, 2)]
        return inputs, {"hidden_size": 2, "outputs": 2, "direction": d.maybe("reverse")}

    return call


def quantizing(data):
    def call(d, _):
        shape, small = d.pick((), (), (4,), (2, 2)), d.pick("int8", "uint8")
        zero = d.maybe(*[d.data(shape, small)] * 2)
        x = d.floats(2, 4) * 9 if data == "floats" else d.data((2, 4), small)
        more = {"axis": d.maybe(-1), "block_size": 2 if len(shape) == 2 else None}
        return [x, abs(d.floats(*shape)) + d.floats().dtype.type(0.25), zero], more

    return call


def by_elements(d, x):
    axis = d.axis(x.ndim)
    shape = [1 if i == axis % x.ndim else size for i, size in enumerate(x.shape)]
    indices = d.rng.integers(-x.shape[axis], max(x.shape[axis], 1), shape)
    return [x, indices, d.data(shape)], {"axis": axis, "reduction": d.maybe(None, "none", "add", "max")}


def attention(d, _):
    mask = d.data(d.pick((3, 5), (3, 3), (3, 1), (2, 1, 3, 5)), d.pick("float32", "bool"))
    mask[..., 0] = True
    q, k, v = (d.data((2, 2, length, 4), "float32") for length in (3, 5, 5))
    return [q, k, v, d.maybe(mask, mask, mask)], {"is_causal": d.maybe(1)}


def batch_normalization(d, _):
    statistics = [abs(d.floats(3)) for _ in range(4)]
    return [d.floats(2, 3, 4), *statistics], d.pick({}, {"training_mode": 1, "outputs": 3})


CALLS = {
    **dict.fromkeys([*having(Trait.UNARY), "Identity", "Size", "NonZero", "Transpose"], plain),
    **dict.fromkeys([*having(Trait.BROADCASTS), "PRelu"], broadcasting),
    **dict.fromkeys(having(Trait.REDUCES), reduction),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax", "Flatten", "LpNormalization"], along_axis),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], pool),
    **dict.fromkeys(["Conv", "ConvTranspose"], convolution),
    **dict.fromkeys(["Scatter", "ScatterElements"], by_elements),
    **dict.fromkeys(
        ["ArgMax", "ArgMin"],
        lambda d, x: ([x], {"axis": d.axis(x.ndim), "keepdims": d.maybe(0), "select_last_index": d.maybe(1)}),
    ),
    **dict.fromkeys(
        ["DepthToSpace", "SpaceToDepth"],
        lambda d, x: ([d.data((1, 8, 2, 4))], {"blocksize": 2, "mode": d.maybe("CRD")}),
    ),
    **dict.fromkeys(["HannWindow", "HammingWindow"], lambda d, x: ([np.array(6)], {"periodic": d.maybe(0)})),
    "Attention": attention,
    "BatchNormalization": batch_normalization,
    "BitShift": lambda d, x: ([d.data(6, "uint8"), d.data(6, "uint8")], {"direction": d.pick("LEFT", "RIGHT")}),
    "Cast": lambda d, x: ([abs(x)], {"to": d.pick(1, 6, 7, 9, 10, 11), "saturate": d.maybe(0)}),
    "CastLike": lambda d, x: ([x, d.floats(1)], {}),
    "Clip": lambda d, x: ([x], {"min": d.maybe(d.data(())), "max": d.maybe(d.data(()))}),
    "Compress": lambda d, x: ([x, np.array([True])], {"axis": d.maybe(d.axis(x.ndim))}),
    "Concat": lambda d, x: ([x, d.data(x.shape)], {"axis": d.axis(x.ndim)}),
    "ConstantOfShape": lambda d, x: ([np.array(x.shape)], {"value": numpy_helper.from_array(d.data(1))}),
    "CumSum": lambda d, x: ([x, np.array(d.axis(x.ndim))], {"reverse": d.maybe(1), "exclusive": d.maybe(1)}),
    "DFT": lambda d, x: ([d.floats(2, 4, 3, 1)], {"axis": d.maybe(1, 2, -2), "onesided": d.maybe(1)}),
    "DequantizeLinear": quantizing("steps"),
    "Dropout": lambda d, x: ([d.floats(*x.shape)], {"ratio": d.maybe(np.float32(0.3)), "outputs": d.pick(1, 2)}),
    "Expand": lambda d, x: ([x], {"shape": [2, *x.shape]}),
    "GRU": recurrent(3),
    "Gather": lambda d, x: ([x, np.array(d.ints(2, -1, 0))], {"axis": d.axis(x.ndim)}),
    "GatherElements": lambda d, x: ([x, np.full(x.shape, -1)], {"axis": d.axis(x.ndim)}),
    "GatherND": lambda d, x: ([d.data((2, 3, 4)), np.array([[1], [-1]])], {"batch_dims": d.maybe(1)}),
    "Gemm": lambda d, x: (
        [d.floats(3, 3), d.floats(3, 3), d.maybe(d.floats(3))],
        {"transA": d.maybe(1), "beta": d.maybe(2.0)},
    ),
    "GridSample": lambda d, x: (
        [d.floats(1, 2, 3, 4), d.floats(1, 2, 2, 2) / 3],
        {"mode": d.maybe("bicubic", "cubic", "nearest")},
    ),
    "GroupNormalization": lambda d, x: ([d.floats(2, 4, 3), *[d.floats(d.pick(2, 4))] * 2], {"num_groups": 2}),
    "LSTM": recurrent(4),
    "LayerNormalization": lambda d, x: ([d.floats(*x.shape), d.floats(x.shape[-1])], {"axis": d.axis(x.ndim)}),
    "MatMul": lambda d, x: ([x, d.data((x.shape[-1], 2))], {}),
    "MeanVarianceNormalization": lambda d, x: ([d.floats(3, 2, 4, 3)], {"axes": d.maybe([1, 2], [-1, 0, 1])}),
    "Mod": lambda d, x: (broadcasting(d, x)[0], {"fmod": d.maybe(1)}),
    "OneHot": lambda d, x: ([np.array([[0, 2], [-1, 1]]), np.array(3), np.float32([0, 1])], {"axis": d.axis(3)}),
    "Pad": pad,
    "Pow": lambda d, x: ([x, np.array(2, d.pick(x.dtype, "int64", "float32"))], {}),
    "QuantizeLinear": quantizing("floats"),
    "RNN": recurrent(1),
    "Range": lambda d, x: ([d.data(()), d.data(()), np.array(d.pick(1, 2, -1)).astype(d.dtype)], {}),
    "Reshape": lambda d, x: ([x], {"shape": d.pick([0, -1], list(x.shape[::-1]), [-1]), "allowzero": d.maybe(1)}),
    "Resize": resize,
    "RoiAlign": lambda d, x: (
        [d.floats(1, 1, 6, 6), np.float32([[0.5, 1, 4, 4.5]]), np.array([0])],
        {"coordinate_transformation_mode": d.maybe("output_half_pixel")},
    ),
    "ScatterND": lambda d, x: ([x, np.array([[-1]]), d.data((1, *x.shape[1:]))], {"reduction": d.maybe("none", "add")}),
    "Shape": lambda d, x: ([x], {"start": d.maybe(1, -2, 9), "end": d.maybe(-1, 2, -9)}),
    "Slice": sliced,
    "Split": split,
    "Squeeze": lambda d, x: ([x[None, ..., None]], {"axes": d.maybe([0], [-1], [0, -1], [])}),
    "Tile": lambda d, x: ([x], {"repeats": d.ints(x.ndim, 0, 2)}),
    "TopK": lambda d, x: ([x], {"K": [1], "axis": d.maybe(d.axis(x.ndim)), "largest": d.maybe(0), "outputs": 2}),
    "Trilu": lambda d, x: ([x, d.maybe(np.array(-1))], {"upper": d.maybe(0)}),
    "Unsqueeze": lambda d, x: ([x], {"axes": d.axes(x.ndim + 1)[:2]}),
    "Upsample": lambda d, x: (
        [d.floats(1, 2, 3, 2)],
        {"scales": np.float32([1, 1, d.pick(2, 1.5), 3]), "mode": d.maybe("linear")},
    ),
    "Where": lambda d, x: ([d.data(x.shape, "bool"), x, d.data(())], {}),
}


def random_model(op_type, opset, seed):
    """A model of one node, and its feeds. Arguments that this version lacks are left out."""
    d, schema = Dice(seed), defs.get_schema(op_type, opset)
    operands, arguments = CALLS[op_type](d, d.data(d.shape()))
    formals, attributes = [formal.name for formal in schema.inputs], {}
    inputs = dict(enumerate(operands))
    for name, value in arguments.items():
        old_name = SYNONYMS.get(name, name)
        if value is not None and name in formals:
            inputs[formals.index(name)] = np.array(
                value, None if np.size(value) or hasattr(value, "dtype") else "int64"
            )
        elif value is not None and old_name in schema.attributes and not (isinstance(value, list) and not value):
            attributes[old_name] = _as_attribute(value, schema.attributes[old_name].type)
    if op_type == "Resize" and opset in (11, 12):
        inputs = dict.fromkeys((1, 2), np.float32([])) | inputs
    arrays = {f"in{index}": np.asarray(array) for index, array in inputs.items() if array is not None}
    names = [f"in{index}" if f"in{index}" in arrays else "" for index in range(1 + max(int(n[2:]) for n in arrays))]
    feeds = {name: array for name, array in arrays.items() if name == "in0" or d.rng.random() < 0.15}
    is_symbolic, outputs = d.pick(False, True), [f"out{index}" for index in range(arguments.get("outputs", 1))]

    def declared(name, array):
        shape = [f"{name}_{axis}" for axis in range(array.ndim)] if is_symbolic and name == "in0" else array.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, **attributes)],
        "g",
        [declared(*each) for each in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def _as_attribute(value, kind):
    if isinstance(value, (str, onnx.TensorProto)):
        return value
    kinds = defs.OpSchema.AttrType
    items = np.ravel(value).astype(float if kind in (kinds.FLOAT, kinds.FLOATS) else int).tolist()
    return items if kind in (kinds.INTS, kinds.FLOATS) else items[0]


def declare_outputs(model, arrays):
    for value, array in zip(model.graph.output, arrays, strict=True):
        elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        value.CopyFrom(helper.make_tensor_value_info(value.name, elem_type, [None] * array.ndim))
