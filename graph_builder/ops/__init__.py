"""The operator registry, and what operator definitions share. The definitions load when it is first queried."""

from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, flops, has, having, operator, operator_of

__all__ = ["Call", "Trait", "flops", "has", "having", "operator", "operator_of"]
