"""Holds `gb.from_torch` against PyTorch's own operator samples, which are its OpInfo table.

    python _unittests/torch_samples.py gather "index_*" --dtype float32,int64 --free

A sample is right if both sessions give torch's dtypes, shapes and values. One that torch cannot run or export is
skipped. The work is done in a child process, since a runtime may crash.
"""

import argparse
import contextlib
import faulthandler
import fnmatch
import io
import logging
import multiprocessing
import random
import warnings
from collections import Counter, defaultdict
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import torch
from like_torch import as_array, cloned
from oracle import sessions
from torch.testing._internal import common_methods_invocations as table
from torch.testing._internal import common_utils
from torch.utils import _pytree

import graph_builder as gb

OPERATORS = {info.full_name: info for info in table.op_db}
FAULTS = ("wrong", "does not run", "converter crashes")
_PATIENCE = 120  # seconds for one sample
_TOLERANCES = {"float64": (1e-6, 1e-7), "float32": (1e-3, 1e-3), "float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}
# Only dtypes and shapes are compared where memory is left uninitialized, or the signs of vectors are open.
_UNDETERMINED = ("*empty*", "*svd", "*eigh", "*_lowrank")
# And where torch is off: its trigamma is finite at negative integers, and two Bessel functions have 7 digits.
_INEXACT = {torch.int8: ["*polygamma"], torch.float64: ["special.bessel_j0", "special.bessel_y1"]}
_OPEN_AT_TIES = ("topk", "kthvalue", "median", "nanmedian", "mode")  # their indices may be those of any equal element
# Resized, their inputs lose a structure that torch relies on and does not check, such as a rank or an order.
_FRAGILE = ("linalg.pinv.singular", "linalg.cholesky_ex", "lu_unpack", "nn.functional.embedding_bag")
_FRAGILE += ("addmv", "nn.functional.pixel_unshuffle")  # given no elements, torch returns its argument's shape
_HALVES = (torch.float16, torch.bfloat16)


class Options(NamedTuple):
    free: bool = False  # every size above 1 is free where torch allows, and other sizes are tried
    opset: int = 23
    direct: bool = False  # `gb.from_torch` gets the module and not its exported program, as it does with `free`
    inplace: bool = False  # the operator's form that writes to its first argument
    out: bool = False  # its form with `out=`
    reference: bool = False  # torch's longer lists, with special values
    most: int | None = None  # so many samples of each operator, drawn with `seed`
    seed: int = 0
    index: int | None = None  # this sample only


class Outcome(NamedTuple):
    name: str
    index: int
    kind: str  # "right", "refused", "skipped", or one of FAULTS
    reason: str = ""


class _VerdictError(Exception):
    """Ends the trial of a sample, with a kind and a reason."""


@contextlib.contextmanager
def _failing_as(kind):
    try:
        yield
    except _VerdictError:
        raise
    except Exception as error:
        raise _VerdictError(kind, f"{type(error).__name__}: {' '.join(str(error).split())}") from error


class Sample(torch.nn.Module):
    """One call, as a module whose inputs are the call's tensors."""

    def __init__(self, info, sample, options):
        super().__init__()
        self.info, self.options = info, options
        self.leaves, self.structure = _pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [index for index, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]

    def inputs(self):
        return tuple(self.leaves[index].detach().resolve_conj().contiguous().clone() for index in self.places)

    def forward(self, *tensors):
        leaves = list(self.leaves)
        for index, tensor in zip(self.places, tensors, strict=True):
            leaves[index] = tensor
        args, kwargs = _pytree.tree_unflatten(leaves, self.structure)
        # The table's wrapper restores the generator after a random operator, which would hide that it draws.
        with patch.object(table, "wrapper_set_seed", lambda function, *args, **kwargs: function(*args, **kwargs)):
            return tuple(leaf for leaf in _pytree.tree_leaves(self._call(*args, **kwargs)) if leaf is not None)

    def _call(self, x, /, *args, **kwargs):
        if self.options.inplace:
            self.info.inplace_variant(x := x.clone(), *args, **kwargs)
            return x
        results = self.info.op(x, *args, **kwargs)
        if self.options.out:
            results = torch.zeros_like(results) if torch.is_tensor(results) else tuple(map(torch.zeros_like, results))
            self.info.op(x, *args, **kwargs, out=results)
        return results

    def expected(self, inputs):
        """torch's results, and how many of them, from the first, have only one right value."""
        state = torch.get_rng_state()
        results = [as_array(_at_least_complex64(each)) for each in self(*cloned(inputs))]
        patterns = (*_UNDETERMINED, *(_INEXACT.get(inputs[0].dtype, ()) if inputs else ()))
        is_open = any(fnmatch.fnmatch(self.info.name, pattern) for pattern in patterns)
        if is_open or not torch.equal(state, torch.get_rng_state()):
            return results, 0
        has_ties = self.info.name in _OPEN_AT_TIES and len(inputs[0].unique()) < inputs[0].numel()
        return results, 1 if has_ties else len(results)

    def without_rounding(self, inputs, results):
        """Some of torch's kernels round each step to float16 or bfloat16. Their results in float32 are right too."""
        precise, _ = self.expected([x.float() if x.dtype in _HALVES else x for x in inputs])
        return [each.astype(result.dtype) for each, result in zip(precise, results, strict=True)]


def _at_least_complex64(x):
    return x.to(torch.complex64) if getattr(x, "dtype", None) == torch.complex32 else x


def _converted(module, inputs, options):
    axes = [{axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size > 1} for x in inputs]
    free = (tuple(axes),) if options.free and inputs else None

    def exported():
        with _failing_as("skipped"):
            return torch.export.export(module, cloned(inputs), dynamic_shapes=free)

    is_direct = options.direct or options.free
    with _failing_as("converter crashes"):
        try:
            source = (module, cloned(inputs)) if is_direct else (exported(),)
            return gb.from_torch(*source, dynamic_shapes=free, opset=options.opset).to_onnx()
        except Exception as error:
            if is_direct:
                exported()
            if isinstance(error, gb.GraphBuilderError):
                raise _VerdictError("refused", " ".join(str(error).rpartition("of your own.")[2].split())) from error
            raise


def _without_bfloat16(model):
    """onnxruntime takes and gives no arrays of bfloat16, so casts stand at the model's boundary."""
    graph, narrow, wide = model.graph, onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == narrow:
            inner, outer = value.name, f"{value.name}_as_float32"
            if value in graph.input:
                graph.node.insert(0, onnx.helper.make_node("Cast", [outer], [inner], to=narrow))
            else:
                graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=wide))
            value.name, value.type.tensor_type.elem_type = outer, wide
    return model


