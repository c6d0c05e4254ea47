"""Writes the table of a target that does not list its kernels, from one-node models that are compared by value.

    python .ci/probe_kernels.py openvino

It prints the calls that fail although the table allows them. Those are the workarounds' job.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import pickle
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from probes import OLDEST_OPSET, Probe, allowed_types, merged, seeds

from graph_builder.ops import Trait
from graph_builder.ops.registry import operator_of
from graph_builder.run.worker import open_session
from graph_builder.schemas import Schema, history
from graph_builder.targets import find_target
from graph_builder.targets.kernels import NOT_DEFAULT
from graph_builder.targets.target import Session
from graph_builder.types import NUMPY_TYPES, Array

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "graph_builder" / "targets" / "tables"
FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
SWEPT_TYPES = sorted({*NUMPY_TYPES, *FLOATS, TensorProto.STRING} - {TensorProto.COMPLEX64, TensorProto.COMPLEX128})
TOLERANCES: dict[int, float] = {TensorProto.FLOAT16: 1e-2, TensorProto.BFLOAT16: 5e-2}
PATIENCE = 10  # seconds for one model
# The attributes that count or measure, and so do not choose between kernels.
QUANTITIES = ("axis", "heads", "size", "num_", "_height", "_width", "seed", "group", "_index", "_dim")

Results: TypeAlias = list[Array] | str  # or the text of an error
Attributes: TypeAlias = dict[str, int | str]


class Isolated:
    """A runtime in a child process, which is started again after a crash or a hang."""

    def __init__(self, open_model: Callable[[bytes], Session]) -> None:
        self._open = open_model
        self._child: tuple[Any, Connection] | None = None

    def run(self, model: onnx.ModelProto, feeds: dict[str, Array]) -> Results:
        if self._child is None:
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        process, pipe = self._child
        try:
            pipe.send((model.SerializeToString(), feeds))
            if pipe.poll(PATIENCE):
                results: Results = pipe.recv()
                return results
        except (EOFError, OSError, pickle.UnpicklingError):
            pass
        process.kill()
        self._child = None
        return "it crashed or hung"

    def _serve(self, pipe: Connection) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        while True:
            model, feeds = pipe.recv()
            try:
                pipe.send([np.asarray(each) for each in self._open(model).run(None, feeds)])
            except Exception as error:
                pipe.send(" ".join(str(error).split())[-160:])


class Prober:
    def __init__(self, open_model: Callable[[bytes], Session]) -> None:
        self.target = Isolated(open_model)
        self._runtime = Isolated(lambda model: open_session(onnxruntime, model, {"intra_op_num_threads": 1}, False))
        self._reference = Isolated(lambda model: ReferenceEvaluator(onnx.load_from_string(model)))  # type: ignore[arg-type,return-value]
        self.count = 0

    def failure(self, *probes: Probe) -> str | None:
        """What is wrong with the target's results: "" if nothing is, and None if no oracle runs any of the probes.

        They run in one model, since loading takes most of the time.
        """
        oracle = [(probe, self._expected(replace(probe, is_free=False))) for probe in probes]
        known = [(probe, results) for probe, results in oracle if not isinstance(results, str)]
        if not known:
            return None
        self.count += len(known)
        found = self.target.run(*merged([probe for probe, _ in known]))
        if isinstance(found, str):
            return found
        expected = [(probe, array) for probe, results in known for array in results]
        if len(found) != len(expected):
            return f"{len(found)} results"
        return next(filter(None, (_difference(x, *each) for x, each in zip(found, expected, strict=True))), "")

    def _expected(self, probe: Probe) -> Results:
        """onnxruntime's results, in float32 if it lacks the kernel. The reference evaluator is wrong at times."""
        results = self._runtime.run(probe.model(), probe.feeds())
        floats: dict[str, int] = {
            variable: TensorProto.FLOAT for variable, each in probe.types().items() if each in FLOATS[1:]
        }
        if isinstance(results, str) and floats and not operator_of(probe.schema).traits & Trait.CASTS:
            plain = probe.retyped(floats)
            results = self._runtime.run(plain.model(), plain.feeds())
        return self._reference.run(probe.model(), probe.feeds()) if isinstance(results, str) else results


def _difference(found: Array, probe: Probe, expected: Array) -> str:
    tolerance = max(TOLERANCES.get(each, 1e-3) for each in (0, *probe.types().values()))
    by_value = not operator_of(probe.schema).traits & Trait.RANDOM or probe.schema.name == "Dropout"
    if found.shape != expected.shape:
        return f"shape {found.shape}, not {expected.shape}"
    is_exact = expected.dtype.kind in "iubOU"
    if is_exact and found.dtype != expected.dtype and not (found.dtype.kind in "OU" and expected.dtype.kind in "OU"):
        return f"{found.dtype}, not {expected.dtype}"
    if not by_value or (is_exact and np.array_equal(found, expected)):
        return ""
    if not is_exact and np.allclose(found.astype(float), expected.astype(float), tolerance, tolerance, True):
        return ""
    return f"{found.ravel()[:6]}, not {expected.ravel()[:6]}"


