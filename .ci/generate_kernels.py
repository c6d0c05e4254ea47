"""Writes the table of onnxruntime's CPU kernels and limits, for which it installs each release and asks it.

With --check, it asks the installed release alone, and fails if that part of the table is out of date.
"""

import json
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema, get_all_opkernel_def

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "graph_builder" / "targets" / "tables" / "onnxruntime.json"
CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items() if code}
VERSION = ""

# The versions of the operator that a kernel serves, under `VERSION`, and the types of each variable that it constrains.
Kernel: TypeAlias = dict[str, frozenset[int]]
Kernels: TypeAlias = dict[str, list[Kernel]]
Limits: TypeAlias = dict[str, Any]
Signatures: TypeAlias = dict[str, tuple[int, set[str]]]  # the most inputs, and the names of the attributes


def loads(ir_version: int = 8, domain: str = "", opset: int = 13, elem_type: int = TensorProto.FLOAT) -> bool:
    """Whether the imported onnxruntime loads a model that returns its input."""
    value = helper.make_tensor_value_info("x", elem_type, [2])
    opsets = [helper.make_opsetid(*each) for each in ({"": 13} | {domain: opset}).items()]
    graph = helper.make_graph([], "g", [value], [value])
    return opens(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version))


def has_packed_weights(bits: int) -> bool:
    text = f"""<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
        g (float[1, 32] x, uint8[1, 1, {4 * bits}] w, float[1] s) => (float[1, 1] y)
        {{ y = com.microsoft.MatMulNBits <K = 32, N = 1, bits = {bits}, block_size = 32> (x, w, s) }}"""
    return opens(onnx.parser.parse_model(text))


