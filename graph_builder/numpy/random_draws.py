"""Standard variates, from which the other distributions are computed. Each run and each call draws anew."""

import zlib

import numpy as np

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.numpy.common.static_types import op, xp


def uniform_like(x: Var) -> Var:
    """onnxruntime seeds a node by its place in its own graph, so nodes of two subgraphs may draw the same numbers.

    Those change with each session. A second draw, with a seed of its own, makes them independent.
    """
    seed = zlib.crc32(emitter_of(x).fresh_name("draw").encode()) % 2**24
    total = op.RandomUniformLike(x) + op.RandomUniformLike(x, seed=float(seed))
    return total - op.Floor(total)


def normal_like(x: Var) -> Var:
    """By the method of Box and Muller."""
    radius = xp.sqrt(-2 * xp.log(1 - uniform_like(x)))
    return radius * xp.cos(2 * np.pi * uniform_like(x))
