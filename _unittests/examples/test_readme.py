import re
from pathlib import Path

import numpy as np
from oracle import op_types, runtime

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readme_runs_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,), names = re.findall(r"```python\n(.*?)```", README, re.DOTALL), {}
    exec(code, names)
    assert "MatMulInteger" in op_types(names["g"].to_onnx())

    x, score = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32), names["score"]
    scores, gradient = runtime(Path("model.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(scores, [score(row) for row in x], atol=2e-3)
    slopes = [(score(x[0] + step) - score(x[0] - step)) / 2e-3 for step in np.eye(64, dtype=np.float32) * 1e-3]
    np.testing.assert_allclose(gradient[0], slopes, atol=5e-4)


def test_the_readme_links_to_files_that_exist():
    targets = re.findall(r'(?:\]\(|src=")([^)"#]+)', README)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
