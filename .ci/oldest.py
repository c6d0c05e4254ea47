"""Prints pip constraints that hold each dependency at its lower bound in pyproject.toml, for `make test-oldest`."""

import re
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
needed = text[text.index("\ndependencies =") : text.index("\ndev =")]
for name, version, marker in re.findall(r'"([\w-]+)>=([\d.]+)(;[^"]*)?"', needed):
    print(f"{name}=={version}{marker}")
