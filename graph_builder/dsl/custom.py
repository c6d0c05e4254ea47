"""`@gb.operator`: a Python function becomes an entry of the registry, like that of any other operator."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import update_wrapper
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import TypeProto, defs

from graph_builder import tree
from graph_builder.dims import same, symbols_of
from graph_builder.dsl.body_sizes import BodySizes
from graph_builder.dsl.calls import parse_output_types
from graph_builder.dsl.custom_schema import STRUCTURE, python_value, schema_of, with_nested_inputs
from graph_builder.dsl.namespaces import Operators
from graph_builder.dsl.nested import Nested, is_complex
from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import emitter_for
from graph_builder.emit.opsets.versions import DEFAULT_OPSET
from graph_builder.errors import GraphBuilderError, GraphError, LimitError, SignatureError, at_users_line
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import ArgumentRules, Operator, Trait, all_operators, declare, has
from graph_builder.schemas import canonical_domain, define, history
from graph_builder.types import TensorType, is_float, is_integer

_Gradient = TypeVar("_Gradient", bound=Callable[..., Any])
_MOST_REMEMBERED = 256  # the size of each operator's inference cache
_VERSIONS: dict[tuple[str, str, int], Operator] = {}


@at_users_line
def operator(domain: str, version: int = 1) -> Callable[[Callable[..., Any]], "CustomOperator"]:
    """Defines an operator. Positional parameters are its inputs, and keyword-only ones its attributes.

    A call writes one node. The function is its body, or returns only `(dtype, shape)` for each output.

    >>> import numpy as np, graph_builder as gb
    >>> @gb.operator("my.domain")
    ... def SoftCap(x, *, limit=30.0):
    ...     return np.tanh(x / limit) * limit
    >>> g = gb.GraphBuilder()
    >>> y = g.output(SoftCap(g.input("x", np.float32, ("n", 4)), limit=5), "y")
    >>> y.shape, [node.op_type for node in g.to_onnx().graph.node]
    ((n, 4), ['SoftCap'])
    """
    if not isinstance(domain, str):
        raise SignatureError('an operator needs a domain: write @gb.operator("my.domain").')
    if any(schema.domain == canonical_domain(domain) for schema in defs.get_all_schemas()):
        raise SignatureError(f"the domain {domain!r} is the standard's. Choose one of your own, such as 'my.domain'.")
    if type(version) is not int or version < 1:
        raise SignatureError(f"a version is a whole number from 1 up, not {version!r}.")
    return lambda function: CustomOperator(function, domain, version)


def _entry_for_all_versions() -> Operator:
    """A registry entry that dispatches on each call's version, since a model may import an older one."""

    def by_version(part: str) -> Callable[..., Any]:
        def ask(call: Call, *more: object) -> Any:
            function = getattr(_VERSIONS[call.schema.domain, call.schema.name, call.schema.since], part)
            return function and function(call, *more)

        return ask

    arguments = ArgumentRules(canonicalize=_write_defaults, count_is_inferred=True)
    return Operator(
        infer=by_version("infer"), body=by_version("body"), gradient=by_version("gradient"), arguments=arguments
    )


def _write_defaults(call: Call) -> None:
    """Writes default attributes explicitly, since the runtime's kernel does not know the function's defaults."""
    defaults = {name: spec.default for name, spec in call.schema.attributes.items() if spec.default is not None}
    call.attrs = defaults | call.attrs


class _Results(NamedTuple):
    facts: list[Fact]
    nested: Nested | None  # None for one array, a plain sequence of them, or only types


