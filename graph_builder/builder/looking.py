"""Running and drawing a builder's model. The layers that do it are imported on first use."""

from collections.abc import Mapping
from typing import Any

from graph_builder.builder.editing import listed, values_of
from graph_builder.builder.views import Views
from graph_builder.ir.model import Model

_MOST_TYPED = 20_000  # nodes; a picture of more is not worth waiting for inference


def run(views: Views, feeds: Mapping[Any, Any] | None, fetch: Any) -> dict[str, Any]:
    """The arrays, under the names by which they were asked for."""
    from graph_builder.run.fetching import fetch_values

    model = views.current(typed=True)
    asked = list(model.graph.outputs) if fetch is None else listed(fetch)
    arrays = fetch_values(model, {} if feeds is None else feeds, values_of(views.emitter, asked))
    return {each if isinstance(each, str) else each.name: array for each, array in zip(asked, arrays, strict=True)}


def to_text(views: Views) -> str:
    from graph_builder.show import text

    return text.to_text(views.current(typed=True))


def headline(model: Model) -> str:
    from graph_builder.show import text

    return text.headline(model)


def to_svg(views: Views) -> str:
    from graph_builder.show import picture

    return picture.to_svg(_drawn(views))


def display(views: Views) -> dict[str, str]:
    from graph_builder.show import picture

    return picture.display(_drawn(views))


def _drawn(views: Views) -> Model:
    return views.current(typed=len(views.nodes) < _MOST_TYPED)
