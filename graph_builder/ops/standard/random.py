"""Random number generators, and Dropout."""

from graph_builder.dims import same
from graph_builder.errors import OpsetError
from graph_builder.ir.node import Node
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import filled, is_needed, known
from graph_builder.ops.registry import (
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    changed_at,
    declare,
    gradient_of,
    has,
    infers,
)
from graph_builder.ops.tensor_ops import full, only_where, sum_to
from graph_builder.ops.trait_rules import all_axes, first_axis, on_first_input
from graph_builder.ops.transform_calls import Backward, Batch, Gradients

declare(Trait.RANDOM, "Bernoulli", "Dropout", "Multinomial")
declare(Trait.RANDOM, "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
declare(Trait.KEEPS_ROUNDING | Trait.OPTIONAL_OUTPUTS, "Dropout")


@infers("Dropout")
def dropout(call: Call) -> list[Fact]:
    call.check_scalar("ratio")
    call.check_scalar("training_mode")
    return call.results(call.shape())


@changed_at(10, "Dropout")
@changed_at(12, "Dropout")
def dropout_at_inference(call: Call) -> Results:
    """The mask became boolean at opset 10, and all true at 12. Before, it was left open, and onnxruntime gives 0."""
    op, x, ratio = call.op, call.input(), known(call, "ratio")
    if call.operand("training_mode") and ratio != [0] and known(call, "training_mode") != [False]:
        raise OpsetError("training mode needs opset 12.")
    if is_needed(call, 1):
        return [x, filled(op.Shape(x), call.schema.since >= 12, call.elem_types[1])]
    if call.schema.since >= 12:
        call.attrs = {"ratio": ratio[0]} if ratio else {}
    call.inputs, call.count = [x.value], 1
    return None


@infers("Multinomial")
def multinomial(call: Call) -> Fact:
    return call.result([call.ranked(0, 2)[0], call.attr("sample_size")], elem_type=call.attr("dtype"))


declare(Trait.ZERO_GRADIENT, "Bernoulli", "RandomNormalLike", "RandomUniformLike")
batching_of("Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike")(on_first_input)
batch_axes_of("Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike")(all_axes)
batch_axes_of("Multinomial")(first_axis(0))


def draws(node: Node) -> bool:
    """Whether a node may draw random numbers. Dropout does so only in training."""
    if node.op_type != "Dropout":
        return has(node, Trait.RANDOM)
    training = node.inputs[2] if len(node.inputs) > 2 else None
    return training is not None and not same(training.content, (False,))


@gradient_of("Dropout")
def dropout_gradient(call: Backward, dy: Operand, *mask: Operand) -> Gradients:
    training = call.optional("training_mode")
    if training is None or same(training.value.content, (False,)):
        return [dy, None]
    ratio = (call.optional("ratio") or call.op.literal(0.5)).cast(dy.elem_type)
    scaled = only_where(call.ask_for(1), dy) / (1 - ratio)
    for_ratio = sum_to(only_where(training, dy * call.output() / (1 - ratio)), ratio.shape) if call.wants(1) else None
    return [call.op.Where(training, scaled, dy), for_ratio]


@batching_of("RandomNormal", "RandomUniform")
def numbers_for_each_row(call: Batch) -> Results:
    attrs = {name: value for name, value in call.attrs.items() if name != "shape"}
    like = full(call.op, (call.size, *call.output_shape()), 0, call.elem_types[0])
    return call.op.one(f"{call.schema.name}Like", like, **attrs)
