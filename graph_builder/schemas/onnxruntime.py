"""The signatures of onnxruntime's own operators, from the table that `.ci/generate_schemas.py` writes."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"
DOMAINS = ("", MICROSOFT, "com.microsoft.nchwc")


@cache
def _table() -> dict[str, list[dict[str, Any]]]:
    table: dict[str, list[dict[str, Any]]] = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return table


def names(domain: str) -> list[str]:
    prefix = f"{domain}:"
    return [key.removeprefix(prefix) for key in _table() if key.startswith(prefix)] if domain in DOMAINS else []


def versions(domain: str, name: str) -> Iterator[tuple[OpSchema, bool]]:
    """Each version of an operator, oldest first, and whether it is deprecated."""
    for row in _table().get(f"{domain}:{name}", ()) if domain in DOMAINS else ():
        schema = OpSchema(
            name,
            domain,
            row["since"],
            inputs=[_formal(*each) for each in row["inputs"]],
            outputs=[_formal(*each) for each in row["outputs"]],
            type_constraints=[(key, list(filter(_is_known, allowed)), "") for key, allowed in row["types"].items()],
            attributes=[_attribute(key, *spec) for key, spec in row["attributes"].items()],
        )
        yield schema, row["deprecated"]


def _is_known(signature: str) -> bool:
    """The installed onnx may be older than the table."""
    return signature.rstrip(")").rpartition("(")[2].upper() in TensorProto.DataType.keys()  # noqa: SIM118


def _formal(name: str, variable: str, option: str, is_homogeneous: bool) -> OpSchema.FormalParameter:
    kind = getattr(OpSchema.FormalParameterOption, option)
    return OpSchema.FormalParameter(name, variable, "", param_option=kind, is_homogeneous=is_homogeneous)


def _attribute(name: str, kind: str, required: bool, default: object) -> OpSchema.Attribute:
    if default is None:
        return OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), "", required=required)
    return OpSchema.Attribute(name, helper.make_attribute(name, default), "")
