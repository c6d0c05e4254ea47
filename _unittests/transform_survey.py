"""Runs the transforms over onnx's node test cases, and sorts the operators by how they fare."""

from collections import defaultdict

import numpy as np
import onnx
from oracle import reference
from random_calls import declare_outputs, random_model
from transform_oracle import NoDerivativeError, assert_batches, assert_gradient, is_real

import graph_builder as gb


def with_constants(model, feeds):
    """As in a real model, the axes, sizes and other small integers after the first input are constants."""
    copy, kept = onnx.ModelProto(), dict(feeds)
    copy.CopyFrom(model)
    copy.ir_version = max(copy.ir_version, 4)
    del copy.graph.input[1:]
    for value in model.graph.input[1:]:
        x = feeds[value.name]
        if isinstance(x, np.ndarray) and (x.dtype in (np.int64, bool) or value.name in ("scales", "roi")):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(kept.pop(value.name), value.name))
        else:
            copy.graph.input.append(value)
    return copy, kept


def _off_the_kinks(model, feeds):
    """The cases are full of ties and whole numbers."""
    rng, fixed = np.random.default_rng(0), ("scales", "roi", "depth")
    names = [name for name, x in feeds.items() if is_real(x) and name not in fixed]
    moved = {
        name: np.asarray(feeds[name] * 0.9 + rng.uniform(0.02, 0.08, feeds[name].shape), feeds[name].dtype)
        for name in names
    }
    return feeds | moved if model.graph.node[0].op_type not in ("Acosh", "OneHot", "Range") else feeds


def gradient_outcomes(model, feeds):
    feeds = _off_the_kinks(model, feeds)
    for name in [name for name, x in feeds.items() if is_real(x)]:
        try:
            assert_gradient(model, feeds, name)
            yield "right", name
        except NoDerivativeError:
            pass
        except gb.UnsupportedError as error:
            yield "refused", error


def batching_outcomes(model, feeds, every_input=False, axis=0):
    rng, session = np.random.default_rng(0), reference(model)
    if not feeds or not all(isinstance(x, np.ndarray) for x in feeds.values()):
        return
    names = [name for index, (name, x) in enumerate(feeds.items()) if index == 0 or (every_input and is_real(x))]
    names = [name for name in names if name not in ("scales", "roi")]
    rows = [
        feeds,
        *(feeds | {n: rng.permutation(feeds[n].ravel()).reshape(feeds[n].shape) for n in names} for _ in "ab"),
    ]
    try:
        results = [session.run(None, row) for row in rows]
    except Exception:
        return
    if all(
        isinstance(y, np.ndarray) and y.shape == z.shape for ys in results for y, z in zip(ys, results[0], strict=True)
    ):
        try:
            _, warned = assert_batches(model, rows, names, axis)
            yield ("looped", warned) if warned else ("right", names)
        except gb.UnsupportedError as error:
            yield "refused", error


def random_cases(op_types, count, seed=0):
    """Calls with random attributes, types and opsets, half of them with symbolic sizes, which onnxruntime runs."""
    rng = np.random.default_rng(seed)
    for op_type in op_types:
        for _ in range(count):
            opset, draw = int(rng.choice([9, 11, 13, 14, 17, 18, 21, 23])), int(rng.integers(10**6))
            try:
                model, feeds = random_model(op_type, opset, draw)
                results = reference(model).run(None, feeds)
                declare_outputs(model, results)
                onnx.checker.check_model(model, full_check=True)
            except Exception:
                continue
            if all(x.size for x in (*feeds.values(), *results)):
                yield f"{op_type} at opset {opset}, seed {draw}", model, feeds


def survey(cases, outcomes):
    """For each operator, what came of it, with a case for each outcome. A case is a name, a model and feeds."""
    found = defaultdict(dict)
    for name, model, feeds in cases:
        op_type = model.graph.node[0].op_type
        try:
            for outcome, detail in outcomes(model, feeds):
                found[op_type].setdefault(outcome, f"{name}: {detail}")
        except Exception as error:
            found[op_type].setdefault("wrong", f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    return found
