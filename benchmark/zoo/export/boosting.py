"""XGBoost and LightGBM models that were trained on data with missing values."""

from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from ..agreement import Array, Tensors
from .job import Job
from .samples import normal

FEATURES = 6


def table(job: Job, count: int) -> tuple[Array, Array]:
    """Rows whose last column is a category, and a score for each."""
    rows = normal(job, count, FEATURES)
    rows[:, -1] = job.random.integers(8, size=count)
    score = rows[:, 0] * rows[:, 1] + rows[:, 2] + np.isin(rows[:, -1], [1, 4, 6])
    missing = job.random.random(rows.shape) < 0.15
    rows[missing] = np.nan
    return rows, score + missing[:, 0]


def export(job: Job, kind: str, rows: Array, target: Array) -> list[Tensors]:
    size = {"n_estimators": job.size(4, 300), "max_depth": job.size(3, 8), "n_jobs": 1}
    ports = [("features", FloatTensorType([None, FEATURES]))]

    model: Any
    if job.exporter == "xgboost":
        model = getattr(xgboost, f"XGB{kind}")(**size).fit(rows, target)
        onnx.save(onnxmltools.convert_xgboost(model, kind, ports), job.path)
    else:
        model = getattr(lightgbm, f"LGBM{kind}")(**size, verbose=-1)
        model.fit(rows, target, categorical_feature=[FEATURES - 1])
        onnx.save(onnxmltools.convert_lightgbm(model, kind, ports), job.path)
    return [{"features": table(job, count)[0]} for count in (32, 101)]


def binary(job: Job) -> list[Tensors]:
    rows, score = table(job, 2000)
    return export(job, "Classifier", rows, (score > 0.5).astype(np.int64))


def multiclass(job: Job) -> list[Tensors]:
    rows, score = table(job, 2000)
    return export(job, "Classifier", rows, np.digitize(score, [0, 1]))


def regression(job: Job) -> list[Tensors]:
    return export(job, "Regressor", *table(job, 2000))