class OperatorSurvey:
    """The kernels of one operator, and the attributes that they refuse."""

    def __init__(self, prober: Prober, calls: list[Probe], newest: int) -> None:
        self.prober, self.calls = prober, calls
        self.kernels: list[tuple[int, int, dict[str, list[int]]]] = []
        self.refused: list[Attributes] = []
        self.unexplained: list[str] = []
        self._right: set[str] = set()  # the calls, by name, that are right in the newest version that has a kernel
        domain, name = calls[0].schema.domain, calls[0].schema.name
        last = newest
        for schema in reversed(history(domain, name)):
            is_loadable = schema.since <= last and (domain or last >= OLDEST_OPSET) and not schema.deprecated
            if is_loadable and (working := self._working_calls(schema)):
                self.kernels.insert(0, (schema.since, last, self._types(schema, working)))
            last = min(last, schema.since - 1)

    def _working_calls(self, schema: Schema) -> list[Probe]:
        """Every call is tried, on fixed and free sizes, until a version works. Older ones get a few of its calls."""
        calls = [each for call in self.calls if (each := call.at_version(schema))]
        if self._right:
            calls = [call for call in calls if call.name in self._right]
            by_types = {tuple(call.types().values()): call for call in calls}
            calls = _spread(calls, 6)
            calls += [call for call in by_types.values() if all(call.types() != each.types() for each in calls)]
            are_right = self.prober.failure(*calls) == ""
            verdicts = [(call, "" if are_right else self.prober.failure(call)) for call in calls]
        else:
            verdicts = [(call, self._failure_on_any_sizes(call)) for call in calls]
        right = [call for call, failure in verdicts if failure == ""]
        wrong = [(call, failure) for call, failure in verdicts if failure and _has_common_types(call)]
        if right and not self._right:
            self.refused += _refused_attributes([call for call, _ in wrong], right)
        wrong = [(call, failure) for call, failure in wrong if not any(_has(call, each) for each in self.refused)]
        if len(wrong) > len(right):
            return []
        self.unexplained += [f"{schema.name}-{schema.since}, {call.name}: {failure}" for call, failure in wrong]
        self._right = self._right or {call.name for call in right}
        return right

    def _failure_on_any_sizes(self, call: Probe) -> str | None:
        failure = self.prober.failure(call)
        if failure == "" and (failure := self.prober.failure(replace(call, is_free=True))):
            self.unexplained.append(f"{call.schema.name}-{call.schema.since}, {call.name}, on free sizes: {failure}")
            return ""
        return failure

    def _types(self, schema: Schema, working: list[Probe]) -> dict[str, list[int]]:
        """For each type variable, the types with which the working calls stay right."""
        types: dict[str, set[int]] = {}
        for call in working:
            for variable, each in call.types().items():
                types.setdefault(variable, set()).update({each} - set(SWEPT_TYPES))
        for variable, found in types.items():
            calls = [call for call in working if variable in call.types()]
            plain = _spread(calls, 1 if self.kernels else 3)
            swept = set(allowed_types(schema)[variable]).intersection(SWEPT_TYPES)
            probes = {to: [probe for call in plain for probe in _retyped(call, variable, to)] for to in swept}
            # What the next version has, this one is likely to have too, and one model can confirm it all.
            likely = swept.intersection(self.kernels[0][2].get(variable, ()) if self.kernels else ())
            if self.prober.failure(*(probe for to in likely for probe in probes[to])) == "":
                found |= likely
            for to in swept - found:
                failure = self.prober.failure(*probes[to])
                if failure == "" or (failure is None and any(call.types()[variable] == to for call in calls)):
                    found.add(to)
        return {variable: sorted(found) for variable, found in sorted(types.items())}


