"""`g.expand` and `--expand`: operators become their bodies, and a `Gradient` node the nodes that compute it."""

from collections.abc import Collection

from graph_builder.emit.expansion import expand_composites, expand_domains
from graph_builder.ir.model import Model
from graph_builder.serde.annotations import TRAINING_DOMAIN, is_gradient


def expand(model: Model, domains: Collection[str]) -> None:
    """With no domains, it expands all. Raises for a node that cannot be, and leaves the model half done."""
    differentiates = (not domains or TRAINING_DOMAIN in domains) and any(map(is_gradient, model.nodes()))
    if differentiates:
        from graph_builder.transforms.autodiff.gradient_op import expand_gradients

        expand_gradients(model)
        expand_composites(model)  # that the gradient has recognized
    expand_domains(model, domains)
    if differentiates and all(node.domain != TRAINING_DOMAIN for node in model.nodes()):
        model.opsets.pop(TRAINING_DOMAIN, None)
