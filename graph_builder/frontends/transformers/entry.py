"""`gb.from_transformers`."""

from typing import Any

from graph_builder.builder.facade import GraphBuilder
from graph_builder.emit.opsets.conversion import check_opset
from graph_builder.errors import at_users_line
from graph_builder.frontends.packages import require


@at_users_line
def from_transformers(name_or_model: Any, *, task: str | None = None, opset: int = 23) -> GraphBuilder:
    """Converts a model of the transformers library: an object, a name on the Hugging Face Hub, or a folder.

    It serves text encoders with their heads, image models, and decoders, which get their cache as inputs and outputs:
    `past_key_values.0.key` and `present.0.key`. `task` chooses the head, as "text-classification" does. By default it
    is the one that the model was saved with. A name or a folder is loaded in float32, and its code is never run.

    >>> from_transformers("distilbert/distilbert-base-uncased").var("logits").shape  # doctest: +SKIP
    (batch, sequence, 30522)
    """
    check_opset(opset)
    require("torch", "transformers")
    from graph_builder.frontends.transformers.checkpoints import prepared
    from graph_builder.frontends.transformers.interfaces import interface_of

    return interface_of(prepared(name_or_model, task)).convert(opset)
