"""`GraphBuilder`. Its methods delegate, and no algorithm lives here."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graph_builder.builder import by_name, editing, embedding, exporting, node_patterns
from graph_builder.builder.node_patterns import NodePattern
from graph_builder.builder.sources import own_model, starting_model
from graph_builder.builder.views import Views
from graph_builder.dsl import declaring
from graph_builder.dsl.namespaces import Operators
from graph_builder.dsl.tracing import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit import interface
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor
from graph_builder.errors import DTypeError, GraphError, SignatureError
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.passes import cleanup
from graph_builder.passes.options import OptimizationOptions
from graph_builder.schemas import ML_DOMAIN
from graph_builder.serde import saving
from graph_builder.serde.annotations import names_read_by
from graph_builder.serde.writer import Writer
from graph_builder.types import Array, elem_type_of

if TYPE_CHECKING:
    from graph_builder.dsl.operators import MlOperators, StandardOperators
    from graph_builder.passes.report import Report
    from graph_builder.rewrite.rule import Rule

_T = TypeVar("_T")
_MOST_TYPED_FOR_DISPLAY = 20_000  # nodes; a picture of more is not worth waiting for inference
Name = str | Var


class _Field(Generic[_T]):
    """A field of the model's proto."""

    def __init__(self, default: _T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, builder: GraphBuilder, owner: type | None = None) -> _T:
        return builder._emitter.model.fields.get(self._name, self._default) if builder else self._default

    def __set__(self, builder: GraphBuilder, value: _T) -> None:
        if not isinstance(value, type(self._default)):
            raise DTypeError(f"{self._name} is of type {type(self._default).__name__}, not {value!r:.60}.")
        builder._emitter.model.fields[self._name] = value


