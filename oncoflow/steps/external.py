"""A finished model on other labelled data: external validation, and recalibration to a site."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.bundle.answers import judge, probabilities
from oncoflow.bundle.calibration import fit_calibration, fit_thresholds, reference_of
from oncoflow.bundle.manifest import SEEN, Manifest, write_bundle
from oncoflow.bundle.model import Model
from oncoflow.data.groups import form_groups
from oncoflow.data.ingest import ingest
from oncoflow.data.stratify import stratify
from oncoflow.data.table import Row, Table
from oncoflow.digests import code_digest, digest
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.metrics import summarise
from oncoflow.evaluation.scoring import Scored, analyse, explanation_scores, outcomes_of, score_rows, write_probes
from oncoflow.files import scratch_in
from oncoflow.registry import Registry, Version
from oncoflow.reports.evaluation import Evaluation, write_evaluation
from oncoflow.steps.data import copies_in
from oncoflow.store import Store
from oncoflow.study.schema import Answers, Study

MIN_GROUPS_TO_RECALIBRATE = 10
_FOLDS = 5


def study_of(manifest: Manifest) -> dict[str, Any]:
    """The fields of a study with a model's own classes and targets, and no data or candidates."""
    answers = {"sensitivity": manifest.thresholds.sensitivity, "min_confidence": manifest.thresholds.confidence}
    return manifest.model_dump(include={"name", "modality", "classes", "cancer"}) | {"answers": answers}


def evaluate_external(model: Model, study: Study, store: Store) -> str:
    """Score a model on all of a study's data that it has not learnt from. Returns the evaluation's key."""
    classes, cancer, merge = _in_common(model.manifest, study)
    table, rows = _unseen(model, study, store)

    def build(folder: Path) -> None:
        explanations = explanation_scores(rows, study)
        scored = score_rows(model, rows, store, explanations)
        scored = [replace(item, probabilities=item.probabilities @ merge) for item in scored]
        outcomes = outcomes_of(scored, classes, cancer)
        metrics = analyse(scored, outcomes, study.evaluation) | {
            "scheme": "external",
            "models": {"external": model.digest},
            "model_classes": study.evaluation.model_classes,
            "explanations": explanations.summary() if explanations else {},
        }
        write_evaluation(folder, Evaluation(model.manifest, table, scored, outcomes, metrics, explanations))

    settings = study.model_dump(include={"classes", "cancer", "explanations", "evaluation", "seed"})
    key = f"evaluations/{digest(model.digest, table, settings, code_digest())[:32]}"
    store.build(key, build)
    return key


def recalibrate(model: Model, study: Study, store: Store) -> Version:
    """Register the model anew, with calibration and thresholds fitted to a study's data. Its weights stay."""
    manifest = model.manifest
    _check_classes(manifest.classes, study, "")
    table, rows = _unseen(model, study, store)
    scored = score_rows(model, rows, store)
    answered = [item for item in scored if item.status != "refused"]
    _check_enough([item.row for item in answered], manifest)
    refitted = _refitted(manifest, scored, study.answers)
    refitted.reference = reference_of(
        refitted, np.array([i.logits for i in answered]), [i.signals for i in answered], [i.row for i in answered]
    )
    refitted.provenance = manifest.provenance | {
        "recalibrated": {"from": model.digest, "data_digest": table.fingerprint, "images": len(rows)}
    }
    files = {name: model.folder / name for name in manifest.files if name != SEEN}
    with scratch_in(store.local / "work") as bundle:
        new = write_bundle(bundle, refitted, files, model.seen().union(*(row.marks for row in rows)))

        def build(folder: Path) -> None:
            after = _out_of_fold(manifest, scored, study)
            outcomes = outcomes_of(after, manifest.classes, manifest.cancer)
            metrics = analyse(after, outcomes, study.evaluation) | {
                "scheme": "recalibration",
                "models": {"recalibrated": new},
            }
            metrics["before"] = summarise(outcomes_of(scored, manifest.classes, manifest.cancer))
            write_evaluation(folder, Evaluation(refitted, table, after, outcomes, metrics, learnt=rows))
            write_probes(folder, Model(bundle), rows, store)

        key = f"evaluations/{digest(new, table, study.seed, study.evaluation, code_digest())[:32]}"
        store.build(key, build)
        return Registry(store, manifest.name).register(bundle, key, study.model_dump(mode="json"), parent=model.digest)


