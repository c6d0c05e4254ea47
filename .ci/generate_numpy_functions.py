"""Writes the manual's list of NumPy's functions from their registry. With --check, fails if the page is out of date."""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from graph_builder.dsl.numpy_dispatch import INSTEAD, find, function_names, public_name
from graph_builder.numpy.ufuncs.type_resolution import BINARY

TARGET = Path(__file__).parents[1] / "_doc" / "numpy_functions.md"
TEMPLATE = Path(__file__).with_name("numpy_functions.md.in")
FAMILIES = {
    "Element by element": "ufuncs elementwise comparing bits",
    "Creating": "creating grids",
    "Arranging": "arranging joining padding resizing sliding",
    "Sums and statistics": "reducing accumulating statistics quantiles skipping_nan histograms applying",
    "Sorting, searching and sets": "sorting sets selecting indexing",
    "Products and numerics": "products einsum calculus signals polynomials",
    "Strings": "strings",
    "Fourier transforms": "fft",
    "Linear algebra": "linalg",
}
SCIPY = {"erf", "erfc", "expit", "log_expit", "logit", "ndtr", "xlogy"}
INTERNAL = {"getitem", "at", "at[...]", "complex", "complex_from_parts"}
EIGENVALUES = ("linalg.eig", "linalg.eigvals", "roots")  # registered only to say why they cannot work


def module_of(function: Callable[..., object]) -> str:
    return getattr(function, "func", function).__module__.split(".")[2]


def listed(names: list[str] | set[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120)


def page() -> str:
    titles = {module: title for title, modules in FAMILIES.items() for module in modules.split()}
    families, advice = defaultdict(set), defaultdict(list)
    for name in function_names():
        function = find(name)
        is_public = (
            name not in {*INTERNAL, *SCIPY, *EIGENVALUES} and name[0] != "_" and module_of(function) != "array_api"
        )
        if is_public and name.partition(".")[0] not in BINARY:
            families[titles[module_of(function)]].add(public_name(name))
    families[titles["ufuncs"]].update(set(BINARY) - SCIPY)
    for name, sentence in INSTEAD.items():
        advice[sentence].append(f"`{'ufunc.at' if name == 'at' else name}`")
    advice["Whether the result is complex depends on the data. Use np.linalg.eigh."] = [listed(set(EIGENVALUES))]
    return TEMPLATE.read_text().format(
        families="\n\n".join(f"### {title}\n\n{listed(families[title])}" for title in FAMILIES),
        scipy=listed(SCIPY),
        advice="\n".join(f"| {', '.join(names)} | {sentence} |" for sentence, names in advice.items()),
    )


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(page())
    elif TARGET.read_text() != page():
        sys.exit(f"{TARGET.name} is out of date. Run `make generated`.")