class GraphBuilder:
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
    doc_string, producer_name, producer_version, model_version = _Field(""), _Field(""), _Field(""), _Field(0)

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
        model = starting_model(target_opset_or_existing_proto)
        if input_names and model.graph.inputs:
            raise SignatureError("input_names is for a new model. g.rename changes the name of an input that exists.")
        model.ir_version = ir_version or model.ir_version
        self.optimization_options = optimization_options or OptimizationOptions()
        self.as_function = as_function or isinstance(model.graph, Function)
        self.input_args, self.verbose = args, verbose
        self._emitter = emitter = Emitter(model)
        self._views, self._knowledge = Views(emitter), by_name.Knowledge(emitter)
        self._given_names = list(input_names or ())
        self._functions: dict[tuple[str, str], GraphBuilder] = {}
        self._vars: dict[Any, Var] = {}
        self.op: StandardOperators = Operators(emitter, builder=self)  # type: ignore[assignment]
        self.ml: MlOperators = Operators(emitter, ML_DOMAIN, builder=self)  # type: ignore[assignment]

    def _current(self, typed: bool = True) -> Model:
        """The model, with the changes inside lent protos read back. Each call that goes over all of it starts here."""
        if self._emitter.graph is not self._emitter.model.graph:
            raise GraphError(
                "this call works on the whole model, and cannot be made inside a branch, loop body or function."
            )
        self._views.read_back()
        if typed:
            self._emitter.refresh()
        return self._emitter.model

    @contextmanager
    def _editing(self, typed: bool = True) -> Iterator[Model]:
        try:
            yield self._current(typed)
        finally:
            self._views.refresh()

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
        self._emitter.model.graph.name = name

    @property
    def metadata(self) -> dict[str, str]:
        return self._emitter.model.metadata

    @metadata.setter
    def metadata(self, metadata: Mapping[str, str]) -> None:
        self._emitter.model.metadata = dict(metadata)

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each imported domain. Changing one converts nothing; `optimize(opset=)` does."""
        self._emitter.plans.clear()
        return self._emitter.model.opsets

    @opsets.setter
    def opsets(self, opsets: Mapping[str, int]) -> None:
        new, held = dict(opsets), self.opsets
        held.clear()
        held.update(new)
        self._emitter.invalidate()

    @property
    def ir_version(self) -> int | None:
        """None asks for the lowest version that fits."""
        return self._emitter.model.ir_version

    @ir_version.setter
    def ir_version(self, version: int | None) -> None:
        self._emitter.model.ir_version = version

    @property
    def nodes(self) -> MutableSequence[NodeProto]:
        """The main graph's nodes, as a list of protos that may be changed, as may each proto."""
        return self._views.nodes

    @nodes.setter
    def nodes(self, nodes: Iterable[NodeProto]) -> None:
        if nodes is not self._views.nodes:
            self._views.nodes[:] = nodes

    @property
    def inputs(self) -> MutableSequence[ValueInfoProto]:
        return self._views.inputs

    @inputs.setter
    def inputs(self, inputs: Iterable[ValueInfoProto]) -> None:
        self._views.inputs[:] = inputs

    @property
    def outputs(self) -> MutableSequence[ValueInfoProto]:
        return self._views.outputs

    @outputs.setter
    def outputs(self, outputs: Iterable[ValueInfoProto]) -> None:
        self._views.outputs[:] = outputs

    @property
    def initializers_dict(self) -> MutableMapping[str, Any]:
        """The initializers by name: arrays, or `TensorProto`s for loaded ones. It writes through."""
        return self._views.weights

    @initializers_dict.setter
    def initializers_dict(self, weights: Mapping[str, Any]) -> None:
        self._views.weights.assign(weights)

    @property
    def input_names(self) -> list[str]:
        names = [value.name for value in self._emitter.model.graph.inputs]
        return names + self._given_names[len(names) :]

    @input_names.setter
    def input_names(self, names: Iterable[str]) -> None:
        self._given_names = list(names)

    @property
    def current_input(self) -> int:
        """The number of inputs so far."""
        return len(self._emitter.model.graph.inputs)

    @property
    def constants_(self) -> dict[str, NodeProto | None]:
        """For each constant, the node that computes it, or None for an initializer."""
        constants = {name: value.producer for name, value in self.graph.names.items() if self.is_constant(name)}
        return {name: node and self._views.nodes._lend(node) for name, node in constants.items()}

    @property
    def functions_(self) -> dict[tuple[str, str], GraphBuilder]:
        """A builder for each local function, by domain and name. Changing one does not change this model."""
        return {
            key[:2]: self._functions.get(key[:2]) or GraphBuilder(Writer().function(FunctionProto(), function))
            for key, function in self._emitter.model.functions.items()
        }

    # By Var

    def input(
        self, name: str, dtype: Any, shape: Sequence[Any] | None = None, *, example: Any = None, default: Any = None
    ) -> Var:
        """Declares an input. A size is an int, a name, a `Dim`, or None. A `TypeProto` declares any other type.

        `example` feeds `Var.example`. With `default`, the input need not be fed. The same call again gives the same Var.
        """
        value = declaring.declare_input(self._emitter, name, dtype, shape, example, default)
        return self._vars.setdefault(value, Var(self._emitter, value))

    def constant(self, value: Any, name: str | None = None) -> Var:
        """A weight, a number or a `Dim` as a Var. Python floats become float32. An array of 1 MB or more is not copied."""
        return Var(self._emitter, declaring.declare_constant(self._emitter, value, name))

    def var(self, name: str) -> Var:
        """The Var for a name."""
        self._emitter.ensure_types()
        (value,) = editing.values_of(self._emitter, name)
        return self._vars.get(value, Var(self._emitter, value))

    def output(self, var: Name, name: str | None = None, *, replace: bool = False) -> Var:
        """Makes a value an output. With `replace`, a name that is an output already now stands for this value."""
        emitter = self._emitter
        emitter.ensure_types()
        with emitter.atomic():
            return Var(emitter, interface.add_output(emitter, as_value(emitter, var), name, replace))

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefixes the names of what is made inside, and is recorded on the nodes, for errors and pictures."""
        outer = self._emitter.scope
        self._emitter.scope = f"{outer}{name}/"
        try:
            yield
        finally:
            self._emitter.scope = outer

    def domain(self, name: str, version: int | None = None) -> Any:
        """The operators of another domain, which is imported. A call takes `output_types=` for what cannot be inferred."""
        declaring.declare_domain(self._emitter, name, version)
        return Operators(self._emitter, name, builder=self)

    # By name

    def make_tensor_input(self, name: str, elem_type: Any, shape: Sequence[Any] | None = None) -> str:
        """Declares an input. If `input_names` has a name for it, that is the public one, and `name` an alias."""
        count = self.current_input
        public = self._given_names[count] if count < len(self._given_names) else name
        declaring.declare_named_input(self._emitter, public, name, elem_type, shape)
        self._log(f"make_tensor_input:{name}[{elem_type}:{shape}]")
        return name

    @overload
    def make_tensor_output(
        self,
        name: Name,
        elem_type: Any = None,
        shape: Sequence[Any] | None = None,
        is_dimension: bool = False,
        indexed: bool = False,
    ) -> str: ...
    @overload
    def make_tensor_output(
        self,
        name: list[str],
        elem_type: Any = None,
        shape: Sequence[Any] | None = None,
        is_dimension: bool = False,
        indexed: bool = False,
    ) -> list[str]: ...
    def make_tensor_output(
        self,
        name: Any,
        elem_type: Any = None,
        shape: Sequence[Any] | None = None,
        is_dimension: bool = False,
        indexed: bool = False,
    ) -> Any:
        """Declares one output or several. Inference fills in what is left out. The last two arguments have no effect."""
        names = [getattr(each, "name", each) for each in (name if isinstance(name, (list, tuple)) else [name])]
        declaring.declare_named_outputs(self._emitter, names, elem_type, shape)
        self._log(f"make_tensor_output:{name}[{elem_type}:{shape}]")
        return names if isinstance(name, (list, tuple)) else names[0]

    def make_initializer(self, value: Any, name: str | None = "", external: bool = False, exists: bool = False) -> str:
        """Stores an array or a `TensorProto`. `exists` allows a name that is taken. With `external`, `save` uses a data file."""
        self._emitter.ensure_types()
        stored = interface.add_named_initializer(self._emitter, value, name or "", exists)
        self._emitter.model.prefers_external |= external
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
        """Adds a node, and returns the name of its output, or a list of names. Keywords are attributes."""
        return by_name.make_node(
            self._emitter, op_type, inputs, attributes, {**kwargs, "outputs": outputs, "domain": domain}
        )

    def make_nodes(
        self, builder: Any, input_names: Sequence[str], output_names: Sequence[str], prefix: str = ""
    ) -> Any:
        """Appends another builder's nodes and initializers, between the given names. The other builder is not changed."""
        guest, emitter = own_model(builder), self._emitter
        if len(output_names) != len(guest.graph.outputs):
            raise SignatureError(f"the other builder has {len(guest.graph.outputs)} outputs, not {len(output_names)}.")
        with emitter.atomic():
            for name, value in zip(
                output_names, embedding.embed(emitter, guest, input_names, prefix, strict=False), strict=True
            ):
                self.make_node("Identity", [value], [name])
        return output_names[0] if len(output_names) == 1 else list(output_names)

    def add_local_function(
        self,
        domain: str,
        name: str,
        gr: GraphBuilder | FunctionProto,
        *,
        attributes: Mapping[str, Any] | None = None,
        overload: str = "",
    ) -> None:
        """Adds a copy of a builder's graph as a local function. `attributes` names its attributes, with defaults or None."""
        embedding.add_function(self._emitter, own_model(gr), (domain, name, overload), attributes or {})
        if isinstance(gr, GraphBuilder):
            self._functions[domain, name] = gr

    def unique_name(self, prefix: str) -> str:
        """Reserves a name that nothing has yet."""
        return self._knowledge.unique_name(prefix)

    def has_shape(self, name: str) -> bool:
        return (value := self._knowledge.value(name)) is not None and value.shape is not None

    def get_shape(self, name: str) -> tuple[Any, ...]:
        """A tuple of ints and `Dim`s. A Dim equals its own text."""
        return self._knowledge.known(name, "shape")  # type: ignore[no-any-return]

    def set_shape(self, name: str, shape: Sequence[Any]) -> None:
        """States a shape that inference cannot know. Raises if it is known to be another."""
        self._knowledge.state(name, None, shape)

    def rank(self, name: str) -> int:
        return len(self.get_shape(name))

    def has_type(self, name: str) -> bool:
        return (value := self._knowledge.value(name)) is not None and value.elem_type != 0

    def get_type(self, name: str) -> int:
        """ONNX's code for the element type."""
        return self._knowledge.known(name, "elem_type")  # type: ignore[no-any-return]

    def set_type(self, name: str, dtype: Any) -> None:
        self._knowledge.state(name, dtype, None)

    def _get_type(self, elem_type: Any, exc: bool = True) -> Any:
        try:
            return elem_type_of(elem_type)
        except DTypeError:
            if exc:
                raise
            return elem_type

    def is_constant(self, name: str) -> bool:
        """Whether a value is an initializer, or is computed from initializers alone."""
        return self._knowledge.is_constant(name)

    def get_constant(self, name: str) -> Array:
        """A constant's values, computed if need be. The array is read-only."""
        return self._knowledge.constant(name)

    def from_array(self, arr: Any, name: str | None = None) -> TensorProto:
        """An array as a proto."""
        as_tensor(arr).write(proto := TensorProto())
        proto.name = name or ""
        return proto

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
        nodes = list(pat.find(self))
        nodes += [inner for node in self.nodes for inner in node_patterns.find_nested(pat, node)] if recursive else []
        for node, attributes in [(node, node_patterns.new_attributes(node, kwargs)) for node in nodes]:
            node_patterns.set_attributes(node, attributes)
        self._current(typed=False)
        return len(nodes)

    def update_node(self, node: NodeProto, **kwargs: Any) -> bool:
        """Sets attributes on one proto, such as one of `g.nodes`. The node is not validated again."""
        node_patterns.set_attributes(node, node_patterns.new_attributes(node, kwargs))
        return True

    def _log(self, message: str) -> None:
        if self.verbose:
            print(f"[GraphBuilder] {message}")

    # Order and optimizing

    def check_order(self) -> None:
        """Raises `OrderError` unless each value is defined once, and before it is read."""
        self._current(typed=False).check_order()

    def sort(self) -> None:
        """Mends the order where moving nodes can. Nodes that are in order stay as they are."""
        with self._editing(typed=False) as model:
            for root in model.roots:
                root.sort()

    def optimize(
        self,
        check_order: bool = False,
        *,
        opset: int | None = None,
        rules: Sequence[Rule] = (),
        verify: bool = False,
        feeds: Any = None,
    ) -> Report:
        """Optimizes in place, as `optimization_options` says. If it fails, the builder is as it was.

        `check_order` checks after each pass, and names the one that broke the order. The others are as for `gb.optimize`.
        """
        return self._optimize(self.optimization_options, check_order, opset, rules, verify, feeds)

    def _optimize(
        self,
        options: OptimizationOptions,
        check: bool = False,
        opset: int | None = None,
        rules: Any = (),
        verify: bool = False,
        feeds: Any = None,
    ) -> Report:
        from graph_builder.passes.pipeline import Plan

        with self._editing(typed=False):
            report = exporting.optimize_in_place(self._emitter, Plan(options, opset, rules, check), verify, feeds)
        self._log(f"optimize\n{report}")
        return report

    def constant_folding(self) -> None:
        """Computes what depends on constants alone, whatever the options say."""
        self._optimize(OptimizationOptions(False, True, self.optimization_options.constant_size))

    def remove_identity_nodes(self) -> None:
        """Removes each `Identity` that no public name depends on."""
        self._clean(cleanup.remove_identities)

    def remove_unused(self) -> None:
        """Removes the nodes and initializers that no output depends on, at every depth."""
        self._clean(cleanup.remove_unused)

    def _clean(self, remove: Any) -> None:
        with self._editing(typed=False) as model, self._emitter.keeping_types():
            exporting.remember_names(self._emitter)
            for root in model.roots:
                remove(root)

    # Editing

    def extract(self, inputs: Name | Sequence[Name], outputs: Name | Sequence[Name]) -> GraphBuilder:
        """A new builder with the part that computes `outputs` from `inputs`. Weights are shared, not copied."""
        self._current()
        return _around(editing.extract(self._emitter, inputs, outputs), self.optimization_options)

    def embed(self, other: Any, *inputs: Any, prefix: str = "") -> Any:
        """Copies in a model, a path or a builder, converted to this opset. Returns its output, or a tuple of several."""
        values = embedding.embed(self._emitter, own_model(other), inputs, prefix)
        outputs = tuple(Var(self._emitter, value) for value in values)
        return outputs[0] if len(outputs) == 1 else outputs

    def replace(self, old: Name, new: Any) -> None:
        """Makes everything that reads `old` read `new`, except the nodes that compute `new`. An output keeps its name."""
        with self._editing():
            editing.replace(self._emitter, old, new)

    def rename(self, old: Name, new: str) -> None:
        """Renames a value, be it an input, an output, a weight or an intermediate one."""
        with self._editing(typed=False):
            editing.rename(self._emitter, old, new)

    def specialize(self, /, **sizes: int) -> None:
        """Fixes symbols of the inputs, as in `g.specialize(batch=1)`."""
        with self._editing():
            editing.specialize(self._emitter, sizes)

    # Exporting

    @overload
    def to_onnx(self, as_function: Literal[False] = False, optimize: bool = True) -> ModelProto: ...
    @overload
    def to_onnx(
        self, as_function: Literal[True], optimize: bool = True, *, domain: str | None = None
    ) -> FunctionProto: ...
    @overload
    def to_onnx(
        self, as_function: bool, optimize: bool = True, *, domain: str | None = None
    ) -> ModelProto | FunctionProto: ...
    def to_onnx(self, as_function: bool = False, optimize: bool = True, *, domain: str | None = None) -> Any:
        """The model as a proto, optimized as `optimization_options` says. The builder stays as it is.

        With `as_function`, here or in the constructor, it is a `FunctionProto` named `g.name`, in `domain` or "local".
        """
        as_function = as_function or self.as_function
        self._current(typed=False)
        model = exporting.exportable(
            self._emitter, self.optimization_options if optimize else None, typed=not as_function
        )
        if not as_function:
            return saving.to_proto(model)
        domain = getattr(model.graph, "domain", "local") if domain is None else domain
        return Writer().function(FunctionProto(), embedding.as_function(model, domain, self.name))

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None, optimize: bool = True) -> None:
        """Writes what `to_onnx` gives, in the format that the extension names. The path always holds a whole model.

        Near 2 GB the weights go to a data file beside it. `external_data` forces that, or forbids it.
        """
        self._current(typed=False)
        saving.save_model(
            exporting.exportable(self._emitter, self.optimization_options if optimize else None, True),
            path,
            external_data,
        )

    # Looking

    def run(self, feeds: Mapping[Any, Any] | None = None, fetch: Name | Sequence[Name] | None = None) -> dict[str, Any]:
        """Computes any values, by default the outputs, and returns arrays by name. The builder stays as it is."""
        from graph_builder.run.fetching import fetch_values

        model = self._current()
        wanted = list(model.graph.outputs) if fetch is None else editing.values_of(self._emitter, fetch)
        asked = wanted if fetch is None else fetch if isinstance(fetch, (list, tuple)) else [fetch]
        return dict(
            zip([getattr(each, "name", each) for each in asked], fetch_values(model, feeds or {}, wanted), strict=True)
        )

    def to_text(self) -> str:
        """The model as text, a node to a line, with each value's type."""
        from graph_builder.show.text import to_text

        return to_text(self._current())

    def to_svg(self) -> str:
        """The model as a picture. It needs the `plot` extra. A large graph folds its scopes, or else is summarized."""
        from graph_builder.show.picture import to_svg

        return to_svg(self._current(typed=len(self.nodes) < _MOST_TYPED_FOR_DISPLAY))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from graph_builder.show.picture import display

        return display(self._current(typed=len(self.nodes) < _MOST_TYPED_FOR_DISPLAY))

    def __repr__(self) -> str:
        from graph_builder.show.text import headline

        return f"<GraphBuilder {headline(self._emitter.model)}>"


def _around(model: Model, options: OptimizationOptions | None = None) -> GraphBuilder:
    return GraphBuilder(model, optimization_options=options)  # type: ignore[arg-type]
