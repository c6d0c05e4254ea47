"""The experimental operators of the first opsets, which old published models still hold."""

import numpy as np

from graph_builder.errors import ShapeError
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import Results, Trait, body_of, declare, infers
from graph_builder.ops.standard.tensor.slices import FAR, slice_of

declare(
    Trait.EXPERIMENTAL, "Affine", "Scale", "ImageScaler", "ScaledTanh", "ParametricSoftplus", "Crop", "DynamicSlice"
)


@body_of("Affine")
def affine(call: Call) -> Results:
    return call.input() * float(call.attr("alpha")) + float(call.attr("beta"))


@body_of("Scale")
def scale(call: Call) -> Results:
    return call.input() * float(call.attr("scale"))


@body_of("ImageScaler")
def image_scaler(call: Call) -> Results:
    scaled, bias = call.input() * float(call.attr("scale")), call.attr("bias")
    return call.op.Add(scaled, np.reshape(bias, (-1, 1, 1))) if bias else scaled


@body_of("ScaledTanh")
def scaled_tanh(call: Call) -> Results:
    return call.op.Tanh(call.input() * call.attr("beta", 1.0)) * float(call.attr("alpha", 1.0))


@body_of("ParametricSoftplus")
def parametric_softplus(call: Call) -> Results:
    return call.op.Softplus(call.input() * call.attr("beta", 1.0)) * float(call.attr("alpha", 1.0))


@body_of("Crop")
def crop(call: Call) -> Results:
    """`border` has the widths to cut off. With `scale`, that is the size to keep from the top left corner."""
    border, size = call.attr("border", ()), call.attr("scale")
    if len(border) != 4 or (size and len(size) != 2):
        raise ShapeError("border must have 4 entries, and scale 2.")
    left, top, right, bottom = border
    ends = [top + size[0], left + size[1]] if size else [-bottom or FAR, -right or FAR]
    return call.op.Slice(call.input(), [top, left], ends, [2, 3])


@body_of("DynamicSlice")
def dynamic_slice(call: Call) -> Results:
    return call.op.Slice(*map(call.optional, range(len(call.inputs))))


@infers("Affine", "Scale", "ImageScaler", "ScaledTanh", "ParametricSoftplus")
def same_shape(call: Call) -> Fact:
    return call.result(call.shape())


infers("DynamicSlice")(slice_of)
