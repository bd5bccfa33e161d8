"""Recalibrates a trained model on a site's own labelled images, and applies the promotion gate to the result.

A study is an experiment's configuration, and its `answers` set when a prediction is uncertain or refused. A group is
one patient's images and their near-duplicates.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.names import TRAINING_HASHES
from oncoflow.artifacts.table import Row
from oncoflow.audit.cohort import find_cohort, find_overlap
from oncoflow.bundle.calibration import build_reference, fit_calibration, fit_thresholds
from oncoflow.bundle.manifest import Calibration, Manifest, read_bundle, write_bundle
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import calibrated_probabilities, decide_status
from oncoflow.data.sources.locations import with_encrypted_locations
from oncoflow.data.splits.stratify import stratify
from oncoflow.digests import code_digest, digest
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.metrics import summarise
from oncoflow.evaluation.results import build_result
from oncoflow.evaluation.robustness import recalibrated_outcomes
from oncoflow.evaluation.score_cache import cached_scores
from oncoflow.evaluation.scoring import ScoredImage, labelled_predictions, probe_images, score_rows, write_probes
from oncoflow.files import temporary_folder_in
from oncoflow.registry import PIPELINE, Decision, Registry, Version
from oncoflow.reports.evaluation import EvaluationReport, write_evaluation
from oncoflow.steps import gate
from oncoflow.steps.external import UnseenData, check_classes, unseen_rows
from oncoflow.store import Store
from oncoflow.study.schema import Gate, StatusSettings, Study

MIN_GROUPS = 10
_FOLDS = 5


def recalibrate(model: BundleModel, study: Study, store: Store) -> tuple[Version, Decision]:
    """Register a new version with the same weights, and calibration and thresholds fitted to a study's data."""
    manifest, registry = model.manifest, Registry(store, model.manifest.name)
    check_classes(manifest.classes, study, "")
    if ancestors := registry.ancestry(model.digest):  # The new version inherits the original study's rules.
        settings = ancestors[-1].settings
        inherited = {"gate": Gate(**settings["gate"]), "intended_use": settings["intended_use"]}
        study = study.model_copy(update=inherited)
    unseen = unseen_rows(model, study, store)
    before, robustness = cached_scores(model, unseen.rows, study, store)
    # The model refuses an image that is blank, too small, noise or out of distribution.
    accepted = [item for item in before if item.status != "refused"]
    _check_enough_groups([item.row for item in accepted], manifest)
    refitted, after = (
        _refit_manifest(manifest, before, study.answers),
        _out_of_fold_predictions(manifest, before, study),
    )
    # The reference includes the refused images, or the monitor would take the site's usual refusals for drift.
    # An image's signals are its monitored statistics, of which `novelty` is the out-of-distribution score.
    measured = [item for item in before if "novelty" in item.signals]
    refitted.reference = build_reference(
        refitted,
        np.array([item.logits for item in measured]),
        [item.signals for item in measured],
        [item.row for item in measured],
    )
    # The clinician's page then quotes the same out-of-fold counts as the report.
    predictions = labelled_predictions(after, manifest.classes, manifest.cancer)
    refitted.reference.cancer_counts = summarise(predictions).cancer_counts
    refitted.provenance = manifest.provenance | {
        "recalibrated": {"from": model.digest, "data_digest": unseen.table.digest, "images": len(unseen.rows)}
    }
    with temporary_folder_in(store.local / "work") as bundle:
        new_digest = write_bundle(
            bundle, refitted, {name: model.folder / name for name in manifest.files if name != TRAINING_HASHES}
        )

        def build(folder: Path) -> None:
            metrics = build_result(
                after,
                predictions,
                unseen.table,
                study,
                recalibrated_outcomes(robustness, refitted),
                scheme="recalibration",
                models={"recalibrated": new_digest},
                training_images=len(unseen.rows),
                overlap_warnings=unseen.overlap_warnings,
            )
            metrics.before = summarise(labelled_predictions(before, manifest.classes, manifest.cancer))
            evaluation = EvaluationReport(
                refitted, unseen.table, after, predictions, metrics, training_rows=unseen.rows
            )
            write_evaluation(folder, replace(evaluation, earlier=unseen.cohort), store)
            write_probes(folder, BundleModel(bundle), probe_images(unseen.rows, manifest.classes), store)

        key_settings = study.model_dump(include={"seed", "evaluation", "gate"})
        key = (
            f"evaluations/{digest(new_digest, unseen.table, unseen.overlap_warnings, key_settings, code_digest())[:32]}"
        )
        store.build(key, build)
        settings = with_encrypted_locations(study, store).model_dump(mode="json")
        version = registry.register(bundle, key, settings, parent=model.digest)
    champion = registry.promotion()
    if champion and champion.digest == version.digest:
        return version, champion
    verdict = _verdict(registry, version, study, unseen, before, after)
    fields: dict[str, Any] = {
        "version": version.number,
        "digest": version.digest,
        "replaces": champion and champion.version,
    }
    return version, registry.decide(Decision(**verdict._asdict(), **fields, by=PIPELINE))