def _widened(array):
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _compare(inputs, found, expected, determined):
    """A result is no more precise than its inputs."""
    loosest = max((_TOLERANCES.get(as_array(x).dtype.name, ()) for x in inputs), default=())
    assert len(found) == len(expected), f"{len(found)} results, and torch has {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        wide = _widened(theirs)
        assert (ours.dtype, ours.shape) == (wide.dtype, wide.shape), (
            f"{ours.dtype}{ours.shape}, not {wide.dtype}{wide.shape}"
        )
        if index < determined and theirs.dtype.name in _TOLERANCES:
            np.testing.assert_allclose(ours, wide, *max(loosest, _TOLERANCES[theirs.dtype.name]), verbose=False)
        elif index < determined:
            np.testing.assert_array_equal(ours, wide, verbose=False)


def _resized(x, shape):
    """Integers are repeated, so that indices stay valid. Floats are moved a little as well, to avoid ties."""
    is_larger = any(new > old for new, old in zip(shape, x.shape, strict=True))
    for axis, size in enumerate(shape):
        x = x.index_select(axis, torch.arange(size) % max(x.shape[axis], 1))
    return x * (1 - torch.rand(shape) / 8).to(x.dtype) if is_larger and x.is_floating_point() else x


def _other_inputs(model, inputs):
    """The inputs with all free sizes larger, with all of them 1, and with the first or the last one 1 or 0."""
    symbols = [[dim.dim_param for dim in value.type.tensor_type.shape.dim] for value in model.graph.input]
    sizes = {
        name: size
        for x, names in zip(inputs, symbols, strict=True)
        for name, size in zip(names, x.shape, strict=False)
        if name
    }
    if not sizes:
        return
    ends = dict.fromkeys([next(iter(sizes)), next(reversed(sizes))])
    changes = [{name: size + 3 for name, size in sizes.items()}, dict.fromkeys(sizes, 1)]
    for change in (*changes, *({name: size} for name in ends for size in (1, 0))):
        shapes = (list(map(change.get, names, x.shape)) for x, names in zip(inputs, symbols, strict=True))
        yield tuple(map(_resized, inputs, shapes))


def _try(module, options, if_it_crashes):
    if_it_crashes("skipped")
    with _failing_as("skipped"):
        inputs = module.inputs()
        expected = module.expected(inputs)
        assert expected[0], "it has no results"
    if_it_crashes("does not run")
    model = _converted(module, inputs, options)
    with _failing_as("does not run"):
        onnx.checker.check_model(model, full_check=True)
        both = sessions(_without_bfloat16(model))

    def hold(inputs, expected, failure):
        if_it_crashes("does not run")
        for session in both:
            with _failing_as(failure):
                arrays = (_widened(as_array(x)) for x in inputs)
                found = session.run(None, dict(zip((value.name for value in model.graph.input), arrays, strict=True)))
            with _failing_as("wrong"):
                try:
                    _compare(inputs, found, *expected)
                except AssertionError:
                    if not any(x.dtype in _HALVES for x in inputs):
                        raise
                    _compare(inputs, found, module.without_rounding(inputs, expected[0]), expected[1])

    hold(inputs, expected, "does not run")
    rejection = None
    for others in _other_inputs(model, inputs) if options.free and module.info.full_name not in _FRAGILE else ():
        if_it_crashes("skipped")
        try:
            with _failing_as("skipped"):
                expected = module.expected(others)
            hold(others, expected, "refused")  # a model may refuse the sizes that it was not exported for
        except _VerdictError as verdict:
            kind, reason = verdict.args
            verdict.args = kind, f"at {[tuple(x.shape) for x in others]}: {reason}"
            if kind == "wrong":
                raise
            rejection = rejection or (verdict if kind == "refused" else None)
    if rejection:
        raise rejection


