"""Builds an `EvaluationResult` from scored images, and reads an evaluation's predictions back."""

import csv
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np

from oncoflow.artifacts.csv_files import as_text
from oncoflow.artifacts.evaluation import DataSummary, EvaluationResult, SplitCounts, read_evaluation
from oncoflow.artifacts.names import PREDICTIONS
from oncoflow.artifacts.plan import Scheme
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.tables import table_key
from oncoflow.evaluation.metrics import LabelledPredictions, summarise
from oncoflow.evaluation.minimums import shortfalls
from oncoflow.evaluation.outlines import OutlineScore, summarise_outlines
from oncoflow.evaluation.patients import patient_metrics
from oncoflow.evaluation.readers import compare_with_reader
from oncoflow.evaluation.robustness import Outcomes, summarise_outcomes
from oncoflow.evaluation.scoring import ScoredImage
from oncoflow.evaluation.subgroups import by_subgroup
from oncoflow.study.schema import Study


def build_result(
    scored: Sequence[ScoredImage],
    predictions: LabelledPredictions,
    table: Table,
    study: Study,
    robustness: Outcomes,
    *,
    scheme: Scheme | Literal["external", "recalibration"],
    models: dict[str, str],
    training_images: int = 0,
    overlap_warnings: Sequence[str] = (),
) -> EvaluationResult:
    """Measure the predictions overall, by subgroup and against any human reader.

    `scheme` is how the images were held out. Unless it is `external`, the minimum metrics (`floors`) are checked.
    `overlap_warnings` says why the model may have been trained on these images.
    """
    rows, settings, metrics = [image.row for image in scored], study.evaluation, summarise(predictions)
    is_gated = scheme != "external"
    result = EvaluationResult(
        **dict(metrics),
        scheme=scheme,
        models=models,
        study=study.name,
        time=datetime.now(UTC),
        data=_summarise_data(table, rows, training_images),
        subgroups=by_subgroup(
            rows, predictions, settings.subgroups, every_site=table.has_named_sources or scheme == "sites"
        ),
        reader=compare_with_reader(rows, predictions, settings.reader) if settings.reader else None,
        held_out=not overlap_warnings,
        overlap_warnings=list(overlap_warnings),
        floors={str(name): minimum for name, minimum in study.gate.floors.items()} if is_gated else None,
        robustness=summarise_outcomes(robustness),
        outlines=summarise_outlines(scored_outlines(scored)),
        patients=patient_metrics(scored, predictions),
    )
    for site in result.subgroups.get("site", {}) if table.has_named_sources or scheme == "sites" else ():
        at_site = [image for image in scored if image.row.site_name == site]
        if outlines := summarise_outlines(scored_outlines(at_site)):
            result.outlines_by_site[site] = outlines
        if patients := patient_metrics(at_site, predictions):
            result.patients_by_site[site] = patients
    result.shortfalls = shortfalls(result, study.gate) if is_gated else []
    return result


def scored_outlines(scored: Sequence[ScoredImage]) -> list[tuple[Row, OutlineScore]]:
    """The rows whose lesion segmentations (outlines) were scored, with their scores."""
    return [(image.row, image.outline) for image in scored if image.outline]


def read_predictions(folder: Path) -> tuple[LabelledPredictions, np.ndarray]:
    """An evaluation's predictions, and the path, label, group and split of each."""
    with (folder / PREDICTIONS).open(newline="", encoding="utf-8") as file:
        cells = np.array(list(csv.reader(file))[1:])
    result = read_evaluation(folder)
    class_names = [as_text(name) for name in result.classes]
    labels = np.array([class_names.index(label) for label in cells[:, 1]])
    probabilities = cells[:, 6 : 6 + len(class_names)].astype(float)
    predictions = LabelledPredictions(result.classes, result.cancer, labels, probabilities, cells[:, 4], cells[:, 2])
    return predictions, cells[:, :4]


def _summarise_data(table: Table, scored: Sequence[Row], training_images: int) -> DataSummary:
    """The data's counts. `learnt` holds the number of training images, and `sides` the counts of each split."""
    usable = [row for row in table.rows if row.usable]
    splits: dict[str, list[Row]] = {}
    for row in sorted(usable, key=lambda row: row.split):
        splits.setdefault(row.split, []).append(row)
    return DataSummary(
        **dict(table.credit),
        sources=table.named_credits,
        public_site_names=table.has_public_site_names,
        digest=table.digest,
        table=table_key(table),
        corrected=sum(bool(row.corrected_by) for row in table.rows),
        corrected_tests=sum(bool(row.corrected_by) for row in scored),
        corrected_by=sorted({row.corrected_by for row in table.rows} - {""}),
        public=table.public,
        learnt=training_images,
        excluded=len(table.left_out),
        groups=len({row.group for row in usable}),
        findings=table.findings,
        without_patient=sum(not row.patients for row in scored),
        sides={
            name: SplitCounts(groups=len({row.group for row in rows}), images=Counter(row.label for row in rows))
            for name, rows in splits.items()
        },
    )
