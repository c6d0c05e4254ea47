"""Sets of characters, as masks over the code points. Python's own Unicode data decides, and never the runtime's."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache

import numpy as np

from graph_builder.types import Array

COUNT = sys.maxunicode + 1
_SURROGATES = slice(0xD800, 0xE000)
_CHUNK = 256


def _text(codes: Array) -> str:
    return codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def _everything() -> str:
    return _text(np.arange(COUNT))


def matched_by(runs: re.Pattern[str]) -> Array:
    """For a pattern that matches a run of characters from one set."""
    mask = np.zeros(COUNT, bool)
    for match in runs.finditer(_everything()):
        mask[match.start() : match.end()] = True
    return mask


@cache
def named(pattern: str) -> Array:
    return matched_by(re.compile(f"{pattern}+"))


def mask_of(characters: Iterable[str]) -> Array:
    mask = np.zeros(COUNT, bool)
    mask[[*map(ord, characters)]] = True
    return mask


def as_class(mask: Array) -> str:
    """In RE2's syntax."""
    mask = mask.copy()
    mask[_SURROGATES] = False
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    ranges = (f"\\x{{{start:x}}}" + f"-\\x{{{stop - 1:x}}}" * (stop - start > 1) for start, stop in edges.tolist())
    return f"[{''.join(ranges)}]" if len(edges) else r"[^\x00-\x{10ffff}]"


@cache
def replacements(lowers: bool, accents: str | None) -> dict[str, str]:
    """The characters beyond ASCII that change, and what they become. `accents` is the vectorizers' `strip_accents`."""

    def changed(text: str) -> str:
        text = text.lower() if lowers else text
        text = unicodedata.normalize("NFKD", text) if accents else text
        return "".join(each for each in text if not unicodedata.combining(each)) if accents else text

    chunks = (_everything()[start : start + _CHUNK] for start in range(128, COUNT, _CHUNK))
    found = {
        each: new for chunk in chunks if changed(chunk) != chunk for each in chunk if (new := changed(each)) != each
    }
    if accents == "ascii":  # all the others vanish too
        return {each: kept for each, new in found.items() if (kept := new.encode("ascii", "ignore").decode())}
    return found


@cache
def around_sigma() -> tuple[Array, Array]:
    """The letters that have a case, and the characters that the search for one beside a capital sigma skips."""
    codes = np.r_[:0x20000, 0xE0000:0xE1000]  # the other planes have neither
    inside = np.where(codes == ord("İ"), ord("I"), codes)  # whose lower case is two characters

    def makes_final(before: str) -> Array:
        words = np.column_stack(np.broadcast_arrays(ord(before), inside, ord("Σ"), ord(" ")))
        lowered = np.frombuffer(_text(words).lower().encode("utf-32-le", "surrogatepass"), "<u4")
        mask = np.zeros(COUNT, bool)
        mask[codes] = lowered[2::4] == ord("ς")
        return mask

    cased = makes_final(" ")
    return cased, makes_final("A") & ~cased
