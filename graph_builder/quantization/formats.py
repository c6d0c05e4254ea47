"""The formats that a layer can be quantized to."""

from enum import Enum


class Format(Enum):
    """Each format has the dtype of its weights, and its description in the report."""

    FLOAT = "", "kept for the tolerance"
    HALF = "float16", "computed in float16"
    HALF_STORED = "float16", "computed in float32, since float16 may not do for it"
    ROWS = "int8", "activations scaled by row at run time"
    STATIC = "int8", "activations calibrated on the feeds"
    STORED = "int8", "weights only"
    STORED4 = "int4", "weights only"
    BLOCKS8 = "int8", "weights and activations in blocks"
    BLOCKS4 = "int4", "weights in blocks, activations in 8 bits"

    def __init__(self, dtype: str, description: str) -> None:
        self.dtype, self.description = dtype, description
