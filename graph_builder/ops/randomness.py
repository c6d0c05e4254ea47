"""Ops that may give other results on each run."""

from graph_builder.errors import OpsetError
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import filled, is_needed, known
from graph_builder.ops.registry import Results, Trait, changed_at, declare, infers

declare(Trait.RANDOM, "Bernoulli", "Dropout", "Multinomial")
declare(Trait.RANDOM, "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
declare(Trait.KEEPS_DIGITS | Trait.OPTIONAL_OUTPUTS, "Dropout")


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
