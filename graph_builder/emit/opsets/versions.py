"""Which version of an operator a call gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.signature import Arguments, fit
from graph_builder.errors import OpsetError, UnknownOperatorError, suggestion, warn
from graph_builder.ir.node import Node
from graph_builder.schemas import (
    COMPOSITE,
    MICROSOFT,
    ML_DOMAIN,
    Schema,
    canonical_domain,
    find_schema,
    history,
    ml_opset_for,
    newest_defined,
    operator_names,
)

DEFAULT_OPSET = 21
FIRST_LOWERED = 13
_LAST_ML_WITH_TREES = 4  # version 5 deprecates the tree ensembles that converters use


def check_operator(domain: str, op_type: str) -> None:
    if canonical_domain(domain) in ("", ML_DOMAIN) and not history(domain, op_type):
        hint = suggestion(op_type, operator_names(canonical_domain(domain)))
        if history("" if domain else ML_DOMAIN, op_type):
            hint = f" It is in {'g.op' if domain else 'g.ml'}."
        raise UnknownOperatorError(f"there is no operator {op_type!r}.{hint}")


def schema_for(emitter: IRBuilder, domain: str, op_type: str, keywords: dict[str, Any]) -> Schema | None:
    """The op's version at the target opset; if the target has none, the first later one. None for a custom op."""
    versions = history(domain, op_type)
    if not versions:
        check_operator(domain, op_type)
        if (hint := suggestion(op_type, operator_names(domain))) or domain == MICROSOFT:
            warn(f"{domain} has no known operator {op_type!r}, so the call is not checked.{hint}")
        return None
    if domain != COMPOSITE and (not emitter.inference.opset(domain) or domain in emitter.open_domains):
        _choose_version(emitter, domain, versions, keywords)
    opset = emitter.inference.opset(domain)
    schema = find_schema(domain, op_type, opset)
    if schema and not schema.deprecated:
        return schema
    later = next((version for version in versions if version.since > opset and not version.deprecated), None)
    if later is None:
        raise OpsetError(f"it is deprecated since opset {versions[-1].since}, and the target is {opset}.")
    return later


def require_operator(emitter: IRBuilder, node: Node) -> None:
    """Checks that the target opset has the operator of a node given as a proto, which is not lowered.

    It also imports the node's domain.
    """
    schema = None if emitter.model.callee(node) else schema_for(emitter, node.domain, node.op_type, node.attrs)
    if schema is not None and schema.since > emitter.inference.opset(node.domain):
        raise OpsetError(f"{node.label} in its subgraph needs opset {schema.since}.")
    if canonical_domain(node.domain) and node.domain not in emitter.inference.opsets:
        emitter.import_opset(node.domain, emitter.model.opsets.get(node.domain, 1))


def usual_version(emitter: IRBuilder, domain: str) -> int:
    """The version of a domain that is imported when the user names none."""
    if domain == ML_DOMAIN:
        return min(ml_opset_for(emitter.opset or DEFAULT_OPSET), _LAST_ML_WITH_TREES)
    return newest_defined(domain) if canonical_domain(domain) else emitter.opset or DEFAULT_OPSET


def _choose_version(emitter: IRBuilder, domain: str, versions: Sequence[Schema], keywords: dict[str, Any]) -> None:
    given = {name for name, value in keywords.items() if value is not None}
    needed = next((v.since for v in versions if given <= {*v.attributes, *v.positions}), versions[0].since)
    current = emitter.model.opsets.get(domain)
    version = max(needed, current or usual_version(emitter, domain))
    for node in emitter.model.nodes() if current and version > current else ():
        if node.domain == domain and any(v.deprecated and v.since <= version for v in history(domain, node.op_type)):
            raise OpsetError(f"it needs version {version} of {domain}, which no longer has {node.op_type}.")
    if domain and current is None:
        emitter.open_domains.add(domain)
    emitter.import_opset(domain, version)


def version_taking(
    versions: Sequence[Schema], opset: int, operands: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Schema, Arguments] | None:
    """The first version that accepts all these arguments, starting from the one in `opset`."""
    first = max((version.since for version in versions if version.since <= opset), default=0)
    for version in versions:
        if version.since >= first and not version.deprecated:
            arguments = fit(version, operands, keywords)
            if not arguments.newer:
                return version, arguments
    return None