def _retyped(call: Probe, variable: str, to: int) -> Iterator[Probe]:
    """A call's floats change their type together, since kernels seldom mix them."""
    types, allowed, traits = call.types(), allowed_types(call.schema), operator_of(call.schema).traits
    changed = {variable: to}
    if to in FLOATS and types[variable] in FLOATS and not traits & Trait.CASTS:
        changed = {other: to for other, each in types.items() if each == types[variable] and to in allowed[other]}
    probe = call if types[variable] == to and not traits & Trait.CASTS else call.retyped(changed)
    yield probe
    is_narrow = to in (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
    if (
        is_narrow
        and traits & (Trait.UNARY | Trait.BROADCASTS)
        and call.schema.name not in ("Pow", "BitShift", "Cast", "CastLike")
    ):
        yield probe.with_full_range()


def _spread(calls: list[Probe], most: int) -> list[Probe]:
    """A few of the calls, evenly spaced among those of common types and with data."""
    calls = [call for call in calls if _has_common_types(call)] or calls
    calls = [call for call in calls if all(x is None or x.size for x in call.inputs)] or calls
    calls = sorted(calls, key=lambda call: -min(60, sum(x.size for x in call.inputs if x is not None)))
    return calls[:: max(1, len(calls) // most)][:most]


def _has_common_types(call: Probe) -> bool:
    common = (TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
    quantizes = operator_of(call.schema).traits & (Trait.QUANTIZES | Trait.DEQUANTIZES)
    return set(call.types().values()) <= {*common, *((TensorProto.INT8, TensorProto.UINT8) if quantizes else ())}


def _choices(call: Probe) -> list[tuple[str, int | str]]:
    """What a table's entry could say of a call's attributes, the most specific first."""
    schema = call.schema
    values = {name: call.attrs.get(name, schema.default(name)) for name in sorted(schema.attributes)}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    names = [name for name in values if len(name) > 1 and not any(word in name for word in QUANTITIES)]
    optional = [name for name in values if not schema.attributes[name].required and name not in ("axis", "axes")]
    return [(name, values[name]) for name in names if isinstance(values[name], (int, str))] + [
        (name, NOT_DEFAULT) for name in optional if values[name] != schema.default(name)
    ]


def _has(call: Probe, attributes: Attributes) -> bool:
    return attributes.items() <= set(_choices(call))


def _refused_attributes(wrong: list[Probe], right: list[Probe]) -> list[Attributes]:
    """A greedy cover of the wrong calls by single attributes, then by pairs, that no right call has."""
    refused: list[Attributes] = []
    for count in (1, 2):
        candidates = [dict(each) for call in wrong for each in itertools.combinations(_choices(call), count)]
        candidates = [each for each in candidates if not any(_has(call, each) for call in right)]
        while candidates:
            best = max(candidates, key=lambda each: sum(_has(call, each) for call in wrong))
            if not any(_has(call, best) for call in wrong):
                break
            refused.append(best)
            wrong = [call for call in wrong if not _has(call, best)]
    return refused


def _highest(prober: Prober, header: str, versions: Sequence[int]) -> int:
    """The highest of these versions at which a small model runs."""
    for version in reversed(versions):
        model = onnx.parser.parse_model(header % version + " probe (float[2] x) => (float[2] y) { y = Neg(x) }")
        if not isinstance(results := prober.target.run(model, {"x": np.ones(2, np.float32)}), str):
            return version
    raise SystemExit(f"The target runs no model: {results}")


def probed_table(open_model: Callable[[bytes], Session], only: Sequence[str] = ()) -> dict[str, Any]:
    """The table of a runtime that `open_model` loads models into. `only` names operators."""
    prober, calls = Prober(open_model), dict[str, list[Probe]]()
    newest = find_target("onnxruntime")  # our oracle
    ir_version = _highest(prober, '<ir_version: %d, opset_import: ["": 13]>', range(7, newest.ir_version + 1))
    opset = _highest(prober, '<ir_version: 7, opset_import: ["": %d]>', range(13, newest.opsets[""] + 1))
    opsets = newest.opsets | {"": opset}
    for call in seeds():
        if call.schema.domain in opsets and (not only or call.schema.name in only):
            calls.setdefault(f"{call.schema.domain}:{call.schema.name}", []).append(call)
    surveys = {}
    for name in sorted(calls):
        surveys[name] = survey = OperatorSurvey(prober, calls[name], opsets[name.split(":")[0]])
        for line in survey.unexplained if survey.kernels else [f"{name}: no kernel"]:
            print(line, flush=True)
    print(f"{prober.count} models were run.")

    kernels = {name: survey.kernels for name, survey in surveys.items()}
    refused = {name: survey.refused if survey.kernels else [] for name, survey in surveys.items()}
    return {"ir_version": ir_version, "opsets": opsets, "kernels": kernels, "refused": refused}


def table_text(table: dict[str, Any]) -> str:
    """JSON, with a line for each operator."""

    def section(rows: dict[str, Any]) -> str:
        lines = [f'"{name}": {json.dumps(row, separators=(",", ":"))}' for name, row in sorted(rows.items()) if row]
        return "{\n" + ",\n".join(lines) + "\n}"

    unknown = sorted({*SWEPT_TYPES} - {*table["kernels"][":Identity"][-1][2]["V"]})
    limits = json.dumps({"ir_version": table["ir_version"], "opsets": table["opsets"], "unknown_types": unknown})
    return f'{limits[:-1]}, "kernels": {section(table["kernels"])}, "refused": {section(table["refused"])}}}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("operators", nargs="*", help="probe only these, and keep the other rows")
    arguments = parser.parse_args()
    open_model = find_target(arguments.target).open
    if open_model is None:
        parser.error(f"{arguments.target} lists its own kernels: run `make generated`.")
    installed = runpy.run_path(str(ROOT / "_unittests" / "installed_runtimes.py"))["environment"](arguments.target)
    os.environ.update(installed)
    sys.path[:0] = filter(None, installed.get("PYTHONPATH", "").split(os.pathsep))
    with np.errstate(all="ignore"):
        table = probed_table(open_model, arguments.operators)
    path = TABLES / f"{arguments.target}.json"
    if arguments.operators:
        table |= {part: json.loads(path.read_bytes())[part] | table[part] for part in ("kernels", "refused")}
    path.write_text(table_text(table))


if __name__ == "__main__":
    main()
