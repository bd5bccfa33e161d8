"""A model beside a person who read the same images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncoflow.artifacts.evaluation import ReaderComparison
from oncoflow.artifacts.table import Row
from oncoflow.evaluation.intervals import estimate
from oncoflow.evaluation.metrics import LabelledPredictions, kappa
from oncoflow.study.analysis import Reader
from oncoflow.study.base import label_key

FIGURES = ("sensitivity", "specificity", "auc", "kappa")


def compare_with_reader(rows: Sequence[Row], outcomes: LabelledPredictions, reader: Reader) -> ReaderComparison:
    """Both sets of figures, their paired differences, and Cohen's kappa between model and reader.

    With a scale, both are judged on cancer against the rest. Images with no valid reading are left out, and counted.
    """
    known = [label_key(name) for name in reader.scale or outcomes.classes]
    cells = [label_key(row.extra.get(reader.column, "")) for row in rows]
    read = np.isin(cells, known)
    found = {"title": reader.title, "cancer_from": reader.cancer_from, "images": int(read.sum())}
    found["unread"] = len(rows) - int(read.sum())
    if not read.any():
        return ReaderComparison.model_validate(found)
    model, readings = outcomes.only(read), np.array([known.index(cell) for cell in cells if cell in known])
    if reader.cancer_from:
        model = model.binarised()
        suspicion = 0.5 + (readings - known.index(label_key(reader.cancer_from)) + 0.5) / (2 * len(known))
        person = replace(model, probabilities=np.stack([1 - suspicion, suspicion], 1), calls=None)
    else:
        person = replace(model, probabilities=np.eye(len(known))[readings])
    between = replace(model, labels=person.predicted)

    def figures(weights: np.ndarray) -> dict[str, float]:
        own, theirs = model.metrics(weights), person.metrics(weights)
        values = {"agreement": kappa(between.confusion(weights))}
        for name in FIGURES:
            values |= {f"model/{name}": own[name], f"reader/{name}": theirs[name]}
            values[f"difference/{name}"] = own[name] - theirs[name]
        return values

    supports = {"agreement": between.supports["kappa"]}
    for name in FIGURES:
        own = model.supports[name]
        supports |= {f"model/{name}": own, f"reader/{name}": own, f"difference/{name}": own.of_difference}
    return ReaderComparison.model_validate(found | {"figures": estimate(figures, model.groups, supports)})
