"""The optional packages that a frontend needs."""

from importlib.util import find_spec

from graph_builder.errors import UnsupportedError


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise UnsupportedError(f"this needs {' and '.join(missing)}: pip install {' '.join(missing)}")
