"""A model as an SVG picture. It has a light background of its own, so it reads the same on a light and a dark page."""

import html
import importlib
import importlib.util
import re
from collections.abc import Mapping

from graph_builder.errors import UnsupportedError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.show import text
from graph_builder.show.boxes import views
from graph_builder.show.dot import INK, LINE, PAPER, Drawing

_LONGEST_LINE = 120  # the line limit for a summary


def display(model: Model) -> dict[str, str]:
    """What Jupyter shows: a picture if the `plot` extra is installed, and text in any case."""
    plain = text.displayed(model)
    if not importlib.util.find_spec("pygraphviz"):
        return {"text/plain": plain}
    return {"text/plain": plain, "image/svg+xml": _drawn(model) or _text_as_svg(plain)}


def to_svg(model: Model, shares: Mapping[Node, float] | None = None) -> str:
    """The graph in full if it is small, else with its scopes collapsed, else a summary.

    With `shares`, each box is shaded by the sum of its nodes' shares.
    """
    if not importlib.util.find_spec("pygraphviz"):
        raise UnsupportedError("pictures need the plot extra: pip install pygraphviz. to_text() needs none.")
    return _drawn(model, shares) or _text_as_svg(text.summary(model))


def _drawn(model: Model, shares: Mapping[Node, float] | None = None) -> str | None:
    drawings = (Drawing(model.graph, view, shares) for view in views(model.graph))
    drawing = next(filter(Drawing.is_quick, drawings), None)
    if drawing is None:
        return None
    graph = importlib.import_module("pygraphviz").AGraph(string=drawing.dot())
    svg: str = graph.draw(format="svg", prog="dot").decode()

    def tip(title: re.Match[str]) -> str:
        """Replaces the id that Graphviz puts into each title, which a browser shows as a tooltip."""
        return f"<title>{html.escape(drawing.tips[title[1]])}</title>\n" if title[1] in drawing.tips else ""

    return re.sub(r"<title>(.*)</title>\n|<!--.*-->\n", tip, svg[svg.index("<svg") :])


def _text_as_svg(summary: str) -> str:
    lines = [line[:_LONGEST_LINE] for line in summary.split("\n")]
    width, height = round(7.3 * max(map(len, lines))) + 24, 17 * len(lines) + 20
    rows = "".join(
        f'<text x="12" y="{24 + 17 * row}" xml:space="preserve">{html.escape(line)}</text>\n'
        for row, line in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="monospace" font-size="12" fill="{INK}" style="white-space: pre">\n'
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="{PAPER}" stroke="{LINE}"/>\n'
        f"{rows}</svg>\n"
    )
