import re
from pathlib import Path

from oracle import op_types

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readme_runs_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,), names = re.findall(r"```python\n(.*?)```", README, re.DOTALL), {}
    exec(code, names)
    assert op_types(names["smaller"])[-1] == "Gelu"


def test_the_readme_links_to_files_that_exist():
    targets = re.findall(r'(?:\]\(|src=")([^)"#]+)', README)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
