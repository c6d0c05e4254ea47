"""`Value`: an edge of the graph."""

from __future__ import annotations

from collections.abc import Collection, Container
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx import ValueInfoProto

from graph_builder.errors import DTypeError, GraphError
from graph_builder.tensors import Tensor
from graph_builder.types import Shape, TensorType, Type, type_from_proto

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph
    from graph_builder.ir.node import Node

INPUT = 1
INITIALIZER = 2
OMITTED = 4  # an optional output that is not requested
PINNED = 8  # named by an annotation or by training info, so it keeps its name and is not a constant
GENERATED = 16  # its name was generated, and is changed if a user claims it
LOADED = 32  # came from a proto, so it is exported with the value_info that it had, or none

Use: TypeAlias = "tuple[Node, int]"
_FEW_USES = 4


class Value:
    """A graph input, an initializer, or a node's output.

    `producer` is the node that computes it, if any. `uses` holds a `(node, input index)` for each read, also those
    in subgraphs. `tensor` is an initializer's data.

    >>> Value("x", TensorType("float32", ("batch", 4)))
    Value('x', float32[batch, 4])
    """

    __slots__ = (
        "_name",
        "_tensor",
        "_type",
        "_use_index",
        "_uses",
        "content",
        "declared",
        "flags",
        "output_count",
        "owner",
        "producer",
        "stated",
    )

    def __init__(self, name: str = "", type: Type | None = None, tensor: Tensor | None = None) -> None:
        self._name = name
        self._type = type or (tensor.type if tensor else None)
        self._tensor = tensor
        self.producer: Node | None = None
        # Most values have one use, and hold its node and index. Containers for it would be a third of the objects that
        # the garbage collector walks. Otherwise the index is -1, and the uses are a tuple, or a dict if they are many.
        self._uses: Any = ()
        self._use_index = -1
        self.content: tuple[Any, ...] | None = None  # the elements of a small tensor, as far as inference knows them
        self.declared: ValueInfoProto | None = None  # what a file or a user declared; never changed in place
        self.stated: Type | None = None  # a user's type annotation, for what inference cannot know
        self.flags = 0
        self.owner: Graph | None = None  # the graph whose inputs, outputs or initializers hold it
        self.output_count = 0  # how often it occurs among the graph's outputs

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if not isinstance(name, str):
            raise GraphError(f"a name is a string, not {name!r:.80}.")
        graph = self.graph
        if graph is None:
            self._name = name
        elif name != self._name:
            graph.rename_value(self, name)
        self.flags &= ~(OMITTED | GENERATED)

    @property
    def type(self) -> Type | None:
        """Setting it declares an input's type. For a computed value, it states what inference cannot know."""
        return self._type

    @type.setter
    def type(self, type_: Type | None) -> None:
        if not (type_ is None or isinstance(type_, Type)):
            raise DTypeError(f"a value's type is a TensorType or another of the IR's types, not {type_!r:.80}.")
        self._type, self.stated = type_, type_ if self.producer else None
        if self.declared is not None:
            self.declare(type_)
        if self.graph is not None:
            self.graph.touch()

    @property
    def tensor(self) -> Tensor | None:
        """An initializer's data. It may be set to an array."""
        return self._tensor

    @tensor.setter
    def tensor(self, data: Any) -> None:
        self._tensor = data if data is None or isinstance(data, Tensor) else Tensor(data)
        if self.flags & INITIALIZER and self.graph is not None:
            if self._tensor and not self.flags & INPUT:  # an input's type constrains the feeds, not just the default
                self._type = self._tensor.type
            self.content = None
            self.graph.touch()

    @property
    def declared_type(self) -> Type | None:
        """What a file or a user declared, with each named size as a symbol. `type` is what inference found."""
        return None if self.declared is None else type_from_proto(self.declared.type)

    def set_inferred(self, type_: Type | None) -> None:
        """Sets `type` as inference does, without declaring or annotating it, and without counting as an edit."""
        self._type = type_

    def declare(self, type_: Type | None) -> None:
        """Declares another type, and keeps the doc string and the metadata."""
        info = ValueInfoProto()
        if self.declared is not None:
            info.CopyFrom(self.declared)
        denotation = info.type.denotation
        info.ClearField("type")
        if type_ is not None:
            info.type.CopyFrom(type_.proto)
            if denotation:
                info.type.denotation = denotation
        self.declared = info
        root = self.graph
        while root is not None:
            root.loaded_length, root = -1, root.outer

    @property
    def uses(self) -> Collection[Use]:
        return self._uses if self._use_index < 0 else ((self._uses, self._use_index),)

    @property
    def graph(self) -> Graph | None:
        """The graph that owns the value, or None once it is removed."""
        producer = self.producer
        return self.owner if producer is None or producer.graph is None else producer.graph

    @property
    def elem_type(self) -> int:
        """ONNX's code for a tensor's element type, or 0 if it is not known."""
        return self._type.elem_type if isinstance(self._type, TensorType) else 0

    @property
    def shape(self) -> Shape | None:
        return self._type.shape if isinstance(self._type, TensorType) else None

    def is_graph_input(self) -> bool:
        return bool(self.flags & INPUT)

    def is_graph_output(self) -> bool:
        return self.output_count > 0

    def is_initializer(self) -> bool:
        return bool(self.flags & INITIALIZER)

    def is_defined(self) -> bool:
        return bool(self.flags & (INPUT | INITIALIZER)) or (
            self.producer is not None and self.producer.graph is not None
        )

    def is_public(self) -> bool:
        """Whether it is a graph output or pinned, so that something other than nodes refers to it by name."""
        return self.output_count > 0 or bool(self.flags & PINNED)

    def is_needed(self) -> bool:
        return bool(self._uses) or self.output_count > 0 or bool(self.flags & PINNED)

    def add_use(self, use: Use) -> None:
        uses = self._uses if self._use_index < 0 else ((self._uses, self._use_index),)
        if type(uses) is dict:
            uses[use] = None
        elif not uses:
            self._uses, self._use_index = use
        elif use not in uses:
            self._uses = (*uses, use) if len(uses) < _FEW_USES else dict.fromkeys((*uses, use))
            self._use_index = -1

    def drop_use(self, use: Use) -> None:
        uses = self._uses
        if self._use_index >= 0:
            if use == (uses, self._use_index):
                self._uses, self._use_index = (), -1
        elif type(uses) is dict:
            uses.pop(use, None)
        elif use in uses:
            place = uses.index(use)
            self._uses = uses[:place] + uses[place + 1 :]

    def can_take_name_in(self, graph: Graph | None) -> bool:
        """Whether this value could become an output of `graph` under another name."""
        return self.graph is graph and not self.is_public() and not self.flags & INPUT

    def replace_all_uses_with(self, other: Value) -> None:
        """Makes every reader of this value read `other`, in subgraphs too. The node that computes `other` is spared.

        If this value is a graph output, the output keeps its name: `other` takes it, or an `Identity` of `other` does.
        """
        if not isinstance(other, Value):
            raise GraphError(f"{self.name!r} can be replaced by a Value, not by {other!r}.")
        if other is self:
            return
        self.move_uses(other, (other.producer,))
        if self.is_public() and self.graph is not None:
            self.graph.transfer_name(self, other)

    def move_uses(self, other: Value, spared: Container[Node | None]) -> None:
        """Makes each reader read `other`, unless it is spared."""
        for use in tuple(self.uses):
            node, index = use
            if node not in spared:
                self.drop_use(use)
                other.add_use(use)
                node.inputs = (*node.inputs[:index], other, *node.inputs[index + 1 :])
                node._touch()

    def __repr__(self) -> str:
        return f"Value({self._name!r}, {self.type or '?'})"
