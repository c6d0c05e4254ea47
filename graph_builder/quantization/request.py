"""The validated arguments of one call of `quantize`."""

from collections.abc import Collection
from dataclasses import dataclass, field

from graph_builder.analysis.differences import checked_tolerance
from graph_builder.analysis.sample_inputs import Feeds
from graph_builder.errors import SignatureError, suggestion
from graph_builder.targets import find_target
from graph_builder.targets.target import Target

FORMATS = ("int8", "int4", "float16")
_OTHER_SPELLINGS = {"fp16": "float16", "half": "float16", "f16": "float16"}


@dataclass
class Request:
    to: str
    feeds: Feeds = None
    tolerance: float | None = None
    skip: Collection[str] = ()
    target: Target = field(default_factory=lambda: find_target(None))

    def __post_init__(self) -> None:
        if not isinstance(self.to, str) or self.to not in FORMATS:
            hint = suggestion(_OTHER_SPELLINGS.get(str(self.to), str(self.to)), FORMATS)
            raise SignatureError(f"there is no format {self.to!r:.60}: choose 'int8', 'int4' or 'float16'.{hint}")
        self.tolerance = checked_tolerance(self.tolerance)
        if self.tolerance is not None and self.feeds is None:
            raise SignatureError("a tolerance is measured on sample inputs, so it needs feeds=.")
        if isinstance(self.skip, str):
            self.skip = [self.skip]
        if not isinstance(self.skip, Collection) or not all(isinstance(name, str) for name in self.skip):
            raise SignatureError(f"skip= takes a list of names of nodes, scopes or op types, not {self.skip!r:.60}.")
