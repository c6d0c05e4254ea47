"""What each operator means. A family's module fills the registry when that is first asked, and the engines ask it."""

from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, flops, has, having, operator, operator_of

__all__ = ["Call", "Trait", "flops", "has", "having", "operator", "operator_of"]
