"""What quantization asks of operators: where their weights are, and how far their results may range."""

from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, declare, weights_of

declare(Trait.KEEPS_SCALE, "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@weights_of("Conv", "ConvTranspose")
def kernel_weights(call: Call) -> dict[int, int]:
    return {1: 1 if call.schema.name == "ConvTranspose" else 0}
