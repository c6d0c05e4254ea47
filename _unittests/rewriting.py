"""What the optimizer's tests share: models from a few lines of ONNX text, and the two verdicts on a rule."""

import re
from contextlib import suppress

import numpy as np
import onnx
from oracle import assert_equivalent, op_types, parse, reference, trial_feeds

import graph_builder as gb

_NUMBERS = {"zero": 0, "minus_zero": -0.0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "tiny": 1e-5}
_NUMBERS |= {"minus_one": -1, "minus_inf": -np.inf, "lowest": np.finfo(np.float32).min, "nan": np.nan}


def _constant(name):
    """The constant that a name spells, if it does: `two`, the integer `n3`, the list `at_0_m1`, or weights `w2x3`."""
    if name in _NUMBERS:
        return np.array(_NUMBERS[name], np.float32)
    if re.fullmatch(r"n\d+|at(_(m?\d+|end))+", name):
        items = name.replace("m", "-").replace("end", str(2**63 - 1)).split("_")
        return np.array(list(map(int, items[1:])) or int(name[1:]), np.int64)
    if found := re.fullmatch(r"w([\dx]+)(_\w+)?", name):
        rng = np.random.default_rng(list(name.encode()))
        return rng.uniform(0.2, 1.2, list(map(int, found[1].split("x")))).astype(np.float32)
    return None


def named_constants(text):
    arrays = {name: _constant(name) for name in re.findall(r"\w+", text)}
    return [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if array is not None]


def model_of(inputs, body, constants="", opset=18):
    """A model whose outputs are the values `y` and `z`, with the types that onnxruntime finds for them."""
    model = parse(f"({inputs}) => () {constants and f'<{constants}>'} {{ {body} }}", opset)
    model.graph.initializer.extend(named_constants(body))
    names = sorted(name for node in model.graph.node for name in node.output if name in ("y", "z"))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    for output, array in zip(model.graph.output, reference(model).run(None, trial_feeds(model)[1]), strict=True):
        elem_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, elem_type, [None] * array.ndim))
    return model


def empty_trials(model):
    """Feeds with one named size at 0, and with all of them at 0, as far as the model runs on them."""
    if {"LSTM", "GRU", "RNN"} & set(op_types(model)):
        return []  # onnxruntime aborts
    declared = {value.name: [dim.dim_param for dim in value.type.tensor_type.shape.dim] for value in model.graph.input}
    symbols = sorted({name for names in declared.values() for name in names if name})
    session, usual, trials = reference(model), trial_feeds(model)[1], []
    for zeros in dict.fromkeys([*((name,) for name in symbols), tuple(symbols)] if symbols else []):
        cuts = {name: tuple(slice(0 if size in zeros else None) for size in sizes) for name, sizes in declared.items()}
        feeds = {name: x[(*cuts[name], ...)] for name, x in usual.items()}
        with suppress(Exception):
            session.run(None, feeds)
            trials.append(feeds)
    return trials


def optimized(model, trials=None, skip=(), **options):
    """The simplified model, which gives the same results, and the names of the passes and rules that changed it."""
    g = gb.GraphBuilder(model, optimization_options=gb.OptimizationOptions.full())
    report = g.optimize(check_order=True, skip=["select_instructions", *skip], **options)
    result = g.to_onnx(optimize=False)
    assert_equivalent(model, result, trials)
    if empty := empty_trials(model):
        assert_equivalent(model, result, empty)
    return result, {entry.name for entry in report if entry.removed or entry.added}


def assert_fires(rule, model, leaving, trials=None):
    """`rule` applies, and the ops that are left are those named in `leaving`."""
    result, fired = optimized(model, trials)
    assert rule.name in fired, fired
    assert " ".join(op_types(result)) == leaving, op_types(result)


def assert_declines(rule, model, trials=None):
    assert rule.name not in optimized(model, trials)[1]
