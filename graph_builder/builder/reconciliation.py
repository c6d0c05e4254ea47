"""Before one model is copied into another, the two must agree on their opsets and on the names of their functions."""

from collections import defaultdict
from itertools import count

from onnx import FunctionProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.emit.opsets.versions import usual_version
from graph_builder.errors import OpsetError
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.graph import Function
from graph_builder.ir.malformed import check_well_formed
from graph_builder.ir.model import FunctionKey, Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.passes.legalization import convert_with_warnings
from graph_builder.schemas import canonical_domain, find_schema
from graph_builder.serde.writer import Writer


def adopt(emitter: Emitter, guest: Model) -> None:
    """Brings the guest to the host's opsets, and gives the host the guest's functions."""
    check_well_formed(guest, unused_too=True)
    if guest.functions:
        checked_inlined_size(guest)  # each call is inferred with its own arguments
    _canonicalize_standard_domain(guest)
    if opset := emitter.opset or max(standard_opset(guest.opsets_of(root)) or 0 for root in guest.roots):
        emitter.import_opset("", opset)
        _convert(guest, opset)
    for domain, version in _other_domains(emitter, guest).items():
        emitter.import_opset(domain, _common_version(emitter.model, guest, domain, version))
    calls: dict[Function | None, list[Node]] = defaultdict(list)
    for node in guest.nodes() if guest.functions else ():
        calls[guest.callee(node)].append(node)
    for function in guest.functions_callees_first():
        _store(emitter, guest, function)
        for node in calls[function]:
            node.op_type = function.name
    guest.functions = {function.key: function for function in guest.functions.values()}


def use_host_versions(emitter: Emitter, function: Function) -> None:
    host = emitter.model.opsets
    function.opsets.update({domain: host[domain] for domain in function.opsets if domain in host})


def _canonicalize_standard_domain(model: Model) -> None:
    for root in model.roots:
        opsets = model.opsets_of(root)
        if "ai.onnx" in opsets:
            opsets.setdefault("", opsets.pop("ai.onnx"))
    for node in model.nodes():
        node.domain = canonical_domain(node.domain)


def _convert(guest: Model, opset: int) -> None:
    if any(standard_opset(guest.opsets_of(root)) not in (None, opset) for root in guest.roots):
        convert_with_warnings(guest, opset)


def _other_domains(emitter: Emitter, guest: Model) -> dict[str, int]:
    """The domains that the guest's nodes are in, with their versions."""
    return {
        node.domain: guest.opsets_of(root).get(node.domain) or usual_version(emitter, node.domain)
        for root in reversed(guest.roots)
        for node in RecursiveGraphIterator(root)
        if node.domain
    }


def _common_version(host: Model, guest: Model, domain: str, theirs: int) -> int:
    """The version of a domain that both models can use.

    Only the standard domain can be converted: in any other, one model's nodes must be valid at the other's version.
    """
    ours = host.opsets.get(domain, theirs)
    obstacle = ours != theirs and _obstacle(guest, domain, theirs, ours)
    if not obstacle:
        return ours
    if not _obstacle(host, domain, ours, theirs):
        return theirs
    raise OpsetError(
        f"the models import {domain} at the versions {ours} and {theirs}, and {obstacle.label} is not known to mean "
        f"the same in both. If it does, set g.opsets[{domain!r}] = {theirs}."
    )


def _obstacle(model: Model, domain: str, version: int, other: int) -> Node | None:
    """A node that may not be valid at the other version of its domain."""

    def holds(node: Node) -> bool:
        old, new = find_schema(domain, node.op_type, version), find_schema(domain, node.op_type, other)
        if old is None or new is None:
            return model.callee(node) is not None
        return new is old or (other > version and not new.deprecated and node.attrs.keys() <= new.attributes.keys())

    return next((node for node in model.nodes() if node.domain == domain and not holds(node)), None)


def _store(emitter: Emitter, guest: Model, function: Function) -> None:
    """Adds a function under the first name that is free, or that an equal function has."""
    use_host_versions(emitter, function)
    own_key: FunctionKey = function.key
    for number in count(2):
        holder = emitter.model.functions.get(function.key)
        is_reserved = function.key != own_key and function.key in guest.functions
        if not is_reserved and (holder is None or _serialized(holder) == _serialized(function)):
            break
        function.name = f"{own_key[1]}_{number}"
    if holder is None:
        emitter.add_function(function)


def _serialized(function: Function) -> bytes:
    return Writer().function(FunctionProto(), function).SerializeToString()
