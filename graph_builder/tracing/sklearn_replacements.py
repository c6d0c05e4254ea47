"""What a trace runs in place of scikit-learn's loop over chunks of rows, which serves only to save memory."""

from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import replaces


@replaces("sklearn.metrics.pairwise:_euclidean_distances_upcast", traced=True)
def squared_distances(X: Any, XX: Any = None, Y: Any = None, YY: Any = None, batch_size: object = None) -> Any:  # noqa: N803
    """Of float32 rows, computed in float64. `XX` and `YY` are their squared norms, as a column and as a row."""
    x, y = X.astype(np.float64), Y.astype(np.float64)
    column = (x * x).sum(1)[:, None] if XX is None else XX
    row = (y * y).sum(1) if YY is None else YY
    return (-2 * (x @ y.T) + column + row).astype(np.float32)
