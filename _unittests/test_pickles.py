import pickle

import pytest

# A pickle refers to a class by its module, so these classes stay where a release had them.
RELEASED = [
    "analysis.comparing.Comparison",
    "analysis.differences.Difference",
    "analysis.profiling.Row",
    "analysis.profiling.Total",
    "builder.compat.node_patterns.NodePattern",
    "builder.facade.GraphBuilder",
    "dims.conditions.Condition",
    "ir.value.Value",
    "passes.options.OptimizationOptions",
    "passes.report.Report",
    "quantization.report.QuantizationReport",
    "tensors.Tensor",
]


@pytest.mark.parametrize("path", RELEASED)
def test_a_class_is_found_where_released_pickles_look_for_it(path):
    module, _, name = f"graph_builder.{path}".rpartition(".")
    assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name
