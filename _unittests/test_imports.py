import graphlib
import subprocess
import sys

import pytest


def test_no_modules_import_each_other_in_a_circle():
    grimp = pytest.importorskip("grimp")  # import-linter brings it
    graph = grimp.build_graph("graph_builder", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_what_building_does_not_need_loads_on_use():
    program = "import sys, graph_builder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    later = "numpy transforms rewrite analysis quantization run show passes.rules ops.standard.softmax".split()
    assert "graph_builder.emit" in loaded
    assert [name for name in later if f"graph_builder.{name}" in loaded] == []
    assert not {"onnxruntime", "torch", "scipy"} & set(loaded)


def test_an_export_loads_only_the_operators_and_workarounds_that_it_needs():
    program = """
import sys, graph_builder as gb
g = gb.GraphBuilder()
g.output(gb.op.Softmax(g.input("x", "float32", ("n", 4))))
g.to_onnx()
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "graph_builder.ops.standard.softmax" in loaded
    unused = "recurrent pooling quantization".split()
    assert [name for name in unused if f"graph_builder.ops.standard.{name}" in loaded] == []
    assert not [name for name in loaded if name.startswith("graph_builder.emit.workarounds.openvino.")]


def test_a_simple_trace_loads_little_and_asks_no_module_for_what_it_lacks():
    program = """
import sys, types, numpy as np, graph_builder as gb
sys.modules["bottleneck"] = library = types.ModuleType("bottleneck")
library.__getattr__ = lambda name: name.startswith("__") or sys.exit(name)
gb.trace(lambda x: np.tanh(x + 1))(gb.GraphBuilder().input("x", "float32", ("n", 4)))
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"graph_builder.run.fetch", "graph_builder.transforms.batching"} & set(loaded)


def test_each_public_name_loads_without_the_optional_libraries():
    program = """
import sys
sys.modules.update(dict.fromkeys("torch transformers sklearn pandas scipy onnxruntime".split()))
from graph_builder import *
try:
    from_torch(abs)
except UnsupportedError as error:
    print(error)
"""
    assert "pip install torch" in subprocess.check_output([sys.executable, "-c", program], text=True)
