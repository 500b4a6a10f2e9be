"""Really trained scikit-learn pipelines, exported by skl2onnx, give ONNX Runtime's answers."""

import numpy as np
import pytest
from oracle import assert_agrees
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType
from sklearn import ensemble, linear_model, neighbors, neural_network, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

COLUMNS = 11

# Neither consecutive nor from zero, so that a label cannot be mistaken for an index.
LABELS = np.array([-3, 2, 7, 40, 41])

# Leaves of several samples keep votes from tying, where rounding would pick the label.
CLASSIFIERS = [
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(17, min_samples_leaf=3),
    ensemble.ExtraTreesClassifier(9, max_depth=6),
    ensemble.GradientBoostingClassifier(n_estimators=13, max_depth=4),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
    svm.LinearSVC(),
    neural_network.MLPClassifier([19, 7], max_iter=30),
]

REGRESSORS = [
    tree.DecisionTreeRegressor(),
    ensemble.RandomForestRegressor(17),
    ensemble.ExtraTreesRegressor(9, max_depth=6),
    ensemble.GradientBoostingRegressor(n_estimators=33, max_depth=2),
    ensemble.AdaBoostRegressor(n_estimators=9),
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.Lasso(0.05),
    linear_model.PoissonRegressor(),
    svm.LinearSVR(),
    neural_network.MLPRegressor(hidden_layer_sizes=[19], activation="tanh", max_iter=30),
]

TRANSFORMERS = [
    preprocessing.StandardScaler(),
    preprocessing.MinMaxScaler(clip=True),
    preprocessing.MaxAbsScaler(),
    preprocessing.RobustScaler(),
    preprocessing.Normalizer("l1"),
    preprocessing.Normalizer("l2"),
    preprocessing.Normalizer("max"),
    preprocessing.Binarizer(threshold=0.5),
    preprocessing.PolynomialFeatures(2),
    PCA(5, whiten=True),
    TruncatedSVD(4),
    SelectKBest(k=4),
    make_column_transformer(
        (preprocessing.StandardScaler(), [0, 3, 4]),
        (preprocessing.MinMaxScaler(), slice(5, 8)),
        remainder="passthrough",
    ),
]


def class_name(estimator):
    return type(estimator).__name__


def draw_rows(random, rows, missing=0.0):
    means, deviations = np.linspace(-1, 1, COLUMNS), np.linspace(0.5, 2, COLUMNS)
    values = random.normal(means, deviations, (rows, COLUMNS))
    return np.where(random.random(values.shape) < missing, np.nan, values).astype(np.float32)


def train(random, estimator, rows, *, classes=3, targets=()):
    estimator = clone(estimator)
    seeds = [name for name in estimator.get_params() if name.endswith("random_state")]
    estimator.set_params(**dict.fromkeys(seeds, 0))

    known = np.nan_to_num(rows)
    signal = (known - known.mean(axis=0)) / known.std(axis=0)
    if is_classifier(estimator):
        scores = signal @ random.normal(size=(rows.shape[1], classes))
        return estimator.fit(rows, LABELS[scores.argmax(axis=1)])
    return estimator.fit(rows, 5 + np.tanh(signal @ random.normal(size=(rows.shape[1], *targets))))


def check(microtome, random, estimator, *, missing=0.0, options=None, **problem):
    rows = draw_rows(random, 300, missing)
    model = to_onnx(train(random, estimator, rows, **problem), rows[:1], options=options)
    assert_agrees(microtome, model, lambda count: {"X": draw_rows(random, count, missing)})


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=class_name)
def test_classifier(microtome, random, classifier, classes):
    check(microtome, random, classifier, classes=classes)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("classifier", CLASSIFIERS[3:5], ids=class_name)
def test_classifier_with_raw_scores(microtome, random, classifier, classes):
    options = {"zipmap": False, "raw_scores": True}
    check(microtome, random, classifier, classes=classes, options=options)


@pytest.mark.parametrize("regressor", REGRESSORS, ids=class_name)
def test_regressor(microtome, random, regressor):
    check(microtome, random, regressor)


@pytest.mark.parametrize(
    "regressor", [ensemble.RandomForestRegressor(7), linear_model.Ridge()], ids=class_name
)
def test_regressor_with_several_targets(microtome, random, regressor):
    check(microtome, random, regressor, targets=[3])


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=class_name)
def test_preprocessing_before_a_linear_model(microtome, random, transformer):
    check(microtome, random, make_pipeline(transformer, linear_model.LogisticRegression()))


def test_an_imputer_fills_missing_values(microtome, random):
    steps = SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
    check(microtome, random, make_pipeline(*steps), missing=0.2)


def test_trees_route_missing_values(microtome, random):
    check(microtome, random, ensemble.RandomForestRegressor(9), missing=0.2)


def test_a_value_on_a_threshold_takes_the_same_branch(microtome, random):
    # Trained on even numbers, the trees split at the odd numbers between them.
    rows = 2 * random.integers(0, 6, (300, COLUMNS)).astype(np.float32)
    model = to_onnx(train(random, ensemble.RandomForestRegressor(9), rows), rows[:1])

    def draw_inputs(count):
        return {"X": random.integers(0, 11, (count, COLUMNS)).astype(np.float32)}

    assert_agrees(microtome, model, draw_inputs)


def test_numeric_and_categorical_columns_as_separate_inputs(microtome, random):
    ports = [22, 53, 80, 443]
    columns = make_column_transformer(
        (preprocessing.StandardScaler(), [0, 1]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [2]),
    )
    rows = np.column_stack([random.normal(size=(300, 2)), random.choice(ports, 300)])
    pipeline = train(random, make_pipeline(columns, linear_model.LogisticRegression()), rows)

    types = [("sizes", FloatTensorType([None, 2])), ("port", Int64TensorType([None, 1]))]
    unseen_port = 8080

    def draw_inputs(count):
        return {
            "sizes": random.standard_normal((count, 2), np.float32),
            "port": random.choice([*ports, unseen_port], (count, 1)),
        }

    assert_agrees(microtome, to_onnx(pipeline, initial_types=types), draw_inputs)


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize(
    "kernel", [{}, {"gamma": 0.7}, {"kernel": "linear"}, {"kernel": "poly"}], ids=str
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_support_vector_machine_with_probabilities(microtome, random, kernel, classes):
    rows = draw_rows(random, 300)
    machine = train(random, svm.SVC(probability=True, **kernel), rows, classes=classes)

    # The terms of a score are thousands of times as large as their sum.
    def agree(actual, expected, note):
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=note)

    model = to_onnx(machine, rows[:1])
    assert_agrees(microtome, model, lambda count: {"X": draw_rows(random, count)}, agree=agree)


@pytest.mark.parametrize(
    "estimator",
    [
        neighbors.KNeighborsRegressor(),
        neighbors.KNeighborsRegressor(3, weights="distance", p=1),
        neighbors.KNeighborsClassifier(7, p=3),
    ],
    ids=str,
)
def test_nearest_neighbours_among_more_rows_than_a_loop_unrolls(microtome, random, estimator):
    rows = draw_rows(random, 20_000)
    model = to_onnx(train(random, estimator, rows), rows[:1])
    assert_agrees(microtome, model, lambda count: {"X": draw_rows(random, min(count, 7))})


def test_an_isolation_forest(microtome, random):
    rows = draw_rows(random, 300)
    forest = ensemble.IsolationForest(n_estimators=9, random_state=0).fit(rows)
    model = to_onnx(forest, rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})

    assert_agrees(microtome, model, lambda count: {"X": 1.5 * draw_rows(random, count)})