def _verdict(
    registry: Registry,
    version: Version,
    study: Study,
    unseen: UnseenData,
    before: list[ScoredImage],
    after: list[ScoredImage],
) -> gate.Verdict:
    """The gate's verdict on the site's images. At best the version passes, and waits for a person."""
    store, champion = registry.store, registry.champion()
    if reason := gate.disqualification(registry, version):
        return gate.Verdict("rejected", reason)
    if unseen.overlap_warnings:
        return gate.Verdict(
            "held", f"It may have been trained on the site's images. {' '.join(unseen.overlap_warnings)}"
        )
    if champion is None:
        return gate.Verdict(
            "passed", "It meets the minimum metrics on the site's images, and the study has no champion."
        )
    challenger_folder, champion_folder = (store.folder(f"bundles/{entry.digest}") for entry in (version, champion))
    warnings: list[str] = []
    if champion.digest != version.parent:
        overlap = find_overlap(
            find_cohort(store, champion.name, champion.digest), unseen.table, unseen.fingerprints, store
        )
        after = [item for item in after if item.row.path not in overlap.reasons]
        before = score_rows(BundleModel(champion_folder), [item.row for item in after], store)
        warnings = overlap.warnings
    test = gate.challenger_test(read_bundle(challenger_folder)[0], after, read_bundle(champion_folder)[0], before)
    test.overlap_warnings = warnings
    verdict = gate.challenger_verdict(champion.reference, test, study.gate.margin)
    return verdict._replace(outcome="passed") if verdict.outcome == "promoted" else verdict


def _check_enough_groups(rows: list[Row], manifest: Manifest) -> None:
    with_cancer, without_cancer = (
        len({row.group for row in rows if (row.label in manifest.cancer) == is_cancer}) for is_cancer in (True, False)
    )
    if min(with_cancer, without_cancer) < MIN_GROUPS:
        raise OncoflowError(
            f"Recalibration needs {MIN_GROUPS} patients with cancer and as many without, whose images are new to the "
            f"model and not refused by it. Found {with_cancer} and {without_cancer}. Add labelled images."
        )


def _refit_manifest(manifest: Manifest, scored: list[ScoredImage], settings: StatusSettings) -> Manifest:
    accepted = [item for item in scored if item.status != "refused"]
    logits = np.array([item.logits for item in accepted])
    labels = np.array([manifest.classes.index(item.row.label) for item in accepted])
    is_cancer = manifest.is_cancer
    calibration = preserve_sensitivity(
        fit_calibration(logits, labels),
        manifest.calibration,
        logits[is_cancer[labels]],
        is_cancer,
        settings.sensitivity,
    )
    groups, cancer = [item.row.group for item in accepted], np.flatnonzero(is_cancer).tolist()
    thresholds = fit_thresholds(logits, labels, groups, calibration, cancer, settings, manifest.thresholds.novelty)
    return manifest.model_copy(update={"calibration": calibration, "thresholds": thresholds})


def preserve_sensitivity(
    new: Calibration, old: Calibration, logits: np.ndarray, is_cancer: np.ndarray, target: float
) -> Calibration:
    """`new`, with its cancer bias raised until it matches the sensitivity of `old`, or reaches `target`.

    `logits` are those of the cancer images. Where cancer is rare, the fitted bias alone would miss many of them.
    """

    def non_cancer_lead(calibration: Calibration) -> np.ndarray:
        scaled = logits / calibration.temperature + calibration.bias
        return scaled[:, ~is_cancer].max(axis=1) - scaled[:, is_cancer].max(axis=1)

    bias_increases = np.sort(non_cancer_lead(new)[non_cancer_lead(old) < 0])[: math.ceil(target * (len(logits) + 1))]
    if not bias_increases.size or bias_increases[-1] < 0:
        return new
    return new.model_copy(update={"bias": (new.bias + is_cancer * (bias_increases[-1] + 1e-3)).tolist()})


def _out_of_fold_predictions(manifest: Manifest, scored: list[ScoredImage], study: Study) -> list[ScoredImage]:
    """Each row's prediction under a recalibration that was fitted without its patient or its near-duplicates."""
    fold_of_group = stratify([item.row for item in scored], [1 / _FOLDS] * _FOLDS, study.seed)
    fitted = [
        _refit_manifest(manifest, [item for item in scored if fold_of_group[item.row.group] != fold], study.answers)
        for fold in range(_FOLDS)
    ]
    after = []
    for item in scored:
        fold_manifest = fitted[fold_of_group[item.row.group]]
        calibrated = calibrated_probabilities(item.logits, fold_manifest.calibration)
        status = "refused" if item.status == "refused" else decide_status(calibrated, 0, "", fold_manifest)[0]
        after.append(replace(item, probabilities=calibrated, status=status, manifest=fold_manifest))
    return after
