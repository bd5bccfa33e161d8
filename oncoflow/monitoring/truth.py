"""Later diagnoses, from their log or from a sheet, joined to the predictions that they belong to."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oncoflow.artifacts.evaluation import Metrics
from oncoflow.audit.diagnoses import diagnosis_reader
from oncoflow.audit.predictions import LoggedPrediction, find_prediction, prediction_reader
from oncoflow.bundle.manifest import Manifest
from oncoflow.data.sheets.diagnoses import read_diagnoses
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.metrics import LabelledPredictions, summarise
from oncoflow.monitoring.result import Check
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.store.packs import Expired
from oncoflow.study.base import label_key

_READ_THREADS = 8


class Diagnosed(NamedTuple):
    """A prediction, its true class, and when that was recorded. A sheet's diagnosis has no time."""

    prediction: LoggedPrediction
    truth: str
    time: datetime | None = None


def logged_diagnoses(store: Store, name: str) -> tuple[list[Diagnosed], int]:
    """The last diagnosis of each prediction, oldest first, and the number whose prediction is not in the log."""
    lines = {line.prediction: line for line in reversed(list(diagnosis_reader(store, name).newest_first()))}
    reader = prediction_reader(store, name)

    def find(prediction_id: str) -> LoggedPrediction | None:
        try:
            return reader.find(prediction_id)
        except Expired:
            return None

    # In the order of their ids, each compressed archive of the log is opened once.
    ids = sorted(lines, key=lambda text: (text.split("-")[-4], int(text.split("-")[-3])))
    found = dict(zip(ids, track(thread_map(find, ids, _READ_THREADS), "Finding predictions", len(ids)), strict=True))
    joined = [Diagnosed(one, line.diagnosis, line.time) for key, line in lines.items() if (one := found[key])]
    return sorted(joined, key=lambda one: lines[one.prediction.id].time), len(lines) - len(joined)


def sheet_diagnoses(sheet: Path, store: Store, manifest: Manifest) -> list[Diagnosed]:
    """The diagnoses in a sheet. One that cannot be used is an error."""
    rows, classes = read_diagnoses(sheet), {label_key(name): name for name in manifest.classes}
    reader, joined, by_image = prediction_reader(store, manifest.name), [], dict[tuple[str, str], str]()
    lookups = thread_map(lambda row: reader.find(row.id) or find_prediction(store, row.id), rows, _READ_THREADS)
    for row, prediction in zip(rows, track(lookups, "Finding predictions", len(rows)), strict=True):
        where = f"Row {row.number} of the truth sheet"
        if (truth := classes.get(label_key(row.diagnosis))) is None:
            raise OncoflowError(f"{where} is none of the classes ({', '.join(manifest.classes)}). Correct it.")
        if prediction is None:
            raise OncoflowError(f"{where} has an id that is not in this store's log. Correct it.")
        if prediction.verb == "slide":  # The verb is the kind of request.
            raise OncoflowError(f"{where} has the id of a case of slides, not of an image.")
        if by_image.setdefault((prediction.model, prediction.image or prediction.id), truth) != truth:
            raise OncoflowError(f"{where} gives an image another class than an earlier row.")
        joined.append(Diagnosed(prediction, truth))
    return joined


def by_image(diagnosed: Sequence[Diagnosed], digest: str) -> list[Diagnosed]:
    """One model's diagnosed predictions, with each image once and under its last diagnosis."""
    own = (one for one in diagnosed if one.prediction.model == digest and one.prediction.verb != "slide")
    return list({one.prediction.image or one.prediction.id: one for one in own}.values())


def diagnosed_metrics(diagnosed: Sequence[Diagnosed], manifest: Manifest, digest: str) -> dict[str, Any]:
    """The metrics of one model's diagnosed predictions. `refused_answers` counts those that have no class."""
    own = [one for one in by_image(diagnosed, digest) if one.truth in manifest.classes]
    scored = [(one, one.prediction.probabilities) for one in own if one.prediction.probabilities]
    other_versions = Counter(one.prediction.model != digest for one in diagnosed)[True]
    excluded = {"of_other_versions": other_versions, "refused_answers": len(own) - len(scored)}
    if not scored:
        return {"images": 0, **excluded}
    labelled = LabelledPredictions(
        manifest.classes,
        manifest.cancer,
        np.array([manifest.classes.index(one.truth) for one, _ in scored]),
        np.array([[probabilities[name] for name in manifest.classes] for _, probabilities in scored]),
        np.array([one.prediction.status for one, _ in scored]),
        np.arange(len(scored)),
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
