"""Ops on strings."""

from collections.abc import Iterator

from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import Lane, Results, batching_of, infers, lanes_of
from graph_builder.ops.trait_rules import lanes_at, on_broadcast_inputs, on_first_input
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


@lanes_of("TfIdfVectorizer")
def documents(call: Call) -> Iterator[Lane]:
    return lanes_at(call, range(len(call.shape()) - 1))


@batching_of("TfIdfVectorizer")
def one_document_for_each_row(call: Batch) -> Results:
    return on_first_input(call) if len(call.shape()) == 1 else None
