"""Running and drawing a builder's model. The layers that do it are imported on first use."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from graph_builder.builder.surgery import listed, values_of
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.model import Model
from graph_builder.passes.legalization import chosen_target, legalized

_MOST_TYPED = 20_000  # in nodes; larger graphs are drawn without waiting for inference


def run(emitter: Emitter, feeds: Mapping[Any, Any] | None, fetch: Any, target: str | None) -> dict[str, Any]:
    """The arrays, under the names by which they were asked for."""
    from graph_builder.run.fetch import Export, fetch_values

    model = emitter.model
    asked = list(model.graph.outputs) if fetch is None else listed(fetch)
    chosen = chosen_target(model, target)
    export = Export(chosen, partial(legalized, target=chosen)) if chosen else None
    arrays = fetch_values(model, {} if feeds is None else feeds, values_of(emitter, asked), export)
    return {each if isinstance(each, str) else each.name: array for each, array in zip(asked, arrays, strict=True)}


def to_text(model: Model) -> str:
    from graph_builder.show import text

    return text.to_text(model)


def headline(model: Model) -> str:
    from graph_builder.show import text

    return text.headline(model)


def to_svg(emitter: Emitter) -> str:
    from graph_builder.show import picture

    return picture.to_svg(_drawn(emitter))


def display(emitter: Emitter) -> dict[str, str]:
    from graph_builder.show import picture

    return picture.display(_drawn(emitter))


def _drawn(emitter: Emitter) -> Model:
    if len(emitter.model.graph) < _MOST_TYPED:
        emitter.refresh()
    return emitter.model
