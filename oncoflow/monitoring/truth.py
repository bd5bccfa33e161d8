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
    """The figures of one model's answers that a sheet gives the truth for. An image counts once."""
    truths, counts = _read(sheet, manifest.classes), Counter[str]()
    kept: dict[str, tuple[int, LoggedPrediction]] = {}
    found = track(thread_map(lambda key: find_prediction(store, key), truths, 8), "Finding predictions", len(truths))
    for (number, truth), place in zip(truths.values(), found, strict=True):
        if place is None:
            raise OncoflowError(
                f"Row {number} of the truth sheet has an id that is not in this store's log. Correct it."
            )
        line = place[0]
        if line.verb == "slide":
            raise OncoflowError(f"Row {number} of the truth sheet has the id of a case of slides, not of an image.")
        if line.model != digest or line.probabilities is None:
            counts["of_other_versions" if line.model != digest else "refused_answers"] += 1
        elif kept.setdefault(line.image, (truth, line))[0] != truth:
            raise OncoflowError(f"Row {number} of the truth sheet gives an image another class than an earlier row.")
    left_out = {name: counts[name] for name in ("of_other_versions", "refused_answers")}
    if not kept:
        return {"images": 0, **left_out}
    labels, lines = zip(*kept.values(), strict=True)
    chances = np.array([[line.probabilities[name] for name in manifest.classes] for line in lines])
    statuses = np.array([line.status for line in lines])
    outcomes = LabelledPredictions(
        manifest.classes, manifest.cancer, np.array(labels), chances, statuses, np.arange(len(kept))
    )
    return summarise(outcomes).model_dump() | left_out


def shortfall_checks(real: dict[str, Any], evaluated: Metrics) -> dict[str, Check]:
    """Accuracy and sensitivity alert when their whole interval lies below the evaluation's."""
    return {
        name: Check(
            title=f"Real {name}",
            reference=f"{evaluated[name]:.1%}",
            recent=f"{real[name]:.1%}",
            change=real[name] - evaluated[name],
            p=None,
            alert=real["intervals"][name][1] < evaluated.intervals[name][0],
        )
        for name in ("accuracy", "sensitivity")
        if real.get(name) is not None and evaluated[name] is not None
    }


def _read(sheet: Path, classes: list[str]) -> dict[str, tuple[int, int]]:
    """The row number and the class of each id. A row with no diagnosis yet is passed over."""

    def columns(header: list[str]) -> tuple[int | None, int | None]:
        return first_column(header, _ID_HEADINGS), first_column(header, [*_TRUTH_HEADINGS, *HEADINGS["label"].split()])

    table = read_sheet(sheet, lambda row: None not in columns(row))
    if table is None:
        raise OncoflowError("The truth sheet needs a column `id`, of prediction ids, and a column `truth`, of classes.")
    known, truths = [label_key(name) for name in classes], dict[str, tuple[int, int]]()
    places = [at for at in columns(table.header) if at is not None]
    for number, row in table.rows:
        key, label = (row[at] if at < len(row) else "" for at in places)
        if not (key and label):
            continue
        if label_key(label) not in known:
            raise OncoflowError(
                f"Row {number} of the truth sheet is none of the classes ({', '.join(classes)}). Correct it."
            )
        truth = known.index(label_key(label))
        if truths.setdefault(key.lower(), (number, truth))[1] != truth:
            raise OncoflowError(f"Row {number} of the truth sheet contradicts an earlier row with its id. Remove one.")
    return truths
