"""Compares a model with a human reader of the same images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncoflow.artifacts.evaluation import ReaderComparison
from oncoflow.artifacts.table import Row
from oncoflow.evaluation.intervals import estimate
from oncoflow.evaluation.metrics import LabelledPredictions, kappa
from oncoflow.study.analysis import Reader
from oncoflow.study.base import label_key

READER_METRICS = ("sensitivity", "specificity", "auc", "kappa")


def compare_with_reader(rows: Sequence[Row], predictions: LabelledPredictions, reader: Reader) -> ReaderComparison:
    """Both sets of metrics, their paired differences, and Cohen's kappa between model and reader.

    If the reader grades on a scale, such as BI-RADS, both are judged on cancer against the rest, and `cancer_from` is
    the lowest grade that counts as cancer. Images with no valid reading are left out, and counted.
    The field `figures` holds the metrics.
    """
    valid_readings = [label_key(name) for name in reader.scale or predictions.classes]
    cells = [label_key(row.extra.get(reader.column, "")) for row in rows]
    has_reading = np.isin(cells, valid_readings)
    fields = {"title": reader.title, "cancer_from": reader.cancer_from, "images": int(has_reading.sum())}
    fields["unread"] = len(rows) - int(has_reading.sum())
    if not has_reading.any():
        return ReaderComparison.model_validate(fields)
    model, readings = (
        predictions.subset(has_reading),
        np.array([valid_readings.index(cell) for cell in cells if cell in valid_readings]),
    )
    if reader.cancer_from:
        model = model.binarised()
        suspicion = 0.5 + (readings - valid_readings.index(label_key(reader.cancer_from)) + 0.5) / (
            2 * len(valid_readings)
        )
        human = replace(model, probabilities=np.stack([1 - suspicion, suspicion], 1), predicted_labels=None)
    else:
        human = replace(model, probabilities=np.eye(len(valid_readings))[readings])
    model_vs_reader = replace(model, labels=human.predicted)

    def weighted_metrics(weights: np.ndarray) -> dict[str, float]:
        model_metrics, reader_metrics = model.metrics(weights), human.metrics(weights)
        values = {"agreement": kappa(model_vs_reader.confusion(weights))}
        for name in READER_METRICS:
            values |= {f"model/{name}": model_metrics[name], f"reader/{name}": reader_metrics[name]}
            values[f"difference/{name}"] = model_metrics[name] - reader_metrics[name]
        return values

    supports = {"agreement": model_vs_reader.supports["kappa"]}
    for name in READER_METRICS:
        support = model.supports[name]
        supports |= {f"model/{name}": support, f"reader/{name}": support, f"difference/{name}": support.of_difference}
    return ReaderComparison.model_validate(fields | {"figures": estimate(weighted_metrics, model.groups, supports)})