def samples(name, dtype, options):
    """The chosen samples of an operator, by their index."""
    info = OPERATORS[name]
    if dtype not in info.supported_dtypes("cpu"):
        return {}
    # Most of the time would go into the table's search of the stack for a test, and into seeding other devices.
    with (
        patch.object(common_utils, "extract_test_fn", lambda: None),
        patch.object(torch, "manual_seed", torch.default_generator.manual_seed),
    ):
        listed = list((info.reference_inputs if options.reference else info.sample_inputs)("cpu", dtype))
    chosen = range(len(listed))
    if options.index is not None and listed:
        chosen = [options.index % len(listed)]
    elif options.most is not None:
        chosen = sorted(random.Random(f"{options.seed} {name}").sample(chosen, min(options.most, len(listed))))
    return {index: Sample(info, listed[index], options) for index in chosen}


def _work(names, first_index, dtype, options, pipe):
    """Sends (False, outcome) for what a crash would mean from here on, and (True, outcome) for a finished sample."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    faulthandler.disable()  # torch itself crashes on a sample, and the outcome says so
    torch.set_num_threads(1)
    for name in names:
        for index, module in samples(name, dtype, options).items():
            if name == names[0] and index < first_index:
                continue

            def if_it_crashes(kind, name=name, index=index):
                pipe.send((False, Outcome(name, index, kind, "it crashes or hangs")))

            try:
                with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
                    _try(module, options, if_it_crashes)
                pipe.send((True, Outcome(name, index, "right")))
            except _VerdictError as verdict:
                pipe.send((True, Outcome(name, index, *verdict.args)))


def outcomes(names, dtype=torch.float32, **options):
    """The outcome of each sample of these operators. See `Options`."""
    names, first_index, context = list(names), 0, multiprocessing.get_context("fork")
    while True:
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(names, first_index, dtype, Options(**options), writer))
        child.start()
        writer.close()
        unfinished = None
        try:
            with reader, contextlib.suppress(EOFError):
                while reader.poll(_PATIENCE):
                    is_finished, outcome = reader.recv()
                    unfinished = None if is_finished else outcome
                    if is_finished:
                        yield outcome
            child.join(1)
        finally:
            child.kill()
        if unfinished is None:
            assert child.exitcode == 0, "the samples could not be made"
            return
        yield unfinished
        names, first_index = names[names.index(unfinished.name) :], unfinished.index + 1


def report(found, width=200):
    """A line for each operator and kind of failure, with the first reason, and then the totals."""
    groups = defaultdict(list)
    for outcome in found:
        if outcome.kind not in ("right", "skipped"):
            groups[outcome.kind, outcome.name].append(outcome)
    lines = [
        f"{kind}: {name}, {len(group)} samples {[each.index for each in group[:6]]}: {group[0].reason[:width]}"
        for (kind, name), group in sorted(groups.items())
    ]
    tried, failing = {each.name for each in found if each.kind != "skipped"}, {name for _, name in groups}
    totals = dict(Counter(each.kind for each in found))
    return "\n".join([*lines, f"{len(tried - failing)} of {len(tried)} operators are right. Samples: {totals}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"], help="names or patterns, as in nn.functional.*")
    parser.add_argument("--dtype", default="float32", help="one, or several with commas")
    parser.add_argument("--width", type=int, default=200, help="of the reasons")
    parser.add_argument("--show", action="store_true", help="print each sample and its model, and raise its failure")
    for name, default in Options._field_defaults.items():
        parser.add_argument(
            f"--{name}", default=default, **{"action": "store_true"} if default is False else {"type": int}
        )
    given = vars(parser.parse_args())
    options = {name: given[name] for name in Options._fields}
    names = [name for name in OPERATORS if any(fnmatch.fnmatchcase(name, pattern) for pattern in given["names"])]
    for dtype in (getattr(torch, name) for name in given["dtype"].split(",")):
        print(f"== {dtype}", flush=True)
        if given["show"]:
            for module in (each for name in names for each in samples(name, dtype, Options(**options)).values()):
                print(_pytree.tree_unflatten(module.leaves, module.structure), module.expected(module.inputs())[0])
                print(onnx.printer.to_text(_converted(module, module.inputs(), Options(**options))))
                _try(module, Options(**options), lambda kind: None)
        else:
            print(report(list(outcomes(names, dtype, **options)), given["width"]), flush=True)


if __name__ == "__main__":
    main()
