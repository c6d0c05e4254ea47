"""Embeddings, and bags of them."""

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.registry import aten, converts


@converts(aten.embedding)
def embedding(weight: Var, indices: Var, _padding_index: int, _scales_gradient: bool, _sparse: bool) -> Var:
    return op.Gather(weight, indices)
