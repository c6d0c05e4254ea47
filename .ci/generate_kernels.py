"""Writes the table of onnxruntime's CPU kernels. With --check, it fails if that file is out of date."""

import json
from pathlib import Path

from freshness import write_or_check
from onnx import TensorProto
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

TARGET = Path(__file__).parents[1] / "graph_builder" / "targets" / "tables" / "onnxruntime.json"
CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


def table() -> str:
    kernels: dict[str, set[str]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain.endswith(("nchwc", "nhwc")):
            types = {
                variable: sorted(CODES[name] for name in names if name in CODES)
                for variable, names in kernel.type_constraints.items()
            }
            row = json.dumps([*kernel.version_range, types], sort_keys=True, separators=(",", ":"))
            kernels.setdefault(f"{kernel.domain}:{kernel.op_name}", set()).add(row)
    lines = [f'"{name}": [{",".join(sorted(rows))}]' for name, rows in sorted(kernels.items())]
    newest = max(json.loads(row)[0] for name, rows in kernels.items() if name.startswith(":") for row in rows)
    limits = f'"ir_version": 13, "opsets": {json.dumps({"": newest, "ai.onnx.ml": 5, "com.microsoft": 1})}'
    return "{" + limits + ', "kernels": {\n' + ",\n".join(lines) + "\n}}\n"


if __name__ == "__main__":
    write_or_check(TARGET, table())