def _in_common(manifest: Manifest, study: Study) -> tuple[list[str], list[str], np.ndarray]:
    """The classes to score in, the cancers among them, and the matrix that merges the model's into them."""
    mapping = study.evaluation.model_classes
    if unknown := mapping.keys() - set(manifest.classes):
        raise OncoflowError(
            f"evaluation.model_classes: the model has no class {min(unknown)}. It has {', '.join(manifest.classes)}."
        )
    targets = [mapping.get(name, name) for name in manifest.classes]
    classes = list(dict.fromkeys(targets))
    _check_classes(classes, study, " Or map the model's to the study's: --set evaluation.model_classes.ITS=YOURS.")
    cancer = [name for name in classes if name in (study.cancer if name in study.classes else manifest.cancer)]
    return classes, cancer, np.eye(len(classes))[[classes.index(name) for name in targets]]


def _check_classes(classes: list[str], study: Study, remedy: str) -> None:
    if foreign := [name for name in study.classes if name not in classes]:
        raise OncoflowError(
            f"The model has no class {', '.join(foreign)}. Give the study the model's classes "
            f"({', '.join(classes)}), and map its labels to them in data.labels.{remedy}"
        )


def _unseen(model: Model, study: Study, store: Store) -> tuple[Table, list[Row]]:
    ingested = ingest(study, store)
    table = ingested.table
    form_groups(table.rows, copies_in(ingested, store), {})
    learnt = model.groups_seen(table.rows)
    for row in table.rows:
        if row.usable and row.group in learnt:
            row.exclude("The model has learnt from this image or from another of its group.")
        elif row.usable:
            row.split = "test"
    rows = [row for row in table.rows if row.usable]
    if not rows:
        raise OncoflowError("Every image is unreadable or is one that the model has learnt from. Give it new data.")
    return table, rows


def _check_enough(rows: list[Row], manifest: Manifest) -> None:
    sick, well = (len({row.group for row in rows if (row.label in manifest.cancer) == side}) for side in (True, False))
    if min(sick, well) < MIN_GROUPS_TO_RECALIBRATE:
        raise OncoflowError(
            f"Recalibration needs {MIN_GROUPS_TO_RECALIBRATE} patients with cancer and as many without, whose images "
            f"are new to the model and not refused by it. Found {sick} and {well}. Add labelled images."
        )


def _refitted(manifest: Manifest, scored: list[Scored], answers: Answers) -> Manifest:
    answered = [item for item in scored if item.status != "refused"]
    logits = np.array([item.logits for item in answered])
    labels = np.array([manifest.classes.index(item.row.label) for item in answered])
    calibration = fit_calibration(logits, labels)
    cancer = [manifest.classes.index(name) for name in manifest.cancer]
    thresholds = fit_thresholds(logits, labels, calibration, cancer, answers, manifest.thresholds.novelty)
    return manifest.model_copy(update={"calibration": calibration, "thresholds": thresholds})


def _out_of_fold(manifest: Manifest, scored: list[Scored], study: Study) -> list[Scored]:
    """Each row's answer under a recalibration that was fitted without its group."""
    parts = stratify([item.row for item in scored], [1 / _FOLDS] * _FOLDS, study.seed)
    fitted = [
        _refitted(manifest, [item for item in scored if parts[item.row.group] != fold], study.answers)
        for fold in range(_FOLDS)
    ]
    after = []
    for item in scored:
        own = fitted[parts[item.row.group]]
        chances = probabilities(item.logits, own.calibration)
        status = "refused" if item.status == "refused" else judge(chances, 0, "", own)[0]
        after.append(replace(item, probabilities=chances, status=status))
    return after
