"""Writes the manual's list of NumPy's functions from their index. With --check, fails if the page is out of date."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from freshness import write_or_check

from graph_builder.dsl.numpy_dispatch import INSTEAD, public_name
from graph_builder.function_index import MODULES

TARGET = Path(__file__).parents[1] / "_doc" / "numpy_functions.md"
TEMPLATE = Path(__file__).with_name("numpy_functions.md.in")
# By folder or module of graph_builder/numpy, the section of NumPy's reference.
SECTIONS = {
    "creation": "Array creation",
    "manipulation": "Array manipulation",
    "indexing": "Indexing",
    "mathematics": "Mathematical functions",
    "logic": "Logic functions",
    "bitwise": "Bit-wise operations",
    "linalg": "Linear algebra",
    "fft": "Fourier transforms",
    "statistics": "Statistics",
    "sorting": "Sorting, searching and counting",
    "sets": "Sets",
    "polynomials": "Polynomials",
    "windows": "Window functions",
    "functional": "Functional programming",
    "data_types": "Data types",
    "strings": "Strings",
}
UNLISTED = ("complex", "ufuncs")  # they extend the functions of the other sections
SCIPY = {"erf", "erfc", "expit", "log_expit", "logit", "ndtr", "xlogy"}
INTERNAL = {"getitem", "at", "at[...]"}
EIGENVALUES = ("linalg.eig", "linalg.eigvals", "roots")  # registered only to say why they cannot work


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120)


def is_public(name: str) -> bool:
    return name not in {*INTERNAL, *EIGENVALUES} and name[0] != "_"


def page() -> str:
    sections: dict[str, set[str]] = {section: set() for section in SECTIONS}
    for module, names in MODULES.items():
        layer, section, *_ = module.split(".")
        if layer == "numpy" and section not in UNLISTED:
            sections[section].update(map(public_name, filter(is_public, names.split())))
    advice = defaultdict(list)
    for name, sentence in INSTEAD.items():
        advice[sentence].append(f"`{'ufunc.at' if name == 'at' else name}`")
    advice["Whether the result is complex depends on the data. Use np.linalg.eigh."] = [listed(EIGENVALUES)]
    return TEMPLATE.read_text().format(
        families="\n\n".join(f"### {title}\n\n{listed(sections[section])}" for section, title in SECTIONS.items()),
        scipy=listed(SCIPY),
        advice="\n".join(f"| {', '.join(names)} | {sentence} |" for sentence, names in advice.items()),
    )


if __name__ == "__main__":
    write_or_check(TARGET, page())
