"""The oracles for transforms, both on onnxruntime: differences for gradients, and one row at a time for batches."""

import warnings

import numpy as np
import onnx
from oracle import assert_close, reference, runtime

import graph_builder as gb


class NoDerivativeError(Exception):
    """Differences cannot tell: the function has a kink nearby, is not finite, or changes its shape."""


def is_real(array):
    return isinstance(array, np.ndarray) and array.dtype in (np.float32, np.float64)


def slope(function, x, direction):
    """The derivative along a direction, and how far off it may be. The step shrinks until both sides agree."""
    center = function(x)
    noise = np.finfo(x.dtype).eps * function.scale
    for step in (1e-2, 2e-3, 3e-4) if x.dtype == np.float32 else (1e-5, 1e-7):
        far_down, down, up, far_up = (function(np.asarray(x + k * step * direction, x.dtype)) for k in (-2, -1, 1, 2))
        sides = (4 * up - far_up - 3 * center) / (2 * step), (3 * center - 4 * down + far_down) / (2 * step)
        central = (8 * (up - down) - (far_up - far_down)) / (12 * step)
        doubt = (0.005 if x.dtype == np.float32 else 1e-5) * abs(central) + 8 * noise / step + 1e-9
        if all(abs(side - central) <= doubt for side in sides):
            return central, 2 * doubt
    raise NoDerivativeError


def assert_gradient(model, feeds, name, *, tries=2, optimize=False):
    """The gradient of the float outputs, with random seeds, for one input or weight. Returns the model that has it."""
    rng, g = np.random.default_rng(0), gb.GraphBuilder(model)
    precise, x = with_input(model, feeds, name)
    session = reference(precise)
    results = dict(zip((each.name for each in model.graph.output), session.run(None, feeds | {name: x}), strict=True))
    # An infinite result, such as a masked score, has no slope.
    seeds = {
        key: np.asarray(rng.normal(size=y.shape) * np.isfinite(y), y.dtype) for key, y in results.items() if is_real(y)
    }
    if not seeds or not x.size or not np.isfinite(x).any() or any(np.isnan(results[key]).any() for key in seeds):
        raise NoDerivativeError

    def weighted(point):
        try:
            found = session.run(list(seeds), feeds | {name: point})
        except Exception:
            raise NoDerivativeError from None
        if any(y.shape != seed.shape for y, seed in zip(found, seeds.values(), strict=True)):
            raise NoDerivativeError
        return sum(np.sum(np.where(s != 0, y, 0).astype(float) * s) for y, s in zip(found, seeds.values(), strict=True))

    weighted.scale = np.sqrt(
        sum(np.sum(np.where(s != 0, results[key], 0).astype(float) ** 2) for key, s in seeds.items())
    )
    directions = [rng.uniform(-1, 1, x.shape) / max(1, x.size / 16) ** 0.5 for _ in range(tries)]
    with np.errstate(all="ignore"):
        slopes = [slope(weighted, x, direction) for direction in directions]
    parts = [gb.grad(g.var(key), g.var(name), seed) for key, seed in seeds.items()]
    g.output(sum(parts[1:], parts[0]), "the_gradient")
    extended = g.to_onnx(optimize=optimize)
    (gradient,) = runtime(extended).run(["the_gradient"], feeds)
    assert (gradient.dtype, gradient.shape) == (x.dtype, x.shape)
    for direction, (expected, doubt) in zip(directions, slopes, strict=True):
        found = np.sum(gradient * direction)
        assert abs(found - expected) <= doubt, f"for {name}: {found}, not {expected} ± {doubt}"
    return extended


def with_input(model, feeds, name):
    if name in feeds:
        return model, feeds[name]
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    (weight,) = (each for each in copy.graph.initializer if each.name == name)
    copy.graph.input.append(onnx.helper.make_tensor_value_info(name, weight.data_type, weight.dims))
    return copy, onnx.numpy_helper.to_array(weight)


def opset_of(model):
    return {each.domain: each.version for each in model.opset_import}


def assert_batches(model, rows, batched, axis=0):
    """`rows` are feeds that differ in the inputs named in `batched`. Returns the batched model, and any warnings."""
    session, g, guest = reference(model), gb.GraphBuilder({"": 21} | opset_of(model)), gb.GraphBuilder(model)
    expected = [np.stack(parts) for parts in zip(*(session.run(None, row) for row in rows), strict=True)]
    feeds, inputs, axes = dict(rows[0]), [], []
    for name in [each.name for each in model.graph.input if each.name in feeds]:
        shape = list(guest.var(name).shape)
        axes.append(axis % (len(shape) + 1) if name in batched else None)
        if name in batched:
            shape.insert(axes[-1], "rows")
            feeds[name] = np.stack([row[name] for row in rows], axes[-1])
        inputs.append(g.input(name, feeds[name].dtype, shape))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = gb.vmap(lambda *xs: g.embed(model, *xs), axes)(*inputs)
    for index, result in enumerate(found if isinstance(found, (list, tuple)) else [found]):
        g.output(result, f"result{index}")
    result = g.to_onnx(optimize=False)
    assert_close(runtime(result).run(None, feeds), expected)
    return result, [str(each.message) for each in caught if "loop" in str(each.message)]


def all_op_types(model):
    return [node.op_type for node in gb.ir.RecursiveGraphIterator(gb.GraphBuilder(model).graph)]


def build(function, feeds, opset=21, symbolic=True):
    """A model of a function of the feeds. Each axis gets a symbol for its size, unless that is 1."""
    g = gb.GraphBuilder(opset)
    shapes = {name: [f"n{size}" if symbolic and size > 1 else size for size in x.shape] for name, x in feeds.items()}
    results = function(*(g.input(name, x.dtype, shapes[name]) for name, x in feeds.items()))
    for index, result in enumerate(results if isinstance(results, (list, tuple)) else [results]):
        g.output(result, f"y{index}")
    return g.to_onnx(optimize=False)


def normal(*shape, seed=0, dtype=np.float64):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


def with_gradient(model, name):
    """A model whose output is the gradient of the sum of the sines of the first output."""
    g = gb.GraphBuilder(model)
    g.output(gb.grad(np.sin(g.var(model.graph.output[0].name)).sum(), g.var(name)), f"slope{len(model.graph.node)}")
    result = g.to_onnx(optimize=False)
    del result.graph.output[:-1]
    return result


def assert_transforms(model, feeds, second=True, slopes_loop=False):
    """Gradients for each float input, batching, the two in either order, and second derivatives."""
    names = [name for name, x in feeds.items() if is_real(x)]
    rows = [feeds | {name: np.asarray(feeds[name] * factor) for name in names} for factor in (1, -0.8, 0.3)]
    for name in names:
        onnx.checker.check_model(assert_gradient(model, feeds, name, tries=1), full_check=True)
    slopes = with_gradient(model, names[0])
    if second:
        assert_gradient(slopes, feeds, names[-1], tries=1, optimize=True)
    assert bool(assert_batches(slopes, rows, names)[1]) == slopes_loop
    batched, warned = assert_batches(model, rows, names)
    assert warned == []
    onnx.checker.check_model(batched, full_check=True)
    assert_gradient(batched, feeds | {name: np.stack([row[name] for row in rows]) for name in names}, names[0], tries=1)
