"""Captures a plain module by running it once on proxies, which takes a fraction of the time of `torch.export`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeGuard

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Condition, Dim, Truth
from graph_builder.dims.assumptions import linear
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aliases import Alias, Number, flattened
from graph_builder.frontends.torch.arguments import run_on_examples, written_by
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.dispatch import convert_call
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.guards import Guard, Probe, add_guards, by_line, excluded_size
from graph_builder.frontends.torch.interface import declare_inputs, declare_outputs
from graph_builder.frontends.torch.module_state import restoring
from graph_builder.frontends.torch.registry import Operator, aten
from graph_builder.frontends.torch.tracing.export_mode import as_if_exporting
from graph_builder.frontends.torch.tracing.numpy_memory import NumpyMemory
from graph_builder.frontends.torch.tracing.proxies import SYMBOLIC, Proxy, SymbolicNumberError, TraceError, users_origin
from graph_builder.frontends.torch.tracing.python_builtins import Namespace
from graph_builder.frontends.torch.tracing.tape import Tape
from graph_builder.frontends.torch.tracing.torch_functions import UncapturableError
from graph_builder.frontends.torch.tracing.tracer import Tracer

_PLAIN_LEAVES = (torch.Tensor, int, float, str, type(None), torch.dtype, torch.device)
_READ_DATA = frozenset([aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.allclose])
_PRODUCTS = frozenset(
    getattr(aten, name)
    for name in "addmm bmm conv1d conv2d conv3d conv_transpose2d linear matmul mm scaled_dot_product_attention".split()
)
_UPDATE_STATISTICS = frozenset([aten.batch_norm, aten.native_batch_norm, aten.instance_norm])
_MOST_MULTIPLICATIONS = 2**26  # about, in a product that is computed


def capture(example: Example, output_names: Sequence[str] | None, opset: int) -> Conversion | None:
    """Gives None or raises a `TraceError` if the module is not plain, as with `torch.cond` or a write to a buffer."""
    dims = [axis.given for each in example.inputs for axis in each.free.values()]
    roots = {each.root.__name__ for each in dims if hasattr(each, "root")}  # of derived ones, such as 2 * batch
    are_plain = all(isinstance(each, _PLAIN_LEAVES) for each in example.leaves)
    if example.has_free_numbers or not are_plain or not roots <= example.sizes.keys():
        return None
    try:
        return _capture(example, output_names, opset)
    except TraceError:
        # The example may have taken a short cut for the size 1. The general case then serves for that too.
        with suppress(TraceError):
            conversion = _capture(example.enlarged(), output_names, opset) if 1 in example.sizes.values() else None
            if conversion and not conversion.checks.failing_at(example.sizes):
                return conversion
        raise


def _capture(example: Example, output_names: Sequence[str] | None, opset: int) -> Conversion | None:
    """A trace starts again if it finds that two sizes are one, or that a file casts a symbolic number."""
    names = {name: name for name in example.sizes}
    with_casts: list[Namespace] = []
    while True:
        tracer = _ModuleTracer(Conversion(opset), example, names)
        try:
            results, spec = tracer.trace(with_casts)
            break
        except UncapturableError:
            raise
        except Exception:
            refusal = tracer.guards.refusal
        if refusal is None:  # torch.export raises it again, if it is the module's own
            return None
        if tracer.equal_sizes:
            kept, dropped = sorted(tracer.equal_sizes, key=list(names).index)
            names = {name: kept if new == dropped else new for name, new in names.items()}
        elif isinstance(refusal, SymbolicNumberError) and not any(each is refusal.namespace for each in with_casts):
            with_casts.append(refusal.namespace)
        else:
            raise refusal

    def guards_at(sizes: dict[str, int]) -> list[Condition]:
        """A trace that stops early, as for `n == 1`, has its guards so far."""
        other = example.resized({name: sizes[new] for name, new in names.items() if new in sizes})
        again = _ModuleTracer(Conversion(opset), other, names)
        with suppress(Exception):
            again.trace(with_casts)
        return [condition for condition, _ in again.assumed.values()]

    if not tracer.conversion.failures:
        probe = Probe(tracer.conversion, example, tracer.tape.replay, guards_at)
        add_guards(tracer.conversion, tracer.assumed.values(), probe)
        declare_outputs(tracer.conversion, results, spec, output_names)
    return tracer.conversion


class _ModuleTracer(Tracer):
    def __init__(self, conversion: Conversion, example: Example, names: dict[str, str]) -> None:
        super().__init__(conversion, convert_call)
        self.assumed: dict[object, Guard] = {}
        self.equal_sizes: tuple[str, str] | None = None  # two that must be one, from the start
        self._example, self._names = example, names
        self._modules = [""]  # the paths of the modules that are running
        self._outside: dict[int, Alias] = {}  # the tensors that are no proxies
        self._numpy = NumpyMemory(conversion)

    def trace(self, with_casts: Sequence[Namespace]) -> tuple[list[Any], Any]:
        example, conversion = self._example, self.conversion
        declarations = [(each.name, each.tensor.dtype, each.shape(self._names)) for each in example.inputs]
        values = declare_inputs(conversion.g, declarations)
        conversion.weights.name(state := list(example.named_tensors()))
        for value, each in zip(values, example.inputs, strict=True):
            for bound in each.bounds(value.shape):
                conversion.checks.add(bound, f"dynamic_shapes says that {bound}")
        inputs = [Alias(value, each.tensor.clone()) for value, each in zip(values, example.inputs, strict=True)]
        self.tape = Tape(inputs)
        with restoring(example.module), self._numpy.restoring(), self._following_modules():
            with as_if_exporting(example.module, self.guards, with_casts):
                returned = self.run(example.call, self.proxies(inputs))
            self._numpy.before_reads(self.tracked(pytree.tree_leaves(returned)))
            assigned = dict(example.named_tensors())
            conversion.state = [name for name, each in state if not _is_unchanged(assigned.get(name), each)]
        leaves, spec = pytree.tree_flatten(returned)
        if not all(isinstance(each, (*_PLAIN_LEAVES, *SYMBOLIC)) for each in leaves):
            self.guards.refuse("it returns an object that torch cannot flatten.")
        asserted = [(condition, None) for condition, _ in conversion.checks.pending.values()]
        for condition, line in (*self.assumed.values(), *asserted):
            if _fixes_a_size(condition) and condition.symbols <= conversion.input_symbols:
                self.guards.refuse(f"it needs {condition}{by_line(line)}, which fixes a free size.")
        results = self.tracked(leaves)
        self.tape.finish(results)
        return results, spec

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            op is aten.lift_fresh.default
            and type(args[0]) is torch.Tensor
            and not args[0].untyped_storage().resizable()
        ):
            return self.proxies(self._numpy.add(args[0]))
        return super().__torch_dispatch__(op, types, args, kwargs)

    def call(self, op: Operator, arguments: list[Any]) -> Any:
        if op is aten.lift_fresh.default:  # the result of torch.tensor, which is the module's to write to
            op = aten.clone.default
            arguments = [*arguments, None]
        self._numpy.before_reads(arguments)
        is_constant = torch.Tag.nondeterministic_seeded not in op.tags and all(map(_is_constant, flattened(arguments)))
        if is_constant and op.overloadpacket in _READ_DATA:
            return run_on_examples(op, arguments)
        self._refuse_outside_writes(op, arguments)
        with self.conversion.at(self._modules[-1], users_origin()):
            results = super().call(op, arguments)
        self._numpy.after_writes(written_by(op, arguments))
        self.tape.record(op, arguments, results)
        for each in flattened([results, written_by(op, arguments)]):
            if type(each) is Alias:
                # A constant's view at a free position varies. Its base is then taken to vary too.
                each.base.is_constant = is_constant
                for size in each.read().shape:
                    if isinstance(size, Dim) and size.atom and size.atom.kind == "broadcast":
                        self._unify(*size.atom.args[:2])
        return results

    def example(self, op: Operator, arguments: list[Any]) -> Any:
        """A large product gives zeros, since the values that depend on the inputs decide nothing."""
        if op.overloadpacket not in _PRODUCTS or all(map(_is_constant, flattened(arguments))):
            return run_on_examples(op, arguments)
        a, b = sorted((each.example for each in arguments if type(each) is Alias), key=torch.numel)[:-3:-1]
        if a.numel() * b.numel() < _MOST_MULTIPLICATIONS * max(b.shape):
            return run_on_examples(op, arguments)
        on_meta = [torch.empty_like(each.example, device="meta") if type(each) is Alias else each for each in arguments]
        return torch.zeros_like(run_on_examples(op, on_meta), device=a.device)

    def constant(self, tensor: Any) -> Alias:
        if id(tensor) not in self._outside:
            self._outside[id(tensor)] = super().constant(tensor)
            self._outside[id(tensor)].is_constant = True
        return self._outside[id(tensor)]

    def on_guard(self, condition: Condition) -> None:
        if condition.key() not in self.assumed:
            self.assumed[condition.key()] = condition, users_origin().line

    def on_assertion(self, holds: Truth | Var, path: str) -> None:
        """Those of torch's C++ are about the arguments of a call, which its converter is given too."""
        if not path.endswith((".h", ".cpp")):
            if isinstance(holds, Condition) and holds.relation == "==":
                self._unify(holds.left, holds.right)
            is_readable = isinstance(holds, Condition) and holds.symbols <= self.conversion.input_symbols
            reason = holds if is_readable else "what was true of the example"
            self.conversion.checks.add(holds, f"the model asserts {reason}{by_line(users_origin().line)}")

    def _unify(self, a: object, b: object) -> None:
        """Two free sizes that meet are taken to be one, as torch.export takes them, unless the user named both."""
        first, second = str(a), str(b)
        sizes = self._example.sizes
        if first in sizes and sizes[first] == sizes.get(second) and not self._example.named_sizes >= {first, second}:
            self.equal_sizes = self.equal_sizes or (first, second)
            self.guards.refuse(f"{first} and {second} are one size.")

    def _refuse_outside_writes(self, op: Operator, arguments: list[Any]) -> None:
        written = written_by(op, arguments)
        if op.overloadpacket in _UPDATE_STATISTICS and arguments[5]:  # in training, though their schemas do not say so
            written = flattened(arguments[3:5])
        if any(each and id(each.base.example) in self._outside for each in written):
            self.guards.refuse("it writes to a tensor of the module.")

    @contextmanager
    def _following_modules(self) -> Iterator[None]:
        def leave(*_: object) -> None:
            self._modules.pop()

        with ExitStack() as hooks:
            for path, module in self._example.module.named_modules():
                if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
                    continue
                enter = module.register_forward_pre_hook(lambda *_, path=path: self._modules.append(path), prepend=True)
                hooks.enter_context(enter)
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
            yield


def _is_constant(item: object) -> bool:
    return item.base.is_constant if type(item) is Alias else type(item) is not Number


def _is_unchanged(now: Any, before: Any) -> bool:
    """`self.table = self.table.to(device)` assigns a proxy with the same elements."""
    return now is before or (type(now) is Proxy and now.alias.base.is_constant and now.alias.example.equal(before))


def _fixes_a_size(condition: Condition | Var) -> TypeGuard[Condition]:
    """As `n == 3` does, and `n <= 1`."""
    if isinstance(condition, Var) or type(condition.right) is not int or not (line := linear(condition.left)):
        return False
    return condition.relation == "==" or (line[1] > 0 and excluded_size(~condition) is not None)
