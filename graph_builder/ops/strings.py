"""Ops on strings."""

from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import infers
from graph_builder.ops.spelling import choices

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
