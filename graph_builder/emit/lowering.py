"""Which version of an operator a call gets. What the target opset lacks is written with what it has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graph_builder.emit.draft import Draft
from graph_builder.emit.equivalents import LOWERINGS
from graph_builder.emit.expansion import expand
from graph_builder.emit.signature import Arguments, check_choices, check_complete, fit
from graph_builder.errors import OpsetError, UnknownOperatorError, suggestion
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.schemas import ML_DOMAIN, Schema, canonical_domain, history, ml_opset_for, operator_names

DEFAULT_OPSET = 21
FIRST_LOWERED = 13
_LAST_ML_WITH_TREES = 4  # version 5 deprecates the tree ensembles that converters use


def check_operator(domain: str, op_type: str) -> None:
    if canonical_domain(domain) in ("", ML_DOMAIN) and not history(domain, op_type):
        hint = suggestion(op_type, operator_names(canonical_domain(domain)))
        if history("" if domain else ML_DOMAIN, op_type):
            hint = f" It is in {'g.op' if domain else 'g.ml'}."
        raise UnknownOperatorError(f"there is no operator {op_type!r}.{hint}")


def schema_for(emitter: Draft, domain: str, op_type: str, keywords: dict[str, Any]) -> Schema | None:
    """The op's version at the target opset; if the target has none, the first later one. None for a custom op."""
    versions = history(domain, op_type)
    if not versions:
        check_operator(domain, op_type)
        return None
    if not emitter.inference.opset(domain) or domain in emitter.open_domains:
        _choose_version(emitter, domain, versions, keywords)
    schema = emitter.inference.schema(domain, op_type)
    if schema and not schema.deprecated:
        return schema
    opset = emitter.inference.opset(domain)
    later = next((version for version in versions if version.since > opset and not version.deprecated), None)
    if later is None:
        raise OpsetError(f"it is deprecated since opset {versions[-1].since}, and the target is {opset}.")
    return later


def require_operator(emitter: Draft, node: Node) -> None:
    """For a node that came as a proto, and so is not lowered: its op must be in the target, and its domain imported."""
    schema = None if emitter.model.callee(node) else schema_for(emitter, node.domain, node.op_type, node.attrs)
    if schema is not None and schema.since > emitter.inference.opset(node.domain):
        raise OpsetError(f"{node.label} in its subgraph needs opset {schema.since}.")
    if canonical_domain(node.domain) and node.domain not in emitter.inference.opsets:
        emitter.import_opset(node.domain, emitter.model.opsets.get(node.domain, 1))


def usual_version(emitter: Draft, domain: str) -> int:
    """The version of a domain that is imported when the user names none."""
    if domain == ML_DOMAIN:
        return min(ml_opset_for(emitter.opset or DEFAULT_OPSET), _LAST_ML_WITH_TREES)
    return 1 if canonical_domain(domain) else emitter.opset or DEFAULT_OPSET


def _choose_version(emitter: Draft, domain: str, versions: Sequence[Schema], keywords: dict[str, Any]) -> None:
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


def lower(emitter: Draft, schema: Schema, call: Arguments, count: int, lowest: int) -> Sequence[Value] | None:
    """Writes a call that one node of the target opset cannot express. Returns None if one can.

    Below the opset `lowest`, such a call is refused.
    """
    opset = emitter.inference.opset(schema.domain)
    may_lower = not schema.domain and opset >= lowest
    if may_lower and schema.name in LOWERINGS and (results := LOWERINGS[schema.name](emitter, schema, call, count)):
        return results
    check_choices(schema, call, opset)
    if schema.since <= opset and not call.newer:
        return None
    for version in history(schema.domain, schema.name):
        if version.since <= opset or version.deprecated:
            continue
        whole = fit(version, call.operands, call.attrs | call.newer)
        if whole.newer:
            continue
        check_complete(version, whole)
        check_choices(version, whole, opset)
        results = expand(emitter, version, whole, count) if may_lower else None
        if results is not None:
            return results
        what = f"{', '.join(map(repr, call.newer))}, as given," if schema.since <= opset else "it"
        raise OpsetError(f"{what} needs opset {version.since}, and the target is {opset}.")
    raise OpsetError(f"no opset has all of {', '.join(map(repr, call.attrs | call.newer))}.")
