"""A Var finds NumPy's functions through an index, and loads only the module that a call needs."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_index_names_the_module_that_registers_each_function():
    subprocess.run([sys.executable, ROOT / ".ci" / "generate_function_index.py", "--check"], check=True)


def test_a_missing_function_gets_a_suggestion_without_loading_any_module():
    code = """if True:
        import sys
        from graph_builder.dsl.numpy_dispatch import find, missing_function
        assert find("cumsumm") is None
        assert "np.cumsum" in str(missing_function("cumsumm"))
        assert "graph_builder.numpy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
