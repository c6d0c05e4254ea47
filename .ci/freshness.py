"""What the `generate_*.py` scripts share: their command line, and the form of an index."""

import sys
import textwrap
from pathlib import Path


def names_by_module(index: dict[str, list[str]], variable: str = "MODULES") -> str:
    """The source of a dict, with the names for each key in one string."""
    rows = []
    for module, names in sorted(index.items()):
        row = f'    "{module}": "{" ".join(names)}",'
        wrapped = textwrap.indent(textwrap.fill(" ".join(names), 112, break_long_words=False), " " * 8)
        rows.append(row if len(row) <= 120 else f'    "{module}": """\n{wrapped}\n    """,')
    return "\n".join([f"{variable} = {{", *rows, "}\n"])


def write_or_check(target: Path, text: str) -> None:
    """Writes a generated file. With --check it writes nothing, and fails if the file is out of date."""
    if "--check" not in sys.argv:
        target.write_text(text)
    elif target.read_text() != text:
        sys.exit(f"{target.name} is out of date. Run `make generated`.")
