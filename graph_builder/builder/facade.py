"""`GraphBuilder`. Its methods delegate, and no algorithm lives here."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import AbstractContextManager
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, overload

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graph_builder.builder import assumptions, batch_axis, by_var, export, fields, run_and_draw, surgery
from graph_builder.builder.compat import by_name, node_patterns
from graph_builder.builder.compat.constants_dict import ConstantsDict
from graph_builder.builder.compat.handles import DictHandle, ListHandle
from graph_builder.builder.compat.local_functions import LocalFunctions
from graph_builder.builder.compat.node_patterns import NodePattern
from graph_builder.builder.embed import embed
from graph_builder.builder.fields import ProtoField
from graph_builder.builder.reserved_names import Names
from graph_builder.builder.sources import Builder, copy_of, own_model, starting_model
from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.builder.value_queries import ValueQueries
from graph_builder.dims import Size, Truth
from graph_builder.dims.dim_in_context import compared_by_name
from graph_builder.dsl import declare
from graph_builder.dsl.namespaces import Operators
from graph_builder.dsl.var import Var
from graph_builder.emit.expansion import without_composites
from graph_builder.errors import GraphBuilderError, drop_our_frames, methods_at_users_line
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.passes import cleanup
from graph_builder.passes.legalization import chosen_target
from graph_builder.passes.options import OptimizationOptions, as_options
from graph_builder.schemas import ML_DOMAIN
from graph_builder.serde import in_memory
from graph_builder.serde.annotations import names_read_by
from graph_builder.targets import find_target
from graph_builder.types import Array

if TYPE_CHECKING:
    from graph_builder.dsl.operators import MlOperators, StandardOperators
    from graph_builder.passes.report import Report
    from graph_builder.quantization.report import QuantizationReport
    from graph_builder.rewrite.rule import Rule

Name = str | Var | Array  # to a type checker, NumPy's functions turn a Var into an array


@methods_at_users_line("make_node", "make_initializer")
class GraphBuilder(Builder):
    """Builds, edits, optimizes and exports an ONNX model.

    It starts from an opset (21 by default), a dict of opsets by domain, a `ModelProto` or a `FunctionProto`, and
    never changes the proto. `input_names` gives the public names of the inputs that `make_tensor_input` declares.

    >>> import numpy as np
    >>> g = GraphBuilder(18)
    >>> x = g.input("x", np.float32, ("batch", 4))
    >>> g.output(np.tanh(x @ np.ones((4, 2), np.float32)), "y")
    y: float32[batch, 2]
    >>> [node.op_type for node in g.to_onnx().graph.node]
    ['MatMul', 'Tanh']
    """

    DELETE = node_patterns.DELETE
    """As an attribute's value in `update_attribute` and `update_node`, it removes the attribute."""
    doc_string = ProtoField("")
    producer_name = ProtoField("")
    producer_version = ProtoField("")
    model_version = ProtoField(0)

    def __init__(
        self,
        target_opset_or_existing_proto: int | dict[str, int] | ModelProto | FunctionProto | None = None,
        input_names: Sequence[str] | None = None,
        as_function: bool = False,
        optimization_options: OptimizationOptions | None = None,
        args: list[Any] | None = None,
        verbose: int = 0,
        ir_version: int | None = None,
    ) -> None:
        model = starting_model(target_opset_or_existing_proto, input_names)
        super().__init__(model)
        emitter = self._emitter
        self._queries = ValueQueries(emitter)
        self._names = Names(emitter, input_names or ())
        self._vars = by_var.Vars(emitter)
        self._functions: LocalFunctions[GraphBuilder] = LocalFunctions(emitter, GraphBuilder)
        self._nodes: ListHandle[NodeProto] = ListHandle(self._views.nodes)
        self._inputs: ListHandle[ValueInfoProto] = ListHandle(self._views.inputs)
        self._outputs: ListHandle[ValueInfoProto] = ListHandle(self._views.outputs)
        self._initializers: DictHandle[Any] = DictHandle(self._views.initializers)
        self.ir_version = ir_version or model.ir_version
        self.optimization_options = optimization_options or OptimizationOptions()
        self.as_function = as_function or isinstance(model.graph, Function)
        self.input_args, self.verbose = args, verbose
        self.op: StandardOperators = Operators(emitter, builder=self)  # type: ignore[assignment]
        self.ml: MlOperators = Operators(emitter, ML_DOMAIN, builder=self)  # type: ignore[assignment]

    def __deepcopy__(self, memo: dict[int, object]) -> GraphBuilder:
        model: Any = copy_of(self)
        options = copy(self.optimization_options)
        other = GraphBuilder(model, self._names.for_inputs, self.as_function, options, self.input_args, self.verbose)
        memo[id(self._emitter)] = other._emitter  # for the Vars that are copied with it
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = None, self.as_function, self.optimization_options, self.input_args, self.verbose
        return GraphBuilder, (self.to_onnx(optimize=False), *arguments)

    def _current(self, typed: bool = True) -> Model:
        """The model, after reading back the user's changes to live protos."""
        return self._views.current(typed)

    def _synced(self, typed: bool = True) -> BuilderEmitter:
        self._current(typed)
        return self._emitter

    def _options(self) -> OptimizationOptions:
        return as_options(self.optimization_options)

    def _log(self, message: str) -> None:
        if self.verbose:
            print(f"[GraphBuilder] {message}")

    # What the model holds

    @property
    def graph(self) -> Graph:
        """The main graph, in the IR."""
        self._emitter.ensure_types()
        return self._emitter.model.graph

    @property
    def name(self) -> str:
        """The main graph's name."""
        return self._emitter.model.graph.name

    @name.setter
    def name(self, name: str) -> None:
        self._emitter.model.graph.name = fields.checked("name", name, like="doc_string")

    @property
    def metadata(self) -> dict[str, str]:
        return self._emitter.model.metadata

    @metadata.setter
    def metadata(self, metadata: Mapping[str, str]) -> None:
        self._emitter.model.metadata = dict(metadata)

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each imported domain. Changing one converts nothing; `optimize(opset=)` does."""
        return fields.mutable_opsets(self._emitter)

    @opsets.setter
    def opsets(self, opsets: Mapping[str, int]) -> None:
        fields.set_opsets(self._emitter, opsets)

    @property
    def ir_version(self) -> int | None:
        """None asks for the lowest version that fits."""
        return self._emitter.model.ir_version

    @ir_version.setter
    def ir_version(self, version: int | None) -> None:
        self._emitter.model.ir_version = fields.checked_ir_version(version)

    @property
    def nodes(self) -> MutableSequence[NodeProto]:
        """The main graph's nodes, as a list of protos that may be changed, as may each proto."""
        return self._nodes

    @nodes.setter
    def nodes(self, nodes: Iterable[NodeProto]) -> None:
        self._nodes = self._nodes.rebound(nodes)

    @property
    def inputs(self) -> MutableSequence[ValueInfoProto]:
        return self._inputs

    @inputs.setter
    def inputs(self, inputs: Iterable[ValueInfoProto]) -> None:
        self._inputs = self._inputs.rebound(inputs)

    @property
    def outputs(self) -> MutableSequence[ValueInfoProto]:
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: Iterable[ValueInfoProto]) -> None:
        self._outputs = self._outputs.rebound(outputs)

    @property
    def initializers_dict(self) -> MutableMapping[str, Any]:
        """The initializers by name: arrays, or `TensorProto`s for loaded ones. It writes through."""
        return self._initializers

    @initializers_dict.setter
    def initializers_dict(self, weights: Mapping[str, Any]) -> None:
        self._initializers = self._initializers.rebound(weights)

    @property
    def input_names(self) -> list[str]:
        return self._names.of_inputs()

    @input_names.setter
    def input_names(self, names: Iterable[str]) -> None:
        self._names.for_inputs = list(names)

    @property
    def current_input(self) -> int:
        """The number of inputs so far."""
        return len(self._emitter.model.graph.inputs)

    @property
    def constants_(self) -> MutableMapping[str, NodeProto | None]:
        """For each constant, the node that computes it, or None for an initializer. It follows from the graph."""
        return ConstantsDict(self._emitter, self._queries, self._views.nodes.proto_of)

    @property
    def functions_(self) -> Mapping[tuple[str, str], GraphBuilder]:
        """A builder for each local function, by domain and name. Changing one does not change this model."""
        return self._functions

    # By Var

    def input(self, name: str, dtype: Any, shape: Sequence[Any] | None = None, *, example: Any = None) -> Var:
        """Declares an input. A size is an int, a name, a `Dim`, or None. A `TypeProto` declares any other type.

        `example` feeds `Var.example`. The same call again gives the same Var.
        """
        return self._vars.input(name, dtype, shape, example)

    def constant(self, value: Any, name: str | None = None, *, replace: bool = False) -> Var:
        """A weight, a number, a `Dim` or a condition as a Var.

        Python floats become float32. With `replace`, a weight that has the name already gets these values. An array
        of 1 MB or more is borrowed, and exporting raises if it has changed.
        """
        return self._vars.constant(value, name, replace)

    def weights(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> Mapping[str, Var]:
        """The tensors of a safetensors file, of a folder of shards, or of a dict of arrays, as Vars by name.

        Each becomes an initializer of that name on first use. A file's bytes stay on the disk until export.

        >>> import numpy as np
        >>> g = GraphBuilder()
        >>> weights = g.weights({"fc.weight": np.ones((2, 3), np.float32)})
        >>> (g.input("x", np.float32, ("n", 3)) @ weights["fc.weight"].T).shape
        (n, 2)
        """
        from graph_builder.builder.weights import Weights

        return Weights(self._emitter, source)

    def var(self, name: str) -> Var:
        """The Var for a name."""
        return self._vars.named(name)

    def output(self, var: Name, name: str | None = None, *, replace: bool = False) -> Var:
        """Makes a value an output. With `replace`, a name that is an output already now stands for this value."""
        return self._vars.output(var, name, replace)

    def assume(self, condition: Truth) -> None:
        """Promises something about sizes: a bound, an equality, or `n % 4 == 0`. The saved model keeps it.

        Inference and the optimizer use it. `run` checks it, and other runtimes do not.

        >>> g = GraphBuilder()
        >>> x = g.input("x", "float32", ("n",))
        >>> g.assume(x.shape[0] >= 8)
        >>> x[:8].shape
        (8,)
        """
        with self._views.editing(typed=True):
            assumptions.assume(self._emitter, condition)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Prefixes the names of what is made inside, and is recorded on the nodes, for errors and pictures."""
        return self._names.scope(name)

    def domain(self, name: str, version: int | None = None) -> Any:
        """The operators of another domain, which is imported. Calls take `output_types=` for what is not inferred."""
        declare.declare_domain(self._emitter, name, version)
        return Operators(self._emitter, name, builder=self)

    # By name

    def make_tensor_input(self, name: str, elem_type: Any = None, shape: Sequence[Any] | None = None) -> str:
        """Declares an input. If `input_names` has a name for it, that is the public one, and `name` an alias."""
        declare.declare_named_input(self._emitter, self._names.of_next_input(name), name, elem_type, shape)
        self._log(f"make_tensor_input:{name}[{elem_type}:{shape}]")
        return name

    def make_tensor_output(
        self,
        name: Name | Sequence[Name],
        elem_type: Any = None,
        shape: Sequence[Any] | None = None,
        is_dimension: bool = False,
        indexed: bool = False,
    ) -> Any:
        """Declares an output, or a list of them. Inference fills in what is left out. The two flags have no effect."""
        names = by_name.make_outputs(self._emitter, name, elem_type, shape)
        self._log(f"make_tensor_output:{names}[{elem_type}:{shape}]")
        return names

    def make_initializer(self, value: Any, name: str | None = "", external: bool = False, exists: bool = False) -> str:
        """Stores an array or a `TensorProto`. `exists` allows a name that is taken; `external` asks for a data file."""
        try:
            stored = by_name.make_initializer(self._emitter, value, name or "", external, exists)
        except GraphBuilderError as error:
            drop_our_frames(error)
            raise
        if self.verbose:
            self._log(f"make_initializer:{stored.name}[{stored.type}]")
        return stored.name

    def make_node(
        self,
        op_type: str,
        inputs: Any,
        outputs: int | Sequence[str] | str | None = None,
        domain: str = "",
        attributes: Iterable[AttributeProto] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Adds a node, and returns the name of its output, or a list of names. Keywords are attributes.

        >>> g = GraphBuilder(18)
        >>> g.make_node("Transpose", [g.make_tensor_input("X", "float32", ("batch", 4))], ["Y"], perm=[1, 0])
        'Y'
        >>> g.get_shape("Y") == (4, "batch")
        True
        """
        try:
            return by_name.make_node(self._emitter, op_type, inputs, outputs, domain, attributes, kwargs)
        except GraphBuilderError as error:
            drop_our_frames(error)
            raise

    def make_nodes(
        self, builder: Any, input_names: Sequence[str], output_names: Sequence[str], prefix: str = ""
    ) -> Any:
        """Appends a copy of another builder's nodes and initializers, between the given names."""
        return by_name.make_nodes(self._emitter, own_model(builder), input_names, output_names, prefix)

    def add_local_function(
        self,
        domain: str,
        name: str,
        gr: GraphBuilder | FunctionProto,
        *,
        attributes: Mapping[str, Any] | None = None,
        overload: str = "",
    ) -> None:
        """Adds a copy of a builder's graph as a local function. `attributes` has each one's default, or None."""
        self._functions.add((domain, name, overload), gr, attributes or {})

    def unique_name(self, prefix: str) -> str:
        """Reserves a name that nothing has yet."""
        return self._names.reserve(prefix)

    def has_name(self, name: str) -> bool:
        """Whether an input, an initializer or a node defines the name.

        >>> g = GraphBuilder()
        >>> g.has_name(g.make_tensor_input("x", "float32")), g.has_name("y")
        (True, False)
        """
        return self._queries.has_name(name)

    def value_as_shape(self, name: str) -> tuple[Size, ...] | None:
        """The elements of a small integer vector or scalar, as ints and `Dim`s, or None unless all are known.

        >>> g = GraphBuilder()
        >>> g.value_as_shape(g.op.Shape(g.make_tensor_input("x", "float32", ("batch", 4))))
        (batch, 4)
        """
        return (sizes := self._queries.as_shape(name)) and compared_by_name(sizes)

    def has_shape(self, name: str) -> bool:
        """Whether the rank is known."""
        return self._queries.has_shape(name)

    def get_shape(self, name: str) -> tuple[Any, ...]:
        """A tuple of ints and `Dim`s, which compare by name. An input's size that was given as None stays None."""
        return compared_by_name(self._queries.shape(name))

    def set_shape(self, name: str, shape: Sequence[Any]) -> None:
        """States a shape that inference cannot know. Raises if it is known to be another."""
        self._queries.state(name, None, shape)

    def rank(self, name: str) -> int:
        return len(self.get_shape(name))

    def has_type(self, name: str) -> bool:
        return self._queries.has_type(name)

    def get_type(self, name: str) -> int:
        """ONNX's code for the element type."""
        return self._queries.elem_type(name)

    def set_type(self, name: str, dtype: Any) -> None:
        """States an element type that inference cannot know. Raises if it is known to be another."""
        self._queries.state(name, dtype, None)

    def _get_type(self, elem_type: Any, exc: bool = True) -> Any:
        return by_name.elem_type(elem_type, exc)

    def is_constant(self, name: str) -> bool:
        """Whether a value is an initializer, or is computed from initializers alone."""
        return self._queries.is_constant(name)

    def get_constant(self, name: str) -> Array:
        """A constant's values, computed if need be. The array is read-only."""
        return self._queries.constant(name)

    def from_array(self, arr: Any, name: str | None = None) -> TensorProto:
        """An array as a proto."""
        return by_name.tensor_proto(arr, name)

    from_np_array = from_array

    def process(self, graph_module: Any, interpreter: Any) -> None:
        """Hands each node of a `torch.fx` module to the interpreter's `run_node`."""
        for node in graph_module.graph.nodes:
            interpreter.run_node(node)

    def hidden_inputs_graph(self, graph: GraphProto) -> set[str]:
        """The names that a subgraph reads from the graphs around it."""
        return names_read_by(graph)

    def np(self, index: int | None = None, op_type: str | None = None, name: str | None = None) -> NodePattern:
        """A pattern for `update_attribute`."""
        return NodePattern(index, op_type, name)

    def update_attribute(self, pat: NodePattern, recursive: bool = False, **kwargs: Any) -> int:
        """Sets attributes on the nodes that match, with `recursive` in subgraphs too. Returns how many there were."""
        count = node_patterns.update_matches(self, pat, recursive, kwargs)
        self._views.nodes.read_back()
        return count

    def update_node(self, node: NodeProto, **kwargs: Any) -> bool:
        """Sets attributes on one proto, such as one of `g.nodes`. The node is not validated again."""
        node_patterns.update([node], kwargs)
        self._views.nodes.read_back(node)
        return True

    # Order and optimizing

    def check_order(self) -> None:
        """Raises `OrderError` unless each value is defined once, and before it is read."""
        self._current(typed=False).check_order()

    def sort(self) -> None:
        """Mends the order where moving nodes can. Nodes that are in order stay as they are.

        >>> g = GraphBuilder(18)
        >>> _ = g.op.Neg("later"), g.op.Abs(g.make_tensor_input("x", "float32"), outputs="later")
        >>> g.sort()
        >>> [node.op_type for node in g.nodes]
        ['Abs', 'Neg']
        """
        with self._views.editing(typed=False) as model:
            model.sort()

    def optimize(
        self,
        check_order: bool = False,
        *,
        opset: int | None = None,
        rules: Sequence[Rule] = (),
        verify: bool = False,
        feeds: Any = None,
        skip: Collection[str] = (),
        assume_finite: bool = False,
        target: str | None = None,
    ) -> Report:
        """Optimizes in place, as `optimization_options` says. If it fails, the builder is as it was.

        `check_order` checks after each pass, and names the one that broke the order. The rest is as for `gb.optimize`.
        The builder keeps a `target`, and is exported for it until another is named.
        """
        from graph_builder.passes.request import Request

        request = Request(self._options(), opset, rules, check_order, skip=skip, assume_finite=assume_finite)
        with self._views.editing(typed=False) as model:
            request.target, request.picks_opset = chosen_target(model, target), target is not None
            report = export.optimize_in_place(self._emitter, request, verify, feeds)
            model.target = target or model.target
        self._log(f"optimize\n{report}")
        return report

    def quantize(
        self,
        to: str,
        *,
        feeds: Any = None,
        tolerance: float | None = None,
        skip: Collection[str] = (),
        target: str | None = None,
    ) -> QuantizationReport:
        """Quantizes in place, as `gb.quantize` does, and says what became of each layer. A failure changes nothing.

        >>> import numpy as np
        >>> g = GraphBuilder()
        >>> _ = g.output(g.input("x", "float32", ("N", 64)) @ np.eye(64, dtype=np.float32), "y")
        >>> [(row.op_type, row.format, row.bytes) for row in g.quantize("int8")]
        [('MatMul', 'int8', 4352)]
        """
        from graph_builder.quantization import pipeline
        from graph_builder.quantization.request import Request

        with self._views.editing(typed=True) as model:
            request = Request(to, feeds, tolerance, skip, chosen_target(model, target) or find_target(None))
            standard = without_composites(model)
            quantized, report = pipeline.quantize(standard, request)
            if quantized is not standard:
                export.take_over(self._emitter, quantized)
            model.target = target or model.target
        self._log(f"quantize\n{report}")
        return report

    def freeze(self, *names: Name) -> None:
        """Makes constants of the named initializers that are also inputs, or of all. The optimizer can then use them.

        >>> import onnx.parser
        >>> text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x, float[2] w) => (float[2] y)'
        >>> g = GraphBuilder(onnx.parser.parse_model(text + "<float[2] w = {1, 2}> { y = Mul(x, w) }"))
        >>> g.freeze()
        >>> [value.name for value in g.to_onnx().graph.input]
        ['x']
        """
        with self._views.editing(typed=False):
            export.freeze(self._emitter, [getattr(name, "name", name) for name in names])

    def strip(self) -> None:
        """Drops doc strings, nodes' metadata, and the `value_info` that inference can restore.

        >>> g = GraphBuilder()
        >>> _ = g.output(-abs(g.input("x", "float32", ("N",))), "y")
        >>> g.strip()
        >>> len(g.to_onnx().graph.value_info)
        0
        """
        with self._views.editing(typed=True):
            export.strip(self._emitter)

    def expand(self, *domains: str) -> None:
        """Writes the operators of these domains in standard ones; with no argument, all that are not standard.

        >>> g = GraphBuilder(20)
        >>> _ = g.output(g.domain("com.microsoft").FastGelu(g.input("x", "float32", ("N",))), "y")
        >>> g.expand()
        >>> [node.op_type for node in g.to_onnx().graph.node]
        ['Gelu']
        """
        with self._views.editing(typed=False):
            export.expand(self._emitter, domains)

    def constant_folding(self) -> None:
        """Computes what depends on constants alone, whatever the options say. Every name stays usable."""
        with self._views.editing(typed=False):
            export.fold(self._emitter, self._options().constant_size)

    def remove_identity_nodes(self) -> None:
        """Removes each `Identity` that no public name depends on."""
        with self._views.editing(typed=False):
            export.clean(self._emitter, cleanup.remove_identities)

    def remove_unused(self) -> None:
        """Removes the nodes and initializers that no output depends on, at every depth."""
        with self._views.editing(typed=False):
            export.clean(self._emitter, cleanup.remove_unused)

    # Editing

    def extract(self, inputs: Name | Sequence[Name], outputs: Name | Sequence[Name]) -> GraphBuilder:
        """A new builder with the part that computes `outputs` from `inputs`. Weights are shared, not copied."""
        part = self._views.initializers.detach(surgery.extract(self._synced(), inputs, outputs))
        return _around(part, self.optimization_options)

    def embed(self, other: Any, *inputs: Any, prefix: str = "") -> Any:
        """Copies in a model, a path or a builder, converted to this opset. Returns its output, or a tuple of them."""
        return self._vars.results(embed(self._emitter, own_model(other), inputs, prefix))

    def replace(self, old: Name, new: Any) -> None:
        """Makes what reads `old` read `new`, except the nodes that compute `new`. An output keeps its name."""
        with self._views.editing(typed=True):
            surgery.replace(self._emitter, old, new)

    def rename(self, old: Name, new: str) -> None:
        """Renames a value, be it an input, an output, a weight or an intermediate one."""
        self._views.show_renamed(surgery.rename(self._synced(typed=False), old, new))

    def specialize(self, /, **sizes: int) -> None:
        """Fixes symbols of the inputs, as in `g.specialize(batch=1)`."""
        with self._views.editing(typed=True):
            surgery.specialize(self._emitter, sizes)

    def generalize(
        self, symbol: str = "batch", *, inputs: Name | Sequence[Name] | None = None, axis: int | Mapping[str, int] = 0
    ) -> None:
        """Frees a batch that is 1, or only declared free. Each row then gives what the model gave for it alone.

        The first axis of each input becomes the `symbol`. `inputs` chooses some of them, and the rows share the others.
        `axis` chooses another axis, for all of them or by name. What no output needs is dropped.

        >>> import numpy as np
        >>> g = GraphBuilder()
        >>> y = g.output(g.input("x", np.float32, (1, 4, 3)).reshape(1, 12), "y")
        >>> g.generalize("batch")
        >>> y.shape
        (batch, 12)
        """
        with self._views.editing(typed=True):
            batch_axis.generalize(self._emitter, symbol, inputs, axis)

    # Exporting

    @overload
    def to_onnx(
        self, as_function: Literal[False] = False, optimize: bool = True, *, target: str | None = None
    ) -> ModelProto: ...
    @overload
    def to_onnx(
        self, as_function: Literal[True], optimize: bool = True, *, domain: str | None = None, target: str | None = None
    ) -> FunctionProto: ...
    @overload
    def to_onnx(
        self, as_function: bool, optimize: bool = True, *, domain: str | None = None, target: str | None = None
    ) -> ModelProto | FunctionProto: ...
    def to_onnx(
        self, as_function: bool = False, optimize: bool = True, *, domain: str | None = None, target: str | None = None
    ) -> Any:
        """The model as a proto, optimized as `optimization_options` says. The builder stays as it is.

        With `as_function`, here or in the constructor, it is a `FunctionProto` named `g.name`, in `domain` or "local".
        `target` names the runtime that it is for, such as "onnxruntime-1.18", "onnxruntime-web" or "openvino".
        """
        options = self._options() if optimize else None
        if as_function or self.as_function:
            return export.function_proto(self._synced(typed=False), options, domain, target)
        return in_memory.to_proto(export.exportable(self._synced(typed=False), options, target))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        external_data: bool | None = None,
        optimize: bool = True,
        target: str | None = None,
    ) -> None:
        """Writes what `to_onnx` gives, in the format that the extension names. The path always holds a whole model.

        Near 2 GB the weights go to a data file beside it. `external_data` forces that, or forbids it.
        """
        from graph_builder.serde import saver

        model = export.exportable(self._synced(typed=False), self._options() if optimize else None, target)
        saver.save_model(model, path, external_data)

    # Running and displaying

    def run(
        self,
        feeds: Mapping[Any, Any] | None = None,
        fetch: Name | Sequence[Name] | None = None,
        *,
        target: str | None = None,
    ) -> dict[str, Any]:
        """Computes any values, by default the outputs, and returns arrays by name. The builder stays as it is.

        It uses onnxruntime's default session, with the graph optimizations on, or the runtime that `target` names.
        """
        return run_and_draw.run(self._synced(), feeds, fetch, target)

    def to_text(self) -> str:
        """The model as text, a node to a line, with each value's type."""
        return run_and_draw.to_text(self._current())

    def to_svg(self) -> str:
        """The model as a picture. It needs the `plot` extra. A large graph folds its scopes, or else is summarized."""
        return run_and_draw.to_svg(self._synced(typed=False))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        return run_and_draw.display(self._synced(typed=False))

    def __repr__(self) -> str:
        return f"<GraphBuilder {run_and_draw.headline(self._emitter.model)}>"


def _around(model: Model, options: OptimizationOptions | None = None) -> GraphBuilder:
    return GraphBuilder(model, optimization_options=options)  # type: ignore[arg-type]
