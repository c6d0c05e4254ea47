"""Ops on strings."""

from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import Results, batch_axes_of, batching_of, infers
from graph_builder.ops.trait_rules import all_but_last_axis, on_broadcast_inputs, on_first_input
from graph_builder.ops.transform_calls import Batch

choices("case_change_action", "NONE LOWER UPPER", "StringNormalizer")


@infers("StringConcat")
def string_concat(call: Call) -> Fact:
    return call.result(broadcast_shapes(*call.shapes()))


@infers("StringSplit")
def string_split(call: Call) -> list[Fact]:
    return call.results([*call.shape(), None], call.shape())


@infers("RegexFullMatch")
def one_answer_for_each(call: Call) -> Fact:
    return call.result(call.shape())


batching_of("RegexFullMatch")(on_first_input)
batching_of("StringConcat")(on_broadcast_inputs)
batch_axes_of("TfIdfVectorizer")(all_but_last_axis)


@batching_of("TfIdfVectorizer")
def one_document_for_each_row(call: Batch) -> Results:
    return on_first_input(call) if len(call.shape()) == 1 else None
