"""The operator registry, and what operator definitions share. A definition loads when it is first asked for."""

from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, flops, has, having, operator, operator_of

__all__ = ["Call", "Trait", "flops", "has", "having", "operator", "operator_of"]
