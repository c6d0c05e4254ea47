"""The former home of `Baseline`."""

from graph_builder.analysis.trials import Feeds
from graph_builder.analysis.verifying import Baseline

__all__ = ["Baseline", "Feeds"]
