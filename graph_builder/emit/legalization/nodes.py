"""Legalizes the nodes of a model, at its own opset: first for the target's kernels, and then for its faults."""

from enum import Enum, auto
from typing import NamedTuple

from graph_builder.emit.error_context import reason_of
from graph_builder.emit.expansion import replace_node
from graph_builder.emit.inline import inline_calls
from graph_builder.emit.legalization.calls import Legalizer, NoKernelError
from graph_builder.emit.legalization.selection import doubtful_nodes
from graph_builder.emit.legalization.support import has_kernel, older_opset_with_kernel, runs_at, why_no_kernel
from graph_builder.emit.opsets.bodies import state_types
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.recognition import keeping_records
from graph_builder.emit.workarounds.detection import Stage, find_edits, later_stages
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.emit.workarounds.eliminations import stale_declarations
from graph_builder.errors import GraphBuilderError, LimitError, UnsupportedError
from graph_builder.infer import Inference
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.origin import Author
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operators
from graph_builder.targets import NEWEST, default_target, find_target
from graph_builder.targets.target import OLDEST_OPSET, Target

_MOST_ROUNDS = 6  # a node gets at most one workaround in each round


class Severity(Enum):
    ERROR = auto()
    RECENT_ONLY = auto()  # some of the default runtimes run it, so export warns
    STRANDED = auto()  # it ran before the user chose another opset, perhaps for another runtime, so conversion warns


class Failure(NamedTuple):
    """A node that the target runs in no form."""

    message: str
    severity: Severity
    older_opset: int = 0  # at which it has a kernel


