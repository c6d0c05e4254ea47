"""What `help()` shows of an operator, from `onnx.defs`."""

import inspect
from functools import lru_cache
from inspect import Parameter
from itertools import pairwise

from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.schemas import history


@lru_cache(maxsize=512)
def signature(domain: str, op_type: str) -> inspect.Signature:
    """An operator's Python signature: the newest version's inputs, then the attributes of every supported version."""
    versions = history(domain, op_type)
    newest, parameters, optional = versions[-1], [], False
    for formal in newest.inputs:
        optional |= formal.optional or any(formal.name in version.attributes for version in versions)
        kind = Parameter.VAR_POSITIONAL if formal.variadic else Parameter.POSITIONAL_OR_KEYWORD
        default = None if optional and not formal.variadic else Parameter.empty
        parameters.append(Parameter(formal.name, kind, default=default))
    spellings = [old for old, new in pairwise(versions) if domain or new.since > FIRST_LOWERED] + [newest]
    attributes = {name: spec for version in spellings for name, spec in version.attributes.items()}
    defaults = {name: Parameter.empty if spec.required else spec.default for name, spec in sorted(attributes.items())}
    for name, usual in (defaults | {"outputs": None, "name": ""}).items():
        if name not in newest.positions:
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=usual))
    return inspect.Signature(parameters)


@lru_cache(maxsize=512)
def documentation(domain: str, op_type: str) -> str:
    versions = history(domain, op_type)
    source = versions[-1].source
    sections = {
        "Inputs": [(formal.name, formal.description) for formal in source.inputs],
        "Attributes": [(name, attribute.description) for name, attribute in sorted(source.attributes.items())],
        "Outputs": [(formal.name, formal.description) for formal in source.outputs],
    }
    parts = [inspect.cleandoc(source.doc or "")]
    for title, entries in sections.items():
        lines = [f"    {name}: {' '.join(description.split())}" for name, description in entries]
        parts += ["\n".join([f"{title}:", *lines])] if lines else []
    parts.append(f"Versions: {', '.join(str(version.since) for version in versions)}. This describes the last.")
    return "\n\n".join(filter(None, parts))
