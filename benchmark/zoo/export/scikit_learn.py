"""Trained scikit-learn pipelines."""

from typing import Any

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from ..agreement import Array, Tensors
from .job import Job
from .samples import normal

CLASSES = np.array(["billing", "delivery", "returns"])
HELD_OUT = 50


def export(job: Job, model: Any, rows: Array, labels: Array, **options: Any) -> list[Tensors]:
    model.fit(rows[HELD_OUT:], CLASSES[labels[HELD_OUT:]])
    onnx.save(to_onnx(model, rows[:1], **options), job.path)
    return [{"X": rows[:32]}, {"X": rows[32:HELD_OUT]}]


def table(job: Job) -> tuple[Array, Array]:
    rows = normal(job, job.size(150, 3000), job.size(6, 32))
    return rows, np.digitize(rows[:, 0] * rows[:, 1] + rows[:, 2], [-0.5, 0.5])


def svc(job: Job) -> list[Tensors]:
    model = make_pipeline(StandardScaler(), SVC(probability=True, random_state=0))
    return export(job, model, *table(job))


def forest_pipeline(job: Job) -> list[Tensors]:
    rows, labels = table(job)
    rows[:, 3] = job.random.integers(4, size=len(rows))
    rows[job.random.random(len(rows)) < 0.1, 0] = np.nan

    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    numeric = [column for column in range(rows.shape[1]) if column != 3]
    columns = make_column_transformer((numbers, numeric), (OneHotEncoder(), [3]))
    forest = RandomForestClassifier(job.size(5, 100), max_depth=job.size(4, 12), random_state=0)
    return export(job, make_pipeline(columns, forest), rows, labels)


def neighbours(job: Job) -> list[Tensors]:
    model = make_pipeline(PCA(job.size(4, 16)), KNeighborsClassifier(weights="distance"))
    return export(job, model, *table(job))


def tfidf(job: Job) -> list[Tensors]:
    syllables = [consonant + vowel for consonant in "bdklmnprst" for vowel in "aeiou"]
    words = ["".join(job.random.choice(syllables, 3)) for _ in range(job.size(60, 5000))]

    def sentence(label: int) -> str:
        """Each class favours its own third of the words."""
        ranks = job.random.zipf(1.3, job.random.integers(5, 40)) + label * len(words) // 3
        return " ".join(words[rank % len(words)] for rank in ranks).capitalize() + "."

    labels = job.random.integers(3, size=job.size(150, 3000))
    texts = np.array([sentence(label) for label in labels])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=job.size(100, 20000))
    model = make_pipeline(vectorizer, LogisticRegression())

    # ONNX Runtime's default locale is not installed everywhere.
    return export(job, model, texts, labels, options={TfidfVectorizer: {"locale": "C"}})
