"""Branches and loops of traced code, as `If` and `Loop` nodes.

Each side of a branch and each loop body is traced in a `Region`, which undoes its changes when it ends. Where paths
meet, a `Join` gives each variable, array and container that differs between them a phi, as in SSA form.

| module | job |
|---|---|
| `conditions` | the truth of a traced value, and checks |
| `sites`, `aliases` | where two paths meet; the memory that a merged array may share |
| `phis`, `joins`, `plans` | the phis of numbers and arrays; where they are needed; the nested values around them |
| `choices` | Python objects that differ between paths |
| `mixed_types`, `dict_order` | numbers whose type, and dicts whose order, differs between paths |
| `lists`, `runs` | lists whose length only the run decides, and their items |
| `branches`, `loops` | the two constructs, which the interpreter drives |
| `branch_nodes`, `loop_nodes` | their nodes: `If` or `Where`; `Loop` or batched operators |
| `combinators` | `gb.cond`, `gb.scan`, `gb.fori_loop` and `gb.while_loop` inside a trace |
| `dead_results` | removes the results that nothing reads |
"""

from graph_builder.tracing.control_flow.branches import Branch
from graph_builder.tracing.control_flow.choices import ABSENT
from graph_builder.tracing.control_flow.conditions import check, raise_unless, truth
from graph_builder.tracing.control_flow.loops import Loop, progress, worth_rolling
from graph_builder.tracing.regions import before_write, created, depth, poison
from graph_builder.tracing.unsupported import Conflict

__all__ = [
    "ABSENT",
    "Branch",
    "Conflict",
    "Loop",
    "before_write",
    "check",
    "created",
    "depth",
    "poison",
    "progress",
    "raise_unless",
    "truth",
    "worth_rolling",
]
