"""Splits, lowers and joins vectors of strings."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graph_builder.dsl.control import cond, while_loop
from graph_builder.dsl.namespaces import Operators
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.operands import lookup
from graph_builder.frontends.sklearn.text.characters import around_sigma, as_class, mask_of, named, replacements
from graph_builder.schemas import MICROSOFT

contrib = Operators(None, MICROSOFT, by_var=True)
CHARACTER = "(?s)."


class Tokens(NamedTuple):
    """The tokens of all texts in one vector, in order, and the position of each one's text."""

    strings: Var
    owners: Var

    def kept(self, mask: Var) -> "Tokens":
        return Tokens(*(op.Compress(each, mask, axis=0) for each in self))


def matches(texts: Var, pattern: str) -> Var:
    """A row of matches for each text, padded with "". An extra text keeps the kernel from seeing an empty tensor."""
    padded = op.Concat(texts, np.array([""], object), axis=0)
    found: Var = contrib.Tokenizer(padded, mark=0, mincharnum=1, pad_value="", tokenexp=pattern)
    return found[:-1]


def is_present(strings: Var) -> Var:
    return strings != ""


def split(texts: Var, pattern: str) -> Tokens:
    rows = matches(texts, pattern)
    present = is_present(rows)
    return Tokens(op.Compress(rows, op.Reshape(present, [-1])), op.NonZero(present)[0])


def lengths(texts: Var) -> Var:
    return is_present(matches(texts, CHARACTER)).astype(np.int64).sum(1)


def stripped(texts: Var) -> Var:
    visible = as_class(~named(r"\s"))
    return _joined(matches(texts, f"(?s){visible}(?:.*{visible})?"))


def has_any(texts: Var, parts: Iterable[str], pattern: str) -> Var:
    """Whether a text matches the pattern, with one of the parts for its {}."""
    choices = "|".join("".join(f"\\x{{{ord(character):x}}}" for character in part) for part in parts)
    return op.RegexFullMatch(texts, pattern="(?s)" + pattern.format(f"(?:{choices})"))


def _joined(rows: Var) -> Var:
    """Each step joins neighbours, which halves the width."""

    def halved(parts: Var) -> Var:
        padded = op.Concat(parts, blank, axis=1)
        return op.StringConcat(padded[:, :-1:2], padded[:, 1::2]).with_shape((rows.shape[0], None))

    blank = xp.full_like(rows, "", shape=(rows.shape[0], 1))
    whole = while_loop(lambda parts: op.Shape(parts)[1] > 1, halved, rows)
    return op.Concat(whole, blank, axis=1)[:, 0]


def _ascii_lowered(strings: Var) -> Var:
    """The locale "C" is the one that every machine has. The kernel takes a vector that is not empty."""
    flat = op.Concat(op.Reshape(strings, [-1]), np.array(["."], object), axis=0)
    lowered = op.StringNormalizer(flat, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    return op.Reshape(lowered[:-1], op.Shape(strings), allowzero=1)


def _with_final_sigmas(texts: Var) -> Var:
    """Lowers each capital sigma, which has a form of its own after a letter and before none."""
    cased, skipped = map(as_class, around_sigma())
    parts, counts = op.StringSplit(texts, delimiter="Σ")

    def lowered() -> Var:
        places, last = xp.arange(op.Shape(parts)[1], like=parts), counts[:, None] - 1
        is_skipped = op.RegexFullMatch(parts, pattern=f"{skipped}*")
        ends_cased = op.RegexFullMatch(parts, pattern=f"(?s).*{cased}{skipped}*") | (is_skipped & (places > 0))
        starts_cased = op.RegexFullMatch(parts, pattern=f"(?s){skipped}*{cased}.*") | (is_skipped & (places < last))
        is_final = ends_cased & ~xp.roll(starts_cased, -1, 1)
        sigmas = op.Gather(np.array(["", "σ", "ς"], object), (places < last) * (1 + is_final))
        return _joined(op.StringConcat(parts, sigmas))

    result: Var = cond((counts > 1).any(), lowered, lambda: texts)
    return result


def normalized(texts: Var, lowers: bool, accents: str | None = None) -> Var:
    """After `str.lower`, and without accents. Each character beyond ASCII that changes is split off and looked up."""
    if not lowers and not accents:
        return texts
    texts = _with_final_sigmas(texts) if lowers and accents != "ascii" else texts
    table = replacements(lowers, accents)
    changing = mask_of(table) if accents != "ascii" else named(r"[^\x00-\x7f]")
    pieces = matches(texts, f"{as_class(changing)}|{as_class(~changing)}+")
    same = _ascii_lowered(pieces) if lowers else pieces
    if accents == "ascii":
        same = xp.where(op.RegexFullMatch(pieces, pattern=r"[\x00-\x7f]*"), same, "")
    places = lookup(pieces, table)
    return _joined(op.Where(places < 0, same, op.Gather(np.array([*table.values()], object), places)))
