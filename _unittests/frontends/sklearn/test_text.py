"""Text is lowered and split as Python does it."""

import random
import re

import numpy as np
import pytest

pytest.importorskip("sklearn")
from like_sklearn import assert_like_sklearn
from oracle import run, runtime
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
    strip_accents_ascii,
    strip_accents_unicode,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import graph_builder as gb
from graph_builder.frontends.sklearn.text.strings import normalized

PIECES = [
    *"the The THE and of cat Cat dog's x I 42 3.14 a_b e-mail #tag naïve NAÏVE Straße İstanbul ΟΔΟΣ ΣΑΣ Σ οδος".split(),
    *"Привет 東京 한국어 ǅ ﬁn ™ ½ ٣٤ \u212a e\u0301 😀 𝐀𝐁 ʰ ' . , ! - : \0".split(),
    *[" "] * 25,
    *["  ", "\n", "\t", "\xa0", "\x1c", "\u2003", "\xad"],
]


def documents(count, seed=0):
    rng = random.Random(seed)
    return [*("".join(rng.choices(PIECES, k=rng.randrange(25))) for _ in range(count)), "", "?"]


@pytest.mark.parametrize("accents", [None, "unicode", "ascii"])
@pytest.mark.parametrize("lowers", [True, False])
def test_every_character_is_normalized_as_in_python(lowers, accents):
    characters = [chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[start : start + 50]) for start in range(0, len(characters), 50)]
    rng = random.Random(0)
    texts += ["".join(rng.choices("ΣΣΣΑa ʰ'.\u0301\xad1İ", k=rng.randrange(7))) for _ in range(2000)]
    g = gb.GraphBuilder(21)
    g.output(normalized(g.input("x", object, ("n",)), lowers, accents), "y")
    strip = {None: str, "unicode": strip_accents_unicode, "ascii": strip_accents_ascii}[accents]
    assert run(g, x=np.array(texts, object))[0].tolist() == [strip(each.lower() if lowers else each) for each in texts]


@pytest.mark.parametrize("seed", range(18))
def test_vectorizers_with_drawn_settings(seed):
    rng = random.Random(seed)
    kind = [CountVectorizer, TfidfVectorizer, HashingVectorizer][seed % 3]
    choices = {
        "analyzer": [["word", "word", "word", "word", "char", "char_wb"][seed // 3 % 6]],
        "lowercase": [True, True, False],
        "strip_accents": [None, "unicode", "ascii"],
        "ngram_range": [(1, 1), (1, 2), (2, 3), (1, 3), (4, 5)],
        "binary": [False, False, True],
        "dtype": [np.float32, np.float64],
    }
    if choices["analyzer"] == ["word"]:
        choices["stop_words"] = [None, "english", ["cat", "οδος"]]
    if kind is not CountVectorizer:
        choices["norm"] = ["l1", "l2", None]
    if kind is HashingVectorizer:
        choices |= {"n_features": [7, 1024], "alternate_sign": [True, False]}
    else:
        choices["max_features"] = [None, 40]
    if kind is TfidfVectorizer:
        choices |= {name: [True, False] for name in ("sublinear_tf", "use_idf", "smooth_idf")}
    vectorizer = kind(**{name: rng.choice(values) for name, values in choices.items()}).fit(documents(60, seed))
    assert_like_sklearn(vectorizer, documents(90, seed), tolerance=1e-6)


@pytest.mark.parametrize(
    "pattern",
    [
        *r"\S+ [^,]+ \w+|[^\w\s] \b\w+\b \b[a-zA-Z]{3,}\b \b[^\d\W]+\b (?a)\b\w\w+\b (?i)[a-z]+ #?\w+ .".split(),
        *r"\d+(?:\.\d+)? \b\w+(?:['-]\w+)*\b \b(\w{2,})\b \b\w*[a-z]\w*\b \b(?:the|then|cat)\b #\w+\b".split(),
    ],
)
def test_patterns(pattern):
    assert_like_sklearn(CountVectorizer(token_pattern=pattern, lowercase=False).fit(documents(80)), documents(100))


@pytest.mark.parametrize("pattern", r"a|ab \w+? \w* (?<=a)\w+ ^\w+ a(\w+) \b[\w']+\b \b\w \w\b (?:\w\w)+\b".split())
def test_a_pattern_that_would_match_otherwise_is_refused(pattern):
    pipeline = make_pipeline(CountVectorizer(token_pattern=pattern)).fit(["ab abc a'b"])
    with pytest.raises(gb.UnsupportedError, match=f"'countvectorizer'.*{re.escape(repr(pattern))}"):
        gb.from_sklearn(pipeline, ["ab"])


def random_pattern(rng, depth=0):
    def item():
        is_group = depth < 2 and rng.random() < 0.25
        options = (random_pattern(rng, depth + 1) for _ in range(rng.randint(1, 2)))
        atom = f"(?:{'|'.join(options)})" if is_group else rng.choice([r"\w", r"\w", "a", "é", "-", "[a-]", r"\W"])
        return atom + rng.choice(["", "", "+", "+", "*", "?", "{2}", "{1,2}"])

    body = "".join(item() for _ in range(rng.randint(1, 3)))
    return body if depth else rng.choice(["", r"\b"]) + body + rng.choice(["", r"\b"])


def test_a_random_pattern_is_refused_or_right():
    rng, accepted = random.Random(0), 0
    texts = ["".join(rng.choices("aaéb- ", k=rng.randrange(12))) for _ in range(200)]
    for pattern in (random_pattern(rng) for _ in range(60)):
        vectorizer = HashingVectorizer(token_pattern=pattern, lowercase=False, n_features=256, norm=None)
        try:
            assert_like_sklearn(vectorizer, texts)
            accepted += 1
        except gb.UnsupportedError:
            continue
    assert accepted >= 8


def test_functions_on_strings():
    assert_like_sklearn(CountVectorizer(analyzer=str.split).fit(documents(30)), documents(40))
    assert_like_sklearn(CountVectorizer(tokenizer=str.split, token_pattern=None).fit(documents(30)), documents(40))
    with pytest.raises(gb.UnsupportedError, match="its preprocessor is Python code"):
        gb.from_sklearn(CountVectorizer(preprocessor=lambda text: text[1:]).fit(["abc"]), ["abc"])


def test_a_wide_vocabulary_is_never_dense():
    texts = documents(3000)
    steps = HashingVectorizer(n_features=2**20, norm=None), TfidfTransformer(), LogisticRegression(max_iter=2, tol=1e9)
    pipeline = make_pipeline(*steps).fit(texts[:50], np.arange(50) % 2)
    pipeline[-1].coef_ = np.random.default_rng(0).normal(size=(1, 2**20))
    model = assert_like_sklearn(pipeline, texts)
    assert runtime(model).run(None, {"X": np.empty(0, object)})[1].shape == (0, 2)
