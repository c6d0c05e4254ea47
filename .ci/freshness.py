"""The command line that the `generate_*.py` scripts share."""

import sys
from pathlib import Path


def write_or_check(target: Path, text: str) -> None:
    """Writes a generated file. With --check it writes nothing, and fails if the file is out of date."""
    if "--check" not in sys.argv:
        target.write_text(text)
    elif target.read_text() != text:
        sys.exit(f"{target.name} is out of date. Run `make generated`.")
