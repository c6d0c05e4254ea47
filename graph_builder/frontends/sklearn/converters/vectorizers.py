"""The vectorizers of text. Their results are sparse, so a run's cost does not grow with the vocabulary."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.frontends.sklearn.converters import scalers
from graph_builder.frontends.sklearn.dispatch import convert
from graph_builder.frontends.sklearn.frames import Frame, is_text
from graph_builder.frontends.sklearn.operands import floats, lookup
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.text.patterns import translate
from graph_builder.frontends.sklearn.text.strings import CHARACTER, Tokens, contrib, lengths, normalized, split

_KNOWN = ("tokenizer", str.split), ("preprocessor", str.lower)


def _documents(estimator: Any, x: Var | Frame) -> Var:
    if isinstance(x, Frame) and x.is_series:
        x = x.columns[0].values if x.columns[0].joined is None else x.columns[0].joined
    if isinstance(x, Frame) or x.ndim != 1 or not is_text(x):
        raise DTypeError("it needs one column of texts. In a ColumnTransformer, give the column's name without a list.")
    if estimator.input != "content":
        raise UnsupportedError(f"a model cannot read files, as input={estimator.input!r} asks.")
    return x


def _terms(estimator: Any, texts: Var) -> Tokens:
    """What `build_analyzer` gives for each text, in any order."""
    if estimator.analyzer is str.split:
        return _words(texts, r"\S+")
    is_by_word, lowers = estimator.analyzer == "word", estimator.preprocessor is str.lower
    for name in (
        "analyzer",
        *["tokenizer"] * is_by_word,
        "preprocessor" if estimator.preprocessor else "strip_accents",
    ):
        if callable(function := getattr(estimator, name)) and (name, function) not in _KNOWN:
            raise UnsupportedError(f"its {name} is Python code on strings, which cannot be converted.")
    texts = normalized(texts, lowers or estimator.lowercase, None if lowers else estimator.strip_accents)
    if is_by_word:
        words = _words(texts, r"\S+" if estimator.tokenizer else estimator.token_pattern)
        if stop_words := estimator.get_stop_words():
            words = words.kept(lookup(words.strings, sorted(stop_words), [0] * len(stop_words)) < 0)
        return _ngrams(words, estimator.ngram_range, " ")
    if estimator.analyzer == "char":
        characters = _words(texts, r"\s+|\S")
        is_run = op.RegexFullMatch(characters.strings, pattern="(?s)..+")
        return _ngrams(Tokens(xp.where(is_run, " ", characters.strings), characters.owners), estimator.ngram_range, "")
    words = _words(texts, r"\S+")
    padded = " " + words.strings + " "
    inner = _ngrams(split(padded, CHARACTER), estimator.ngram_range, "")
    terms = Tokens(inner.strings, op.Gather(words.owners, inner.owners))
    shortest = estimator.ngram_range[0]  # a word that is shorter counts as it is
    return _together([terms, Tokens(padded, words.owners).kept(lengths(padded) < shortest)]) if shortest > 3 else terms


def _words(texts: Var, pattern: str) -> Tokens:
    translated = translate(pattern)
    words = split(texts, translated.tokens)
    return words.kept(op.RegexFullMatch(words.strings, pattern=translated.filter)) if translated.filter else words


def _ngrams(tokens: Tokens, sizes: tuple[int, int], separator: str) -> Tokens:
    shortest, longest = sizes
    grams, found = tokens.strings, [tokens] * (shortest == 1)
    suffixes = separator + grams if separator else grams
    for n in range(2, longest + 1):
        grams = grams[:-1] + suffixes[n - 1 :]
        if n >= shortest:
            owners = tokens.owners[: 1 - n]
            found.append(Tokens(grams, owners).kept(op.Equal(owners, tokens.owners[n - 1 :])))
    return _together(found)


def _together(parts: list[Tokens]) -> Tokens:
    return Tokens(*(op.Concat(*each, axis=0) for each in zip(*parts, strict=True))) if parts[1:] else parts[0]


def _counted(estimator: Any, texts: Var, rows: Var, columns: Var, width: int, signs: Var | None = None) -> Sparse:
    """How often each pair of a row and a column occurs, or the sum of its signs."""
    cells = rows * width + columns  # sorted with TopK, which is several times as fast as Unique
    cells, order = op.TopK(cells, op.Shape(cells), largest=0)
    ends = op.NonZero(cells != op.Concat(cells, [-1], axis=0)[1:])[0]
    totals = ends + 1 if signs is None else op.Gather(op.CumSum(op.Gather(signs, order), 0), ends)
    counts = xp.ones_like(totals) if estimator.binary else totals - op.Concat([0], totals, axis=0)[:-1]
    cells = op.Gather(cells, ends)
    rows = op.Div(cells, width)
    return Sparse.from_entries(counts.astype(estimator.dtype), rows, cells - rows * width, (texts.shape[0], width))


@converts("CountVectorizer TfidfVectorizer", "transform", takes=(Frame,), handles_nan=True)
def count_vectorizer(estimator: Any, method: str, x: Var | Frame) -> Any:
    texts, vocabulary = _documents(estimator, x), estimator.vocabulary_
    terms = _terms(estimator, texts)
    columns = lookup(terms.strings, vocabulary, vocabulary.values())
    rows, columns = (op.Compress(each, columns >= 0, axis=0) for each in (terms.owners, columns))
    counts = _counted(estimator, texts, rows, columns, len(vocabulary))
    return convert(estimator._tfidf, method, counts) if hasattr(estimator, "_tfidf") else counts


@converts("HashingVectorizer", "transform", takes=(Frame,), handles_nan=True)
def hashing_vectorizer(estimator: Any, method: str, x: Var | Frame) -> Sparse:
    texts, width = _documents(estimator, x), estimator.n_features
    terms = _terms(estimator, texts)
    hashes = contrib.MurmurHash3(terms.strings, positive=0, seed=0).astype(np.int64)
    signs = xp.where(hashes < 0, -1, 1) if estimator.alternate_sign else None
    return _unit_rows(
        _counted(estimator, texts, terms.owners, op.Mod(abs(hashes), width), width, signs), estimator.norm
    )


@converts("TfidfTransformer", "transform", takes=(Sparse,))
def tfidf(estimator: Any, method: str, x: Var | Sparse) -> Sparse:
    counts = floats(Sparse.of(x))
    if estimator.sublinear_tf:
        counts = counts.map(lambda values: xp.where(values == 0, 0, xp.log(values) + 1))
    if hasattr(estimator, "idf_"):
        counts = counts.map(lambda values, idf: (values * idf).astype(values.dtype), estimator.idf_)
    return _unit_rows(counts, estimator.norm)


def _unit_rows(x: Sparse, norm: str | None) -> Sparse:
    return x if norm is None else scalers.normalized(floats(x), norm)
