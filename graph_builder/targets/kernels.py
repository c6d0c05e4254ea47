"""A runtime's table of kernels, by operator, version, element type and attribute.

The files in `tables/` are generated, so that a model can be exported for a runtime that is not installed.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from graph_builder.schemas import Schema

# The first and last version of the operator, and the allowed types for each type variable.
Kernel: TypeAlias = tuple[int, int, dict[str, list[int]]]
NOT_DEFAULT = "*"  # stands for every value of a refused attribute but its default


@dataclass(frozen=True, eq=False)
class KernelTable:
    ir_version: int  # the highest that the runtime loads
    opsets: Mapping[str, int]  # the highest of each domain
    kernels: Mapping[str, list[Kernel]]  # by "domain:name"
    # By "domain:name", the attributes with which a kernel fails or is wrong. An entry matches a call that has them all.
    refused: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)
    unknown_types: Collection[int] = ()  # a model with a value of one of these does not load
    # By "domain:name", for operators that have grown within one version: the most inputs, and the attributes it lacks.
    signatures: Mapping[str, tuple[int, list[str]]] = field(default_factory=dict)

    def has_kernel(self, schema: Schema, types: Mapping[str, int]) -> bool:
        """Whether there is a kernel for a version of an operator, with these element types for its type variables."""
        kernels, version = self.kernels.get(f"{schema.domain}:{schema.name}", ()), schema.since
        if kernels and version > self.opsets.get(schema.domain, version):
            version = max(last for _, last, _ in kernels)  # a later release is taken to keep its kernels
        return not any(each in self.unknown_types for each in types.values()) and any(
            first <= version <= last and all(each in allowed.get(v, (each,)) for v, each in types.items())
            for first, last, allowed in kernels
        )

    def takes_arguments(self, schema: Schema, inputs: int, attrs: Collection[str]) -> bool:
        most, lacking = self.signatures.get(f"{schema.domain}:{schema.name}", (schema.max_inputs, ()))
        return inputs <= most and not any(name in attrs for name in lacking)

    def refused_attributes(self, schema: Schema, attrs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Those among a call's attributes that the kernel does not take, if there are any."""
        for entry in self.refused.get(f"{schema.domain}:{schema.name}", ()):
            found = {name: attrs.get(name, schema.default(name)) for name in entry if name in schema.attributes}
            if len(found) == len(entry) and all(
                value != schema.default(name) if entry[name] == NOT_DEFAULT else value == entry[name]
                for name, value in found.items()
            ):
                return found
        return None


@cache
def read_table(name: str) -> Any:
    return json.loads((Path(__file__).parent / "tables" / f"{name}.json").read_bytes())


@cache
def load_table(name: str) -> KernelTable:
    return KernelTable(**read_table(name))
