"""Operators' schemas, cached by op and opset: the standard's, onnxruntime's, and those that users define."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from onnx import AttributeProto, TensorProto, defs, helper

from graph_builder.schemas import onnxruntime

ML_DOMAIN = "ai.onnx.ml"
COMPOSITE = "graph_builder"  # the domain of the operators that export writes out; no model imports it
MICROSOFT = onnxruntime.MICROSOFT
ANY_KIND = AttributeProto.UNDEFINED  # the attribute type for users' operators
_ELEM_TYPES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


class Formal(NamedTuple):
    """An input or output of an operator. Those with one `variable` have one type."""

    name: str
    variable: str  # "" if each value may have its own type
    allowed: frozenset[str]
    elem_types: tuple[int, ...]  # the element types of the tensors in `allowed`
    optional: bool
    variadic: bool


class AttributeSpec(NamedTuple):
    kind: int
    required: bool
    default: Any


@dataclass(frozen=True, eq=False)
class Schema:
    """One version of one operator."""

    name: str
    domain: str
    since: int
    deprecated: bool
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: dict[str, AttributeSpec]
    positions: dict[str, int]  # each input's position, by name
    min_inputs: int
    max_inputs: int
    min_outputs: int
    max_outputs: int
    source: defs.OpSchema
    is_standard: bool

    def input(self, index: int) -> Formal:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def default(self, attribute: str) -> Any:
        spec = self.attributes.get(attribute)
        return spec and spec.default

    def __str__(self) -> str:
        inputs = [f"*{f.name}" if f.variadic else f"{f.name}=None" if f.optional else f.name for f in self.inputs]
        attributes = [name if a.required else f"{name}={a.default!r}" for name, a in sorted(self.attributes.items())]
        star = ["*"] if attributes and not any(formal.variadic for formal in self.inputs) else []
        return f"{self.name}({', '.join(inputs + star + attributes)})"


def _formal(parameter: defs.OpSchema.FormalParameter) -> Formal:
    options = defs.OpSchema.FormalParameterOption
    variadic = parameter.option == options.Variadic
    allowed = frozenset(parameter.types)
    return Formal(
        parameter.name,
        "" if variadic and not parameter.is_homogeneous else parameter.type_str,
        allowed,
        tuple(sorted(_ELEM_TYPES[name] for name in allowed if name in _ELEM_TYPES)),
        parameter.option == options.Optional,
        variadic,
    )


def _default(proto: AttributeProto) -> Any:
    def plain(item: Any) -> Any:
        return item.decode() if isinstance(item, bytes) else item

    value = helper.get_attribute_value(proto) if proto.type else None
    return tuple(map(plain, value)) if isinstance(value, list) else plain(value)


def digest(source: defs.OpSchema, deprecated: bool = False, is_standard: bool = False) -> Schema:
    inputs = tuple(map(_formal, source.inputs))
    return Schema(
        source.name,
        source.domain,
        source.since_version,
        deprecated,
        inputs,
        tuple(map(_formal, source.outputs)),
        {
            key: AttributeSpec(int(a.type), a.required, _default(a.default_value))  # type: ignore[call-overload]
            for key, a in source.attributes.items()
        },
        {formal.name: index for index, formal in enumerate(inputs)},
        source.min_input,
        source.max_input,
        source.min_output,
        source.max_output,
        source,
        is_standard,
    )


@cache
def _standard(domain: str, name: str, since: int) -> Schema:
    source = defs.get_schema(name, since, domain)
    return digest(source, source.deprecated, is_standard=True)


@lru_cache(maxsize=1024)
def _of_onnxruntime(domain: str, name: str) -> tuple[Schema, ...]:
    return tuple(digest(*version) for version in onnxruntime.versions(domain, name))


_DEFINED: dict[tuple[str, str], tuple[Schema, ...]] = {}


def define(schema: Schema) -> None:
    """Adds a user's operator. It replaces all but its older versions."""
    key = schema.domain, schema.name
    _DEFINED[key] = (*(older for older in _DEFINED.get(key, ()) if older.since < schema.since), schema)
    for cached in (find_schema, history, operator_names):
        cached.cache_clear()


def is_defined_by_user(domain: str, name: str) -> bool:
    return (domain, name) in _DEFINED


def newest_defined(domain: str) -> int:
    """The version of a domain that has each of the user's operators as it was last defined."""
    return max((versions[-1].since for (of, _), versions in _DEFINED.items() if of == domain), default=1)


def prestandard_schema(name: str) -> Schema | None:
    """onnxruntime's schema for a standard operator that it also uses at opsets from before it was standard."""
    return next(iter(_of_onnxruntime("", name)), None) if defs.has(name) else None


@lru_cache(maxsize=4096)
def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    """The version of an operator that an opset has, if any."""
    domain = canonical_domain(domain)
    if not defs.has(name, domain):
        versions = _DEFINED.get((domain, name)) or _of_onnxruntime(domain, name)
        return next((version for version in reversed(versions) if version.since <= opset), None)
    try:
        return _standard(domain, name, defs.get_schema(name, opset, domain).since_version)
    except defs.SchemaError:
        return None


@lru_cache(maxsize=1024)
def history(domain: str, name: str) -> tuple[Schema, ...]:
    """Every version of an operator, oldest first."""
    versions = []
    schema = find_schema(domain, name, 2**30)
    while schema:
        versions.append(schema)
        schema = find_schema(domain, name, schema.since - 1)
    return tuple(reversed(versions))


@lru_cache(maxsize=16)
def operator_names(domain: str) -> tuple[str, ...]:
    """The operators of a domain. For the standard's domains, onnxruntime's additions are left out."""
    standard = {schema.name for schema in defs.get_all_schemas() if schema.domain == domain}
    return tuple(sorted(standard or {*onnxruntime.names(domain), *(name for of, name in _DEFINED if of == domain)}))


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def newest_opset() -> int:
    return defs.onnx_opset_version()


def ml_opset_for(opset: int) -> int:
    """The newest `ai.onnx.ml` opset that was released with a standard opset, so that the same runtimes load both."""
    return int(max((row[3] for row in helper.VERSION_TABLE if row[2] <= opset), default=1))
