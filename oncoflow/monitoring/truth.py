"""Later diagnoses, joined to the predictions that they belong to."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import Metrics
from oncoflow.audit.predictions import LoggedPrediction, find_prediction
from oncoflow.bundle.manifest import Manifest
from oncoflow.data.sheets.label_rows import HEADINGS, first_column
from oncoflow.data.sheets.reader import read_sheet
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.metrics import LabelledPredictions, summarise
from oncoflow.monitoring.result import Check
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.base import label_key

_ID_HEADINGS, _TRUTH_HEADINGS = ("predictionid", "id"), ("truth", "groundtruth", "truelabel", "diagnosis", "pathology")


def diagnosed_metrics(sheet: Path, store: Store, manifest: Manifest, digest: str) -> dict[str, Any]:
    """The metrics of one model's predictions for which a sheet gives the ground truth. Each image counts once."""
    truths, counts = _read(sheet, manifest.classes), Counter[str]()
    by_image: dict[str, tuple[int, LoggedPrediction]] = {}
    lookups = track(
        thread_map(lambda prediction_id: find_prediction(store, prediction_id), truths, 8),
        "Finding predictions",
        len(truths),
    )
    for (row_number, truth), lookup in zip(truths.values(), lookups, strict=True):
        if lookup is None:
            raise OncoflowError(
                f"Row {row_number} of the truth sheet has an id that is not in this store's log. Correct it."
            )
        prediction = lookup[0]
        if prediction.verb == "slide":
            raise OncoflowError(f"Row {row_number} of the truth sheet has the id of a case of slides, not of an image.")
        if prediction.model != digest or prediction.probabilities is None:
            counts["of_other_versions" if prediction.model != digest else "refused_answers"] += 1
        elif by_image.setdefault(prediction.image or prediction.id, (truth, prediction))[0] != truth:
            raise OncoflowError(
                f"Row {row_number} of the truth sheet gives an image another class than an earlier row."
            )
    # `refused_answers` counts the images that the model declined to classify.
    excluded = {name: counts[name] for name in ("of_other_versions", "refused_answers")}
    if not by_image:
        return {"images": 0, **excluded}
    labels, predictions = zip(*by_image.values(), strict=True)
    probabilities = np.array(
        [[prediction.probabilities[name] for name in manifest.classes] for prediction in predictions]
    )
    statuses = np.array([prediction.status for prediction in predictions])
    labelled = LabelledPredictions(
        manifest.classes, manifest.cancer, np.array(labels), probabilities, statuses, np.arange(len(by_image))
    )
    return summarise(labelled).model_dump() | excluded


def performance_drop_checks(observed: dict[str, Any], evaluated: Metrics) -> dict[str, Check]:
    """Checks of accuracy and sensitivity. Each alerts if its whole confidence interval is below the evaluation's."""
    return {
        name: Check(
            title=f"Real {name}",
            reference=f"{evaluated[name]:.1%}",
            recent=f"{observed[name]:.1%}",
            change=observed[name] - evaluated[name],
            p=None,
            summary=f"Real {name} is {observed[name]:.1%}, where the evaluation gave {evaluated[name]:.1%}.",
            alert=observed["intervals"][name][1] < evaluated.intervals[name][0],
        )
        for name in ("accuracy", "sensitivity")
        if observed.get(name) is not None and evaluated[name] is not None
    }


def _read(sheet: Path, classes: list[str]) -> dict[str, tuple[int, int]]:
    """The row number and class index of each prediction id. A row with no diagnosis yet is skipped."""

    def columns(header: list[str]) -> tuple[int | None, int | None]:
        return first_column(header, _ID_HEADINGS), first_column(header, [*_TRUTH_HEADINGS, *HEADINGS["label"].split()])

    table = read_sheet(sheet, lambda row: None not in columns(row))
    if table is None:
        raise OncoflowError("The truth sheet needs a column `id`, of prediction ids, and a column `truth`, of classes.")
    class_keys, truths = [label_key(name) for name in classes], dict[str, tuple[int, int]]()
    column_indices = [index for index in columns(table.header) if index is not None]
    for row_number, row in table.rows:
        prediction_id, label = (row[index] if index < len(row) else "" for index in column_indices)
        if not (prediction_id and label):
            continue
        if label_key(label) not in class_keys:
            raise OncoflowError(
                f"Row {row_number} of the truth sheet is none of the classes ({', '.join(classes)}). Correct it."
            )
        truth = class_keys.index(label_key(label))
        if truths.setdefault(prediction_id.lower(), (row_number, truth))[1] != truth:
            raise OncoflowError(
                f"Row {row_number} of the truth sheet contradicts an earlier row with its id. Remove one."
            )
    return truths
