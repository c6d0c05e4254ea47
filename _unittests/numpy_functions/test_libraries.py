import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_einops_scipy_and_scikit_learn_compute_on_vars():
    pytest.importorskip("einops")
    pytest.importorskip("sklearn", minversion="1.9")
    script = Path(__file__).with_name("library_calls.py")
    path = os.pathsep.join(str(folder) for folder in script.parents[1:3])
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": path}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr
