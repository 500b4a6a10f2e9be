"""Models that look inside strings give ONNX Runtime's answers."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import (
    DictionaryType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

WORDS = ["the", "The", "box", "late", "LATE", "fine", "a", "x_1", "don't", "Été", "straße", "42"]
ODD = [
    "",
    " ",
    "the",
    "  a  b ",
    "ÉTÉ İ ß 日本語",
    "a.b,c;;d",
    "{x} [y] <z> a&b ~",
    "ab\nabc\tabcd",
]


def sentences(random, count):
    texts = [" ".join(random.choice(WORDS, random.integers(1, 9))) for _ in range(count)]
    return np.array(texts, object)


def assert_agrees(microtome, model, feed, **placement):
    file = model.SerializeToString()
    theirs, ours = onnxruntime.InferenceSession(file), microtome.InferenceSession(file, **placement)

    def describe(ports):
        return [(port.name, port.type) for port in ports]

    assert describe(ours.get_inputs()) == describe(theirs.get_inputs())
    assert describe(ours.get_outputs()) == describe(theirs.get_outputs())
    for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (TfidfVectorizer(ngram_range=(1, 3)), {}),
        (
            TfidfVectorizer(sublinear_tf=True, norm="l1", lowercase=False),
            {"tokenexp": r"\b\w\w+\b"},
        ),
        (TfidfVectorizer(ngram_range=(2, 2), use_idf=False), {"locale": "C.UTF-8"}),
        (CountVectorizer(binary=True), {"separators": [" ", "[.,;]"]}),
        (CountVectorizer(analyzer="char", ngram_range=(1, 2)), {}),
        (CountVectorizer(stop_words=["the"]), {"keep_empty_string": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:The conversion of CountVectorizer")
def test_a_text_classifier(microtome, random, vectorizer, options):
    pipeline = make_pipeline(vectorizer, LogisticRegression())
    pipeline.fit(sentences(random, 60), random.choice(["good", "bad", "so-so"], 60))
    options = {id(vectorizer): {"locale": "C"} | options, id(pipeline[1]): {"zipmap": False}}
    model = to_onnx(
        pipeline, initial_types=[("text", StringTensorType([None, 1]))], options=options
    )

    for texts in (sentences(random, 1), np.append(sentences(random, 70), ODD), np.array([""])):
        assert_agrees(microtome, model, {"text": texts.astype(object)[:, None]})


def test_columns_of_text_beside_categories_and_numbers(microtome, random, placement):
    def draw(count):
        colours = random.choice(["red", "green", "blue"], count).astype(object)
        words = np.column_stack([sentences(random, count), colours, sentences(random, count)])
        return {"words": words, "size": random.standard_normal((count, 1), np.float32)}

    columns = make_column_transformer(
        (TfidfVectorizer(), 0),
        (OneHotEncoder(), [1]),
        (CountVectorizer(), 2),
        (StandardScaler(), [3]),
    )
    pipeline = make_pipeline(columns, LogisticRegression())
    pipeline.fit(np.column_stack(list(draw(60).values())), random.integers(0, 2, 60))

    types = [("words", StringTensorType([None, 3])), ("size", FloatTensorType([None, 1]))]
    options = {kind: {"locale": "C"} for kind in (TfidfVectorizer, CountVectorizer)}
    options[LogisticRegression] = {"zipmap": False}
    model = to_onnx(pipeline, initial_types=types, options=options)
    assert_agrees(microtome, model, draw(9), **placement)


def test_hashed_features(microtome):
    types = [("x", StringTensorType([None, 2]))]
    model = to_onnx(FeatureHasher(16, input_type="string", dtype=np.float32), initial_types=types)
    assert_agrees(microtome, model, {"x": np.array(WORDS + ODD, object).reshape(-1, 2)})


@pytest.mark.parametrize(
    ("keys", "key_type"),
    [(["a", "b", "c", "new"], StringTensorType), ([7, -2, 30, 5], Int64TensorType)],
)
def test_a_dictionary_of_features(microtome, random, keys, key_type):
    rows = [{key: random.random() for key in keys[index % 3 : 3]} for index in range(30)]
    pipeline = make_pipeline(DictVectorizer(sparse=False), LogisticRegression()).fit(
        rows, [0, 1] * 15
    )
    types = [("x", DictionaryType(key_type([1]), FloatTensorType([1])))]
    model = to_onnx(pipeline, initial_types=types, options={"zipmap": False})

    for row in (rows[0], {keys[3]: 2.0, keys[1]: -1.5}):
        assert_agrees(microtome, model, {"x": row})


def one_node(operator, outputs=(TensorProto.STRING,), rank=1, before=(), **attributes):
    names = [f"y{index}" for index in range(len(outputs))]
    source = before[-1].output if before else ["x"]
    nodes = [*before, helper.make_node(operator, source, names, **attributes)]
    x = helper.make_tensor_value_info("x", TensorProto.STRING, [None] * rank)
    results = [
        helper.make_tensor_value_info(*pair, None) for pair in zip(names, outputs, strict=True)
    ]
    domains = {"": 20, "com.microsoft": 1, "ai.onnx.ml": 3}
    opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
    graph = helper.make_graph(nodes, "text", [x], results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def tokenizer(mark=0, mincharnum=1, **cut):
    settings = {"mark": mark, "mincharnum": mincharnum, "pad_value": "#"}
    return one_node("Tokenizer", domain="com.microsoft", **settings, **cut)


PATTERNS = [r"\w+", r"a|ab|abc", r"[^\s\d]+?", r"\pL{2,}", r"(?i)été|\W", r"[[:alpha:]&&[~]+"]
PATTERNS += [r"{x}|\<z\>", r"\Q[y]\E|\Bb", r"^.|.$", r"b*", r"[]a-c]+", "."]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_regular_expressions_mean_what_they_do_to_re2(microtome, pattern):
    feed = {"x": np.array(WORDS + ODD, object)}
    assert_agrees(microtome, tokenizer(tokenexp=pattern), feed)
    assert_agrees(microtome, tokenizer(mark=1, separators=[" ", pattern]), feed)
    assert_agrees(microtome, one_node("RegexFullMatch", [TensorProto.BOOL], pattern=pattern), feed)


def test_short_tokens_are_dropped(microtome):
    for cut in ({"tokenexp": r"\S+"}, {"separators": [" +", ","]}):
        for texts in (WORDS + ODD, ["a", ""]):
            assert_agrees(microtome, tokenizer(1, 3, **cut), {"x": np.array(texts, object)})


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("case", ["NONE", "LOWER", "UPPER"])
def test_case_and_stop_words(microtome, case, locale):
    for is_sensitive in (0, 1):
        model = one_node(
            "StringNormalizer",
            case_change_action=case,
            is_case_sensitive=is_sensitive,
            locale=locale,
            stopwords=["the", "été"],
        )
        for texts in (WORDS + ODD, ["the"]):
            assert_agrees(microtome, model, {"x": np.array(texts, object)})


@pytest.mark.parametrize(
    "settings", [{}, {"maxsplit": 1}, {"delimiter": " ", "maxsplit": 2}], ids=str
)
def test_splitting(microtome, settings):
    model = one_node("StringSplit", [TensorProto.STRING, TensorProto.INT64], **settings)
    assert_agrees(microtome, model, {"x": np.array(ODD, object)})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_with_skips_and_weights(microtome, random, mode):
    model = one_node(
        "TfIdfVectorizer",
        [TensorProto.FLOAT],
        rank=2,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_strings=list("ab" + "abbaca" + "abcaaa"),
        ngram_counts=[0, 2, 8],
        ngram_indexes=[3, 0, 6, 1, 5, 2, 4],
        weights=random.random(7).tolist(),
    )
    assert_agrees(microtome, model, {"x": random.choice(list("abcd"), (9, 12)).astype(object)})


def test_what_the_client_cannot_compute_is_refused_by_name(microtome):
    turn = helper.make_node("Transpose", ["x"], ["turned"], "turn")
    refusals = {
        'Transpose node "turn"': one_node("StringNormalizer", before=[turn]),
        "regular expression": tokenizer(tokenexp="(?<=a)b"),
    }
    for message, model in refusals.items():
        with pytest.raises(microtome.Error, match=message):
            microtome.InferenceSession(model.SerializeToString())