def has_inverse_real_dft() -> bool:
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 3, 2] x) => (float[1, ?, 1] y) { y = DFT <inverse = 1, onesided = 1> (x) }"""
    return opens(onnx.parser.parse_model(text))


def opens(model: onnx.ModelProto) -> bool:
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:  # its exceptions have no common base
        return False
    return True


def measured_limits() -> Limits:
    onnxruntime.set_default_logger_severity(4)
    domains = ("", "ai.onnx.ml", "com.microsoft")
    refused = {
        ":DFT": [] if has_inverse_real_dft() else [{"inverse": 1, "onesided": 1}],
        "com.microsoft:MatMulNBits": [{"bits": bits} for bits in (2, 4, 8) if not has_packed_weights(bits)],
    }
    return {
        "ir_version": max(each for each in range(8, 30) if loads(ir_version=each)),
        "opsets": {name: max(each for each in range(1, 40) if loads(domain=name, opset=each)) for name in domains},
        "unknown_types": sorted(code for code in CODES.values() if not loads(elem_type=code)),
        "refused": {name: entries for name, entries in refused.items() if entries},
    }


def registered_kernels() -> Kernels:
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].add(schema.since_version)
    kernels: Kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain.endswith(("nchwc", "nhwc")):
            first, last = kernel.version_range
            last = first if last == 2**31 - 1 else last  # an open-ended kernel serves its first version alone
            served = {first} | {each for each in versions[kernel.domain, kernel.op_name] if first < each <= last}
            types = {
                variable: frozenset(CODES[name] for name in names if name in CODES)
                for variable, names in kernel.type_constraints.items()
            }
            if kernel.op_name in ("GRU", "LSTM"):  # they are registered for float64, and raise when they get it
                types["T"] -= {TensorProto.DOUBLE}
            kernels[f"{kernel.domain}:{kernel.op_name}"] += [{VERSION: frozenset([each]), **types} for each in served]
    return dict(kernels)


def contrib_signatures() -> Signatures:
    schemas = (each for each in get_all_operator_schema() if each.domain == "com.microsoft")
    return {f"{each.domain}:{each.name}": (each.max_input, set(each.attributes)) for each in schemas}


def narrower(own: Signatures, newest: Signatures, names: Iterable[str]) -> dict[str, tuple[int, list[str]]]:
    """For the operators that have grown since, the most inputs and the attributes that are lacking."""
    found = {name: (own[name][0], sorted(newest[name][1] - own[name][1])) for name in names if name in own}
    return {name: (most, lacking) for name, (most, lacking) in found.items() if lacking or most < newest[name][0]}


def common(ours: list[Kernel], theirs: list[Kernel]) -> list[Kernel]:
    """The kernels for the calls that both lists have one for."""
    found = []
    for a in ours:
        for b in theirs:
            shared = {key: a[key] & b[key] for key in a.keys() & b.keys()}
            if all(each or not a[key] or not b[key] for key, each in shared.items()):  # a sequence's has no types
                found.append(a | b | shared)
    return found


def rows(kernels: list[Kernel]) -> list[str]:
    """As few kernels as serve the same calls, as JSON: the first version, the last, and the types."""
    for key in sorted({key for kernel in kernels for key in kernel}, reverse=True):
        if key != VERSION:
            kernels = merged(kernels, key)
    found: list[list[Any]] = []
    for version in sorted({each for kernel in kernels for each in kernel[VERSION]}):
        previous = max((last for _, last, _ in found), default=0)
        for kernel in kernels:
            if version in kernel[VERSION]:
                types = {key: sorted(each) for key, each in sorted(kernel.items()) if key != VERSION}
                if extended := next((row for row in found if row[1:] == [previous, types]), None):
                    extended[1] = version
                else:
                    found.append([version, version, types])
    return sorted(json.dumps(row, separators=(",", ":"))[1:-1] for row in found)


def merged(kernels: list[Kernel], key: str) -> list[Kernel]:
    """Those that differ in one type variable alone become one."""
    groups: dict[object, Kernel] = {}
    for kernel in kernels:
        group = groups.setdefault(frozenset((k, v if k != key else None) for k, v in kernel.items()), dict(kernel))
        if key in kernel:
            group[key] |= kernel[key]
    return list(groups.values())


def described(release: int) -> tuple[Limits, Kernels, Signatures]:
    sys.path.insert(0, str(ROOT / "_unittests"))
    from installed_runtimes import environment

    env = environment(f"onnxruntime-1.{release}")
    answer = subprocess.run([sys.executable, __file__, "--describe"], env=env, stdout=subprocess.PIPE, check=True)
    limits, kernels, signatures = pickle.loads(answer.stdout)
    return limits, kernels, signatures


def table() -> str:
    from graph_builder.targets.onnxruntime import RELEASES

    limits: list[str] = []
    spans: dict[str, list[list[Any]]] = defaultdict(list)
    newest_signatures: Signatures = {}
    lasting: Kernels | None = None  # what this release and all later ones have
    for release in reversed(RELEASES):
        own_limits, own, signatures = described(release)
        newest_signatures = newest_signatures or signatures
        lasting = own if lasting is None else {name: common(own[name], lasting.get(name, [])) for name in own}
        if grown := narrower(signatures, newest_signatures, sorted(name for name in lasting if lasting[name])):
            own_limits["signatures"] = grown
        limits.insert(0, f'"{release}": {json.dumps(own_limits)}')
        for name, kernels in lasting.items():
            for row in rows(kernels):
                if span := next((each for each in spans[name] if each[::2] == [release + 1, row]), None):
                    span[0] = release
                else:
                    spans[name].append([release, release, row])
    lines = [
        f'"{name}": [{",".join(f"[{oldest},{newest},{row}]" for oldest, newest, row in sorted(spans[name]))}]'
        for name in sorted(spans)
    ]
    return '{"limits": {\n' + ",\n".join(limits) + '\n}, "kernels": {\n' + ",\n".join(lines) + "\n}}\n"


def is_fresh() -> bool:
    stored, release = json.loads(TABLE.read_text()), int(onnxruntime.__version__.split(".")[1])
    listed = {
        (name, json.dumps(row, separators=(",", ":"))[1:-1])
        for name, spans in stored["kernels"].items()
        for oldest, newest, *row in spans
        if oldest <= release <= newest
    }
    registered = {(name, row) for name, kernels in registered_kernels().items() for row in rows(kernels)}
    return listed == registered and stored["limits"].get(str(release)) == measured_limits()


if __name__ == "__main__":
    if "--describe" in sys.argv:
        sys.stdout.buffer.write(pickle.dumps((measured_limits(), registered_kernels(), contrib_signatures())))
    elif "--check" not in sys.argv:
        TABLE.write_text(table())
    elif not is_fresh():
        sys.exit(f"{TABLE.name} is out of date. Run `make generated`.")