class NodeLegalization:
    """One run over a model. With no `target`, it serves the `default`, and spares verbatim nodes where it can."""

    def __init__(self, target: Target | None, workarounds: bool = True, default: Target | None = None) -> None:
        self._chosen, self._workarounds, self._default = target, workarounds, default
        self.failures: list[Failure] = []

    def __call__(self, model: Model, inference: Inference | None = None) -> Model:
        """The model itself if nothing needs to change. Otherwise, an edited copy.

        With the `inference` that has typed its main graph, the model is edited in place.
        """
        if self._chosen is None and model.is_as_loaded():
            return model
        edited = model
        if inference is None or inference.root is not model.graph:
            edited = self._on_a_copy(model)
        elif not self._is_too_old(model):
            self.in_place(model, inference)
        # A function's body has types only once it is inlined, which runtimes do first too.
        flat = inlined(edited) if edited.functions else None
        if flat is None or not self._needs_work(flat):
            return edited
        self.failures.clear()  # they are found again
        if not self.in_place(flat):
            return edited
        flat.functions = flat.functions_used_by(flat.graph)
        return flat

    def _on_a_copy(self, model: Model) -> Model:
        return copy if self._needs_work(model) and self.in_place(copy := model.clone()) else model

    def _target_for(self, model: Model) -> Target:
        return self._chosen or self._default or default_target(Inference(model).opset())

    def _doubtful(self, model: Model) -> list[Node]:
        target = self._target_for(model)
        is_loadable = self._chosen or Inference(model).opset() <= target.opsets[""]
        return list(doubtful_nodes(model, target, every_node=bool(self._chosen))) if is_loadable else []

    def _is_too_old(self, model: Model) -> bool:
        return Inference(model).opset() < OLDEST_OPSET and not self._chosen

    def _needs_work(self, model: Model) -> bool:
        if self._is_too_old(model):
            return False
        faults = self._target_for(model).faults
        return bool(
            self._doubtful(model)
            or (self._workarounds and (any(find_edits(model, faults)) or stale_declarations(model)))
        )

    def in_place(self, model: Model, inference: Inference | None = None) -> bool:
        """Legalizes the main graph and its subgraphs, and says whether they changed."""
        if not self._workarounds and not self._doubtful(model):
            return False
        stale = list(stale_declarations(model)) if self._workarounds else []
        for value in stale:
            value.declare(value.type)
        emitter, changed = Legalizer(model, self._target_for(model)), bool(stale)
        if inference is None or stale:
            emitter.inference.run()  # finds the source of each symbolic size
        else:
            emitter.inference = inference
        with keeping_records(model, model.graph):
            for node in self._doubtful(model):
                changed |= self._legalize(emitter, node)
            refused: set[Node] = set()
            later = later_stages(emitter.target.faults)
            stages = [Stage.REPEATED, *later, Stage.REPEATED] if later else [Stage.REPEATED]
            for stage in stages if self._workarounds else ():
                changed |= self._run_stage(emitter, stage, refused)
        return changed

    def _run_stage(self, emitter: Legalizer, stage: Stage, refused: set[Node]) -> bool:
        changed = False
        for _ in range(_MOST_ROUNDS if stage is Stage.REPEATED else 1):
            found = find_edits(emitter.model, emitter.target.faults, stage)
            edits = [(node, edit) for node, edit, _ in found if node not in refused]
            if not edits:
                break
            for node, edit in edits:
                if node.graph is not None and not self._work_around(emitter, node, edit):
                    refused.add(node)
            changed = True
        return changed

    def _legalize(self, emitter: Legalizer, node: Node) -> bool:
        call = Call.of(node, emitter.inference, writer_for(emitter))
        if call is None:
            domain = f" of the domain {node.domain!r}" if node.domain else ""
            self._fail(node, f"{emitter.target.name} has no operator {node.op_type!r}{domain}.")
        elif self._chosen and _is_better_at_an_older_opset(node, call, self._chosen):
            self._note_missing_kernel(emitter, node, call, why_no_kernel(self._chosen, call, emitter.opset))
        elif node.graph is not None and node not in emitter.inference.problems:
            try:
                replace_node(emitter, node, lambda emitter_, node_: _legal_form(emitter, call))
                return True
            except _LegalAsItIs:
                pass
            except GraphBuilderError as error:
                self._note_missing_kernel(emitter, node, call, reason_of(error))
        return False

    def _note_missing_kernel(self, emitter: Legalizer, node: Node, call: Call, reason: str) -> None:
        newest, source = find_target(NEWEST), node.origin.converted_from
        if self._chosen:
            self._fail(node, reason, older_opset=older_opset_with_kernel(emitter.target, call))
        elif has_kernel(newest, call):
            if node.origin.author is Author.VARS:
                reason = f"only recent releases of onnxruntime run it. Pass target={NEWEST!r} for those."
                self._fail(node, reason, Severity.RECENT_ONLY)
        elif source and runs_at(newest, call, source):
            if any(value.is_needed() for value in node.outputs):
                reason = f"onnxruntime ran the model at opset {source}, and {reason.partition(' ')[2]}"
                self._fail(node, reason, Severity.STRANDED)
        elif node.origin.author is Author.VARS:
            self._fail(node, reason)

    def _work_around(self, emitter: Legalizer, node: Node, edit: Edit) -> bool:
        try:
            _apply(emitter, node, edit)
        except NoKernelError as error:
            if self._chosen:
                return self._fail(node, reason_of(error))
            with emitter.verbatim():  # the node is for another runtime
                _apply(emitter, node, edit)
        except GraphBuilderError as error:
            return self._fail(node, reason_of(error), Severity.ERROR if self._chosen else Severity.RECENT_ONLY)
        return True

    def _fail(self, node: Node, reason: str, severity: Severity = Severity.ERROR, older_opset: int = 0) -> bool:
        self.failures.append(Failure(f"{node.label}: {reason}{node.origin.place}", severity, older_opset))
        return False

    def messages(self, severity: Severity) -> list[str]:
        return [each.message for each in self.failures if each.severity is severity]

    def raise_errors(self) -> None:
        if errors := self.messages(Severity.ERROR):
            more = [f"{len(errors) - 3:,} more nodes do not run either."] * (len(errors) > 4)
            raise UnsupportedError("\n".join([*errors[: 3 if more else 4], *more]))


def _is_better_at_an_older_opset(node: Node, call: Call, target: Target) -> bool:
    """Runtimes fuse quantization into integer kernels, and would not know its body."""
    return has(node, Trait.QUANTIZES) and not has_kernel(target, call) and bool(older_opset_with_kernel(target, call))


class _LegalAsItIs(Exception):  # noqa: N818
    pass


def _legal_form(emitter: Legalizer, call: Call) -> list[Value]:
    inputs, attrs, schema = call.inputs, call.attrs, call.schema
    call.attrs = dict(attrs)
    results = emitter.legalized(call)
    if results is None:
        if call.inputs is inputs and call.attrs.keys() == attrs.keys():
            raise _LegalAsItIs
        with emitter.verbatim():
            results = emitter.call(schema.domain, schema.name, call.inputs, call.attrs, call.count)
    state_types(emitter, call, results, [value.type for value in call.outputs])
    return list(results)


def _apply(emitter: Legalizer, node: Node, edit: Edit) -> None:
    with emitter.inserting_before(node), emitter.atomic():
        edit(Operators(writer_for(emitter)), node)


def inlined(model: Model) -> Model | None:
    """A typed copy without calls of local functions. None if it would be so large that no runtime loads the model."""
    try:
        checked_inlined_size(model)
    except LimitError:
        return None
    flat = model.clone()
    inline_calls(flat, flat.functions_callees_first())
    Inference(flat, conservative=True).run()
    return flat
