"""What quantization asks of operators: where their weights are, and how far their results may range."""

from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, declare, weights_of
from graph_builder.schemas import MICROSOFT

declare(Trait.BOUNDED, *"Sigmoid HardSigmoid Tanh Erf Softsign Sign Sin Cos Atan Asinh Log".split())
declare(Trait.GROWS, "Exp", "Sinh", "Cosh", "Pow")
declare(Trait.KEEPS_SCALE, "Add", "Relu", "LeakyRelu", "Identity")
declare(Trait.BOUNDED, "Softmax", "Hardmax")
declare(Trait.BOUNDED | Trait.GROWS, "LpNormalization")
declare(Trait.BOUNDED, "LayerNormalization", "RMSNormalization", "BatchNormalization", "GroupNormalization")
declare(Trait.BOUNDED | Trait.GROWS, "InstanceNormalization", "MeanVarianceNormalization")
declare(Trait.BOUNDED, "Attention")
declare(Trait.GROWS, "ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2", "CumSum")
declare(Trait.GROWS, "Det")
declare(Trait.GROWS, "DFT", "STFT")
declare(Trait.KEEPS_SCALE, "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@weights_of("MatMul")
def matmul_weights(call: Call) -> dict[int, int]:
    return {1: -1, 0: -2}


@weights_of("Gemm")
@weights_of("FusedGemm", domain=MICROSOFT)
def gemm_weights(call: Call) -> dict[int, int]:
    return {1: 0 if call.attr("transB") else 1, 0: 1 if call.attr("transA") else 0}


@weights_of("FusedMatMul", domain=MICROSOFT)
def fused_matmul_weights(call: Call) -> dict[int, int]:
    return {1: -2 if call.attr("transB") else -1}


@weights_of("Conv", "ConvTranspose")
@weights_of("FusedConv", domain=MICROSOFT)
def kernel_weights(call: Call) -> dict[int, int]:
    return {1: 1 if call.schema.name == "ConvTranspose" else 0}


@weights_of("Gather")
def table_weights(call: Call) -> dict[int, int]:
    return {0: call.attr("axis")}


@weights_of("LSTM", "GRU", "RNN")
def gate_weights(call: Call) -> dict[int, int]:
    return {1: 1, 2: 1}


@weights_of("Attention", domain=MICROSOFT)
def projection_weights(call: Call) -> dict[int, int]:
    return {1: 1}


@weights_of("EmbedLayerNormalization", domain=MICROSOFT)
def embedding_weights(call: Call) -> dict[int, int]:
    return {2: 0, 3: 0, 4: 0}
