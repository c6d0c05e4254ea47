"""What became of each layer, and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from graph_builder.show.reports import NodeReport, Table, shortened
from graph_builder.show.tables import byte_size
from graph_builder.show.text import counted


@dataclass(frozen=True)
class Row:
    """One layer. `format` is the type of its weight, and `bytes` is 0 for a weight that an earlier row has counted.

    `error` is relative: that of the layer's own result on the feeds, or where those do not tell, that of its weight.
    """

    name: str
    op_type: str
    format: str
    error: float
    bytes: int
    bytes_before: int
    reason: str


@dataclass(repr=False)
class QuantizationReport(NodeReport[Row]):
    """What `g.quantize` did. It iterates over its `rows`, and prints as a table.

    `errors` has the relative error of each float output, on the last four feeds. Without feeds the inputs are made
    up, and `inputs_are_made_up` is true. If the model could not be run, there are no errors, and a note says why.
    """

    rows: list[Row]
    bytes_before: int
    bytes_after: int
    errors: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    inputs_are_made_up: bool = False

    def _parts(self) -> Sequence[str | Table]:
        formats = ", ".join(f"{count:,} in {name}" for name, count in Counter(row.format for row in self).most_common())
        sizes = f"{byte_size(self.bytes_before)} of weights became {byte_size(self.bytes_after)}."
        summary = f"{counted(len(self), 'layer')}{formats and ': '}{formats}. {sizes}"
        if self.errors:
            worst = max(self.errors, key=self.errors.__getitem__)
            others = f", the worst of {len(self.errors)} outputs" * (len(self.errors) > 1)
            inputs = "made-up inputs" if self.inputs_are_made_up else "the feeds"
            summary += (
                f" On {inputs}, the relative error of {worst!r}{others and others + ','} is {self.errors[worst]:.2g}."
            )
        rows = [
            [shortened(row.name), row.op_type, row.format, f"{row.error:.4f}", f"{row.bytes:,}", row.reason]
            for row in self
        ]
        table = Table([["layer", "op type", "format", "error", "bytes", "how"], *rows], words=(0, 1, 2, 5))
        return [*[table] * bool(rows), summary, *self.notes]
