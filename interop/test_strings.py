"""Models with string labels and categories, whose strings the client turns into numbers."""

import csv
import json

import numpy as np
import pytest
from oracle import Oracle, assert_agrees, assert_same
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

LABELS = np.array(["=1+1", "gefährlich", "safe, mostly"])
COLOURS = ["#ff0000", "dark green", "red", "7", "紫"]
CITIES = ["New York", "Oslo", "red"]


def draw_words(random, words, rows):
    return random.choice(words, (rows, 1))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        ensemble.RandomForestClassifier(9, min_samples_leaf=3),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        linear_model.LogisticRegression(),
        linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
        svm.LinearSVC(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_string_labels(microtome, random, classifier, classes):
    rows = random.standard_normal((300, 4), np.float32)
    labels = LABELS[np.digitize(rows[:, 0] + rows[:, 1], [0, 1][: classes - 1])]
    model = to_onnx(clone(classifier).fit(rows, labels), rows[:1])

    assert_agrees(
        microtome, model, lambda count: {"X": random.standard_normal((count, 4), np.float32)}
    )


def mixed_pipeline(random):
    """Imputes and scales two numbers, and imputes and encodes two categories."""
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    words = make_pipeline(
        SimpleImputer(missing_values="", strategy="most_frequent"),
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    columns = make_column_transformer((numbers, [0, 1]), (words, [2, 3]))
    rows = np.hstack(list(mixed_inputs(random, 300, []).values()), dtype=object)
    pipeline = make_pipeline(columns, linear_model.LogisticRegression())
    pipeline.fit(rows, random.choice(LABELS, len(rows)))

    types = [(name, FloatTensorType([None, 1])) for name in ("age", "size")]
    types += [(name, StringTensorType([None, 1])) for name in ("colour", "city")]
    return to_onnx(pipeline, initial_types=types)


def mixed_inputs(random, rows, unseen):
    numbers = random.standard_normal((2, rows, 1), np.float32)
    numbers[random.random(numbers.shape) < 0.2] = np.nan
    return {
        "age": numbers[0],
        "size": numbers[1],
        "colour": draw_words(random, [*COLOURS, "", *unseen], rows),
        "city": draw_words(random, [*CITIES, "", *unseen], rows),
    }


def test_a_pipeline_with_imputer_scaler_and_one_hot_encoder(microtome, random):
    model = mixed_pipeline(random)
    assert_agrees(microtome, model, lambda rows: mixed_inputs(random, rows, ["unseen"]))


def write_table(microtome, rows, quoting=csv.QUOTE_MINIMAL):
    path = microtome.folder / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=quoting).writerows(rows)
    return path


def test_a_table_of_words_and_numbers_goes_in_and_comes_out(microtome, random):
    model = mixed_pipeline(random)
    inputs = dict(sorted(mixed_inputs(random, 60, ["unseen"]).items(), key=lambda each: each[0][1]))
    table = write_table(microtome, [inputs, *np.hstack(list(inputs.values()), dtype=object)])
    path, expected = microtome.write_model(model), Oracle(model).run(inputs)

    assert_same(microtome.run(path, [table]), expected)

    output = microtome.folder / "output.csv"
    assert microtome.call("run", path, "--input", table, "--output", output).returncode == 0
    with output.open(newline="") as file:
        labels = [row["output_label"] for row in csv.DictReader(file)]
    assert "=1+1" in expected["output_label"]
    assert labels == [label.replace("=", "'=") for label in expected["output_label"]]


def encoder(kind):
    fitted = kind.fit(np.array(COLOURS, object)[:, None])
    return to_onnx(fitted, initial_types=[("colour", StringTensorType([None, 1]))])


@pytest.mark.parametrize(
    "header", [[], [["Colour"]], [["shade"]], [["Export"], ["colour"]]], ids=str
)
def test_a_table_of_words_alone(microtome, header):
    model = encoder(preprocessing.OrdinalEncoder())
    words = np.array(COLOURS)[:, None]
    table = write_table(microtome, [*header, *words])

    actual = microtome.run(microtome.write_model(model), [table])
    assert_same(actual, Oracle(model).run({"colour": words}))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL], ids=["bare", "quoted"])
def test_spaces_that_the_model_was_trained_on_are_kept(microtome, quoting):
    words = np.array([" Private", " State-gov", "Private", "Private ", "two\n\nlines"])[:, None]
    fitted = preprocessing.OrdinalEncoder().fit(words.astype(object))
    model = to_onnx(fitted, initial_types=[("job", StringTensorType([None, 1]))])
    table = write_table(microtome, words, quoting)

    actual = microtome.run(microtome.write_model(model), [table])
    assert_same(actual, Oracle(model).run({"job": words}))


def test_an_unknown_category_is_named_where_the_model_refuses_it(microtome):
    path = microtome.write_model(encoder(preprocessing.OneHotEncoder(sparse_output=False)))
    inputs = microtome.write_inputs({"colour": np.array([["red"], ["mauve"]])})

    message = microtome.refusal(path, inputs)
    assert "row 2" in message
    assert '"mauve"' in message


def test_numbers_do_not_pass_for_strings(microtome):
    path = microtome.write_model(encoder(preprocessing.OrdinalEncoder()))
    inputs = microtome.write_inputs({"colour": np.array([[1]])})

    assert "takes strings" in microtome.refusal(path, inputs)


def test_info_shows_the_strings_by_their_codes(microtome):
    path = microtome.write_model(encoder(preprocessing.OrdinalEncoder()))

    info = json.loads(microtome.call("info", path, "--json").stdout)
    assert info["inputs"][0]["type"] == "string"
    assert info["strings"] == sorted(COLOURS)


def test_a_column_of_free_text_is_classified_as_it_stands(microtome):
    texts = ["late again", " fine, thanks", "so  late ", "all fine"]
    vectorizer = TfidfVectorizer(analyzer="char", lowercase=False)
    pipeline = make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(texts, list("abab"))
    with pytest.warns(UserWarning, match="conversion"):
        model = to_onnx(pipeline, initial_types=[("text", StringTensorType([None, 1]))])

    table = microtome.write("x.csv", "".join(f'"{it}"\n' for it in ["text", *texts]).encode())
    expected = Oracle(model).run({"text": np.array(texts, object)[:, None]})
    assert_same(microtome.run(microtome.write_model(model), [table]), expected)
