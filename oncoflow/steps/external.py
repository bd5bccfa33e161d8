"""External validation: evaluates a trained model on other labelled data.

A study is the configuration that names the data. Its `answers` set when a prediction is uncertain or refused.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.cohort import Cohort
from oncoflow.artifacts.names import TRAINING_HASHES
from oncoflow.artifacts.table import Row, Table
from oncoflow.audit.cohort import find_cohort, find_overlap
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import BundleModel
from oncoflow.data.dedup.cache import StoredFingerprints
from oncoflow.data.dedup.groups import form_groups
from oncoflow.data.ingest import ingest
from oncoflow.digests import code_digest, digest
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.results import build_result
from oncoflow.evaluation.score_cache import cached_scores
from oncoflow.evaluation.scoring import explanation_scores, labelled_predictions
from oncoflow.reports.evaluation import EvaluationReport, write_evaluation
from oncoflow.steps.data import duplicate_links
from oncoflow.store import Store
from oncoflow.study.schema import Study


@dataclass(frozen=True)
class UnseenData:
    """The data that a model was not trained on. If there are `overlap_warnings`, `rows` may not be held out.

    `cohort` lists the images and patients that it was trained on. `fingerprints` serve to find near-duplicates.
    """

    table: Table
    rows: list[Row]
    fingerprints: StoredFingerprints
    cohort: Cohort
    overlap_warnings: list[str]


def study_fields_from_manifest(manifest: Manifest) -> dict[str, Any]:
    """The fields of a study with a model's own classes and targets, and no data or candidates."""
    status_settings = {"sensitivity": manifest.thresholds.sensitivity, "min_confidence": manifest.thresholds.confidence}
    return manifest.model_dump(include={"name", "modality", "classes", "cancer"}) | {"answers": status_settings}


def evaluate_external(model: BundleModel, study: Study, store: Store) -> str:
    """Score a model on all of a study's data that it was not trained on. Returns the evaluation's key."""
    classes, cancer, merge_matrix = _common_classes(model.manifest, study)
    unseen = unseen_rows(model, study, store)
    table, rows = unseen.table, unseen.rows

    def build(folder: Path) -> None:
        explanations = explanation_scores(rows, study)
        scored, robustness = cached_scores(model, rows, study, store, explanations)
        scored = [replace(item, probabilities=item.probabilities @ merge_matrix) for item in scored]
        predictions = labelled_predictions(scored, classes, cancer)
        models = {"external": model.digest}
        metrics = build_result(
            scored,
            predictions,
            table,
            study,
            robustness,
            scheme="external",
            models=models,
            overlap_warnings=unseen.overlap_warnings,
        )
        metrics.model_classes = study.evaluation.model_classes
        metrics.explanations = explanations.summary() if explanations else {}
        write_evaluation(
            folder, EvaluationReport(model.manifest, table, scored, predictions, metrics, explanations), store
        )

    settings = study.model_dump(include={"name", "classes", "cancer", "explanations", "evaluation", "gate", "seed"})
    key = f"evaluations/{digest(model.digest, table, unseen.overlap_warnings, settings, code_digest())[:32]}"
    store.build(key, build)
    return key


def _common_classes(manifest: Manifest, study: Study) -> tuple[list[str], list[str], np.ndarray]:
    """The evaluation's classes, its cancer classes, and the matrix that maps the model's probabilities to them."""
    mapping = study.evaluation.model_classes
    if unknown := mapping.keys() - set(manifest.classes):
        raise OncoflowError(
            f"evaluation.model_classes: the model has no class {min(unknown)}. It has {', '.join(manifest.classes)}."
        )
    targets = [mapping.get(name, name) for name in manifest.classes]
    classes = list(dict.fromkeys(targets))
    check_classes(classes, study, " Or map the model's to the study's: --set evaluation.model_classes.ITS=YOURS.")
    cancer = [name for name in classes if name in (study.cancer if name in study.classes else manifest.cancer)]
    return classes, cancer, np.eye(len(classes))[[classes.index(name) for name in targets]]


def check_classes(classes: list[str], study: Study, remedy: str) -> None:
    """Raise an error if a study has a class that is not among a model's."""
    if unknown := [name for name in study.classes if name not in classes]:
        raise OncoflowError(
            f"The model has no class {', '.join(unknown)}. Give the study the model's classes "
            f"({', '.join(classes)}), and map its labels to them in data.labels.{remedy}"
        )


def unseen_rows(model: BundleModel, study: Study, store: Store) -> UnseenData:
    """Ingest a study's data, and leave out every patient and near-duplicate that the model was trained on."""
    ingested = ingest(study, store)
    table, cohort = ingested.table, find_cohort(store, model.manifest.name, model.digest)
    if (model.folder / TRAINING_HASHES).is_file() and not cohort.training_set_hashes:
        cohort.training_set_hashes = (model.folder / TRAINING_HASHES).read_text().split()
    form_groups(table.rows, duplicate_links(ingested), {})
    overlap = find_overlap(cohort, table, ingested.fingerprints, store)
    for row in table.rows:
        if row.path in overlap.reasons:
            row.exclude(overlap.reasons[row.path])
        elif row.usable:
            row.split = "test"
    if not (rows := [row for row in table.rows if row.usable]):
        reason, count = Counter(row.note for row in table.rows).most_common(1)[0]
        raise OncoflowError(
            "Every image is unreadable or is one that the model was trained on. Give it new data. "
            f"{count:,} were left out with this note: {reason}"
        )
    return UnseenData(table, rows, ingested.fingerprints, cohort, overlap.warnings)