class CustomOperator:
    """What `gb.operator` makes. It takes Vars or a pattern's parameters; with arrays it is the plain function."""

    def __init__(self, function: Callable[..., Any], domain: str, version: int) -> None:
        self._function, self._schema = function, schema_of(function, domain, version)
        self._parameters = inspect.signature(function).parameters
        self._facts: dict[tuple[object, ...], _Results] = {}
        self._structures: dict[str, Nested] = {}  # the structures of calls with nested arguments, by attribute value
        self._thread = threading.local()
        self._entry = _VERSIONS[domain, self._schema.name, version] = Operator(infer=self._infer, body=self._write)
        all_operators()[domain, self._schema.name] = _entry_for_all_versions()
        define(self._schema)
        update_wrapper(self, function, updated=())

    @at_users_line
    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        is_nested = any(map(_is_nested, inputs))
        leaves = Nested(inputs).operands() if is_nested else inputs
        if leaves and all(isinstance(each, np.ndarray) for each in leaves):
            return self._in_numpy(inputs, attributes)
        if is_nested:
            attributes[STRUCTURE] = self._remember(Nested(inputs))
        floats = next((each.dtype for each in leaves if isinstance(each, Var) and is_float(each.elem_type)), None)
        typed = [np.asarray(each, floats) if floats and type(each) is float else each for each in leaves]
        self._thread.nested = None  # set by inference, to the structure of the results
        found = Operators(None, self._schema.domain, by_var=True).make_node(self._schema.name, *typed, **attributes)
        outputs = found if isinstance(found, tuple) else (found,)
        return _rebuilt(self._thread.nested, outputs) if isinstance(outputs[0], Var) else found

    def gradient(self, rule: _Gradient) -> _Gradient:
        """Gives the operator its own gradient: `rule(dy, *inputs, **attributes)` returns a Var or None for each input.

        `dy` has the structure of the results, and the gradient for a nested input has that of the input.

        >>> import numpy as np, graph_builder as gb
        >>> @gb.operator("my.domain")
        ... def RoundThrough(x):
        ...     return np.round(x)
        >>> @RoundThrough.gradient
        ... def straight_through(dy, x):
        ...     return dy
        """

        def gradient(call: Call, *dys: Operand | None) -> list[Operand | None]:
            emitter = _emitter_of(call)
            padded = zip(call.outputs, [*dys, *[None] * call.count], strict=False)
            seeds = [Var(emitter, dy.value) if dy else np.zeros_like(Var(emitter, output)) for output, dy in padded]
            inputs = self._inputs(emitter, call.inputs, call)
            nested = None
            with suppress(UnknownError):
                nested = self._results(call).nested
            found = rule(_rebuilt(nested, seeds), *inputs, **self._attributes(call))
            if STRUCTURE in call.attrs:
                found = _flat_gradients(self._structure(call), found)
            found = list(found) if isinstance(found, (tuple, list)) else [found]
            if STRUCTURE not in call.attrs and not len(call.inputs) <= len(found) <= len(inputs):
                raise SignatureError(
                    f"the gradient of {self._schema.name} must return a Var or None for each of its "
                    f"{len(inputs)} inputs, and returns {len(found)}."
                )
            return [
                call.op.wrap(as_value(emitter, each, value.elem_type)).cast(value.elem_type)
                if value and each is not None
                else None
                for value, each in zip(call.inputs, found, strict=False)
            ]

        self._entry.gradient = gradient
        return rule

    def _in_numpy(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        returned = self._function(*inputs, **attributes)
        if _are_types(Nested(returned).operands()):
            raise GraphError(f"{self._schema.name} has no body to compute arrays with. Make them Vars with g.constant.")
        return returned

    def __repr__(self) -> str:
        return f"<the operator {self._schema.domain}.{self._schema}>"

    def _structure(self, call: Call) -> Nested:
        nested = self._structures.get(call.attrs[STRUCTURE])
        if nested is None or nested.count != len(call.inputs):
            raise SignatureError(f"its inputs are nested as {call.attrs[STRUCTURE]!r:.80}. Call it once in that way.")
        return nested

    def _remember(self, arguments: Nested) -> str:
        """Records the structure of nested arguments, and returns the attribute value that identifies it on a node."""
        if not self._structures:
            newer = [
                each for each in history(self._schema.domain, self._schema.name) if each.since > self._schema.since
            ]
            for schema in (with_nested_inputs(self._schema), *newer):
                define(schema)
        skeleton = arguments.skeleton()
        text = tree.structure_text(skeleton.value)
        self._structures[text] = skeleton
        return text

    def _inputs(self, emitter: Emitter, values: Sequence[Value | None], call: Call) -> list[Any]:
        """The function's arguments for a call's inputs. An omitted input gets the function's default."""
        given = [value and Var(emitter, value) for value in values]
        if STRUCTURE in call.attrs:
            given = list(self._structure(call).rebuild(given))
        if len(given) > self._schema.max_inputs:
            raise SignatureError(f"it has {len(given)} inputs: {self._schema}.")
        arguments: list[Any] = []
        for index, formal in enumerate(self._schema.inputs):
            if formal.variadic:
                return arguments + given[index:]
            is_given = index < len(given) and given[index] is not None
            if not is_given and not formal.optional:
                raise SignatureError(f"the input {formal.name!r} is missing: {self._schema}.")
            arguments.append(given[index] if is_given else self._parameters[formal.name].default)
        return arguments

    def _attributes(self, call: Call) -> dict[str, Any]:
        parameters = [self._parameters[name] for name in self._schema.attributes]
        for each in parameters:
            if each.default is each.empty and each.name not in call.attrs:
                raise SignatureError(f"the attribute {each.name!r} is missing: {self._schema}.")
        return {
            each.name: python_value(each, call.attrs[each.name]) if each.name in call.attrs else each.default
            for each in parameters
        }

    @contextmanager
    def _running(self) -> Iterator[None]:
        if getattr(self._thread, "is_running", False):
            raise LimitError(f"the body of {self._schema.name} calls that operator, and ONNX has no recursion.")
        self._thread.is_running = True
        try:
            yield
        except GraphBuilderError:
            raise
        except Exception as error:  # such as the function's own checks of its arguments
            raise SignatureError(f"its function raised {type(error).__name__}: {error}") from error
        finally:
            self._thread.is_running = False

    def _run(self, emitter: Emitter, inputs: Sequence[Value | None], call: Call) -> tuple[Any, list[Value] | None]:
        """Calls the function. Returns its result, and that result's values, or None if it is only types."""
        arguments, attributes = self._inputs(emitter, inputs, call), self._attributes(call)
        with self._running():
            returned = self._function(*arguments, **attributes)
        leaves = Nested(returned).operands()
        if not leaves:
            raise SignatureError("its function returns nothing. Return its results, or their (dtype, shape).")
        return returned, None if _are_types(leaves) else [as_value(emitter, leaf) for leaf in leaves]

    def _write(self, call: Call) -> list[Operand] | None:
        _, values = self._run(_emitter_of(call), call.inputs, call)
        return None if values is None else [call.op.wrap(value) for value in values[: call.count]]

    def _infer(self, call: Call) -> list[Fact]:
        call.memoizable = False  # a builder's memo would outlive this definition
        if STRUCTURE in call.attrs and call.attrs[STRUCTURE] not in self._structures:
            raise UnknownError
        facts, self._thread.nested = self._results(call)
        if call.count > len(facts):
            raise SignatureError(f"it has {len(facts)} outputs, not {call.count}.")
        return facts

    def _results(self, call: Call) -> _Results:
        given = [value for value in call.inputs if value is not None]
        if any(value.type is None or (isinstance(value.type, TensorType) and not value.elem_type) for value in given):
            raise UnknownError
        opset = call.inference.opsets.get("") or DEFAULT_OPSET
        key = (opset, repr(call.attrs), *(value and (value.type, value.content) for value in call.inputs))
        results = self._facts.get(key)
        if results is None:
            try:
                results = self._tried(call, opset)
            except GraphBuilderError:
                if any(value.elem_type and value.shape is None for value in given):
                    raise UnknownError from None
                raise
            if len(self._facts) < _MOST_REMEMBERED and all(map(_is_plain, call.attrs.values())):
                self._facts[key] = results
        return results

    def _tried(self, call: Call, opset: int) -> _Results:
        """Infers a call by tracing the body into a scratch graph whose inputs have the call's types."""
        emitter = Emitter(Model(Graph(), {"": opset}))
        inside = BodySizes(value.type if value else None for value in call.inputs)
        emitter.inference.symbols.declared |= inside.symbols
        formals: list[Value | None] = []
        for index, (actual, type_) in enumerate(zip(call.inputs, inside.types, strict=True)):
            formal = actual and emitter.add_input(f"{self._schema.input(index).name}_{index}", type_)
            if formal and actual and symbols_of(actual.content or ()) <= inside.symbols:
                formal.content = actual.content
            formals.append(formal)
        returned, values = self._run(emitter, formals, call)
        if values is None or any(has(node, Trait.RANDOM) for node in emitter.model.nodes()):
            declare(Trait.RANDOM, self._schema.name, domain=self._schema.domain)  # two calls may give different results
        if values is None:
            types, nested = parse_output_types(emitter, returned), None
        else:
            types = [value.type for value in values]
            items = returned if type(returned) in (tuple, list) else [returned]
            nested = (
                Nested(returned).skeleton()
                if any(is_complex(each) or tree.children(each) is not None for each in items)
                else None
            )
        return _Results([Fact(type_ and type_.map_sizes(inside.outside)) for type_ in types], nested)


def _is_nested(item: object) -> bool:
    """Whether an argument is flattened. A list of numbers and sizes is one tensor, as it is for any operator."""
    if isinstance(item, (list, tuple)) and not hasattr(item, "_make"):
        return any(each is None or _is_nested(each) or not _is_entry(each) for each in item)
    return is_complex(item) or (item is not None and tree.children(item) is not None)


def _is_entry(item: object) -> bool:
    if isinstance(item, Var):
        return is_integer(item.elem_type) and same(math.prod(item.shape or ()), 1)
    return not isinstance(item, np.ndarray) or item.ndim == 0


def _rebuilt(nested: Nested | None, outputs: Sequence[Any]) -> Any:
    if nested is not None and nested.count == len(outputs):
        return nested.rebuild(outputs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _flat_gradients(arguments: Nested, found: Any) -> list[Any]:
    """A Var or None for each input of the node. None stands for all the leaves below it."""
    if len(arguments.value) == 1 and not (type(found) in (tuple, list) and len(found) == 1):
        found = [found]
    elif isinstance(found, (tuple, list)):
        found = found[: len(arguments.value)]  # the rest is for optional inputs that the call left out
    what = "the inputs and their gradients"
    return arguments.operands(tree.matching_leaves(arguments.value, found, what, lambda each: each is None))


def _are_types(leaves: list[Any]) -> bool:
    """Whether a function returned dtypes and shapes. ONNX's code may stand for a dtype."""
    is_code = type(leaves[0]) is int and not any(isinstance(leaf, Var) for leaf in leaves)
    return is_code or isinstance(leaves[0], (type, np.dtype, TypeProto, str))


def _is_plain(attribute: object) -> bool:
    """Whether an attribute's `repr` identifies it, and so can be a cache key."""
    return all(map(_is_plain, attribute)) if isinstance(attribute, tuple) else isinstance(attribute, (int, float, str))


def _emitter_of(call: Call) -> Emitter:
    emitter = emitter_for(call)
    assert isinstance(emitter, Emitter)
    return emitter
