"""Writes the table of onnxruntime's own operators. With --check, it fails if that file is out of date."""

import json
from pathlib import Path
from typing import Any

from freshness import write_or_check
from onnx import AttributeProto, defs, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

TARGET = Path(__file__).parents[1] / "graph_builder" / "schemas" / "onnxruntime.json"
DOMAINS = ("", "com.microsoft", "com.microsoft.nchwc")  # the others never reach a file


def default_of(attribute: Any) -> object:
    proto = AttributeProto.FromString(attribute._default_value)
    value = helper.get_attribute_value(proto) if proto.type else None
    return value.decode() if isinstance(value, bytes) else value


def row(schema: Any) -> dict[str, object]:
    def formals(parameters: list[Any]) -> list[tuple[str, str, str, bool]]:
        return [(each.name, each.typeStr, each.option.name, each.isHomogeneous) for each in parameters]

    return {
        "since": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": formals(schema.inputs),
        "outputs": formals(schema.outputs),
        "types": {each.type_param_str: sorted(each.allowed_type_strs) for each in schema.type_constraints},
        "attributes": {
            name: (each.type.name, each.required, default_of(each)) for name, each in schema.attributes.items()
        },
    }


def table() -> str:
    standard = {(each.domain, each.name, each.since_version) for each in defs.get_all_schemas_with_history()}
    versions: dict[str, list[dict[str, object]]] = {}
    for schema in sorted(get_all_operator_schema(), key=lambda each: (each.domain, each.name, each.since_version)):
        if schema.domain in DOMAINS and (schema.domain, schema.name, schema.since_version) not in standard:
            versions.setdefault(f"{schema.domain}:{schema.name}", []).append(row(schema))
    lines = [f'"{name}":{json.dumps(rows, sort_keys=True, separators=(",", ":"))}' for name, rows in versions.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    write_or_check(TARGET, table())
