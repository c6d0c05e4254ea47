"""Transforms of a model with each of its sizes at 0, and what they must give.

That follows from the model's own results: a batch stacks them, and a gradient is 0 where there is no result.
"""

import warnings
from itertools import chain
from typing import NamedTuple

import numpy as np
import onnx
from transform_oracle import is_real, opset_of

import graph_builder as gb
from graph_builder.dims import symbols_of


class Check(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list


def with_a_size_at_zero(feeds):
    """The feeds with all axes of one size empty, for each size above 1. And with each axis of the first input empty."""
    first, found = next(iter(feeds)), {}
    places = [(name, axis, size) for name, x in feeds.items() for axis, size in enumerate(x.shape)]
    groups = [[(name, axis) for name, axis, own in places if own == size] for _, _, size in places if size > 1]
    for group in groups + [[(name, axis)] for name, axis, _ in places if name == first]:
        found[tuple(group)] = {
            name: x[(*(slice(0 if (name, axis) in group else None) for axis in range(x.ndim)), ...)]
            for name, x in feeds.items()
        }
    return list(found.values())


def declared(model, feeds, symbolic):
    """The model with inputs of these shapes. If symbolic, axes of one size share a symbol, and a 1 stays."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for value in copy.graph.input:
        if value.name in feeds:
            x = feeds[value.name]
            is_list = x.ndim == 1 and x.dtype == np.int64 and x.size not in feeds[next(iter(feeds))].shape[:1]
            shape = [f"n{size}" if symbolic and size != 1 and not is_list else size for size in x.shape]
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    for value in copy.graph.output:
        value.type.tensor_type.ClearField("shape")
    del copy.graph.value_info[:]
    return copy


def _exported(g, results):
    for index, result in enumerate(results):
        g.output(result, f"transformed{index}")
    model = g.to_onnx(optimize=False)
    del model.graph.output[: -len(results)]
    return gb.GraphBuilder(model).to_onnx()


def _gradient(model, feeds, results, jacobian=False):
    g, pairs = gb.GraphBuilder(model), zip(model.graph.output, results, strict=True)
    name, y = next(((value.name, y) for value, y in pairs if is_real(y)), (None, None))
    xs = {key: x for key, x in feeds.items() if is_real(x) and y is not None and not x.size * y.size}
    if not xs or (jacobian and g.var(name).shape is None):
        return None
    sources = list(map(g.var, xs))
    found = gb.jacobian(g.var(name), sources) if jacobian else gb.grad(g.var(name), sources, seed=1.0)
    return _exported(g, found), feeds, [np.zeros(y.shape * jacobian + x.shape, x.dtype) for x in xs.values()]


def _has_sizes_of_its_own(g):
    """Whether the numbers in a row decide a result's shape, which an empty batch then cannot tell."""
    inputs, outputs = ([g.var(x.name).shape for x in values] for values in (g.graph.inputs, g.graph.outputs))
    return None in outputs or not symbols_of(chain(*outputs)) <= symbols_of(chain(*inputs))


def _stacked(x, rows):
    return np.repeat(x[None], rows, 0)


def _vmap(model, feeds, results, rows, batched, symbolic):
    g, guest = gb.GraphBuilder({"": 21} | opset_of(model)), gb.GraphBuilder(model)
    if not rows and _has_sizes_of_its_own(guest):
        return None
    names = [value.name for value in model.graph.input if value.name in feeds]
    leading = {name: ["rows" if symbolic else rows] * (name in batched) for name in names}
    inputs = [g.input(name, feeds[name].dtype, [*leading[name], *guest.var(name).shape]) for name in names]
    found = gb.vmap(lambda *xs: g.embed(model, *xs), [0 if name in batched else None for name in names])(*inputs)
    feeds = feeds | {name: _stacked(feeds[name], rows) for name in batched}
    found = found if isinstance(found, (list, tuple)) else [found]
    return _exported(g, found), feeds, [_stacked(y, rows) for y in results]


def _generalize(model, feeds, results):
    """For an empty batch. The batch takes the place of a 1 or comes first, as the inferred shapes tell."""
    names = [name for name, x in feeds.items() if x.shape[:1] == (1,)][:1]
    g = gb.GraphBuilder(model)
    if not names or _has_sizes_of_its_own(g):
        return None
    g.generalize("rows", inputs=names)
    shapes, expected = [g.var(value.name).shape for value in model.graph.output], []
    for shape, y in zip(shapes, results, strict=True):
        is_new = shape is None or len(shape) > y.ndim
        expected.append(_stacked(y, 0) if is_new else y.take([], shape.index("rows")))
    return g.to_onnx(), feeds | {name: feeds[name][:0] for name in names}, expected


def checks(model, feeds, forward, symbolic):
    """`forward(model, feeds)` gives a model's results, and raises for a call that is not valid."""
    for given in (feeds, *with_a_size_at_zero(feeds)):
        own = declared(model, given, symbolic)
        try:
            results = forward(own, given)
        except Exception:
            continue
        floats = [name for name, x in given.items() if is_real(x) and name not in ("scales", "roi")]
        choices = list(dict.fromkeys(filter(None, [tuple(given)[:1], tuple(floats), tuple(floats[1:2])])))
        transforms = {
            "grad": (_gradient,),
            "jacobian": (_gradient, True),
            **{f"vmap of {each}": (_vmap, 0 if given is feeds else 2, each, symbolic) for each in choices},
            **({"generalize": (_generalize,)} if given is feeds else {}),
        }
        for name, (transform, *arguments) in transforms.items():
            name = f"{name} at {[x.shape for x in given.values()]}"
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    found = transform(own, given, results, *arguments)
                except gb.UnsupportedError:
                    continue
                except Exception as error:
                    found = error, given, results
            if found:
                yield Check(name, *found)
