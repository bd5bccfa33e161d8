"""Selects each outer fold's best candidate on validation predictions, and writes it as a bundle.

A bundle is the exported model. Its members are the trained models that it averages: one, or those of an ensemble.
The study is the experiment's configuration, and its `answers` set when a prediction is uncertain or refused. The plan
holds the table of images and its folds, and a recipe holds one model's settings.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow import __version__
from oncoflow.artifacts.credit import Credit
from oncoflow.artifacts.plan import OuterFold, Plan
from oncoflow.bundle.calibration import build_reference, calibrated_logits, fit_calibration, fit_thresholds, log_loss
from oncoflow.bundle.manifest import Manifest, write_bundle
from oncoflow.digests import code_digest, digest
from oncoflow.steps import StepResult
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.training.results import (
    MEMBER_FOLDER,
    SELECTION_FILE,
    TRAINING_FILE,
    FoldSelection,
    LeaderboardEntry,
    Selection,
    TrainedMember,
)

_OMITTED_FROM_PROVENANCE: Any = {"weights": True, "search": True, "close_up": {"weights"}}


def select(study: Study, store: Store, plan_key: str, members: Mapping[str, str]) -> StepResult:
    """Choose among candidates, given the key of each trained `<outer fold>/<candidate>`."""
    plan = load_plan(store, plan_key)

    def build(folder: Path) -> None:
        outer_folds = {}
        for fold in plan.outer_folds:
            folders = {name: store.folder(members[f"{fold.name}/{name}"]) for name in study.recipes}
            outer_folds[fold.name] = _select_in_fold(study, plan, fold, folders, folder / fold.name)
        Selection(outer_folds=outer_folds).save(folder / SELECTION_FILE)

    key_settings = study.model_dump(
        exclude={"data", "gate", "monitor", "cluster", "explanations", "evaluation", "compare"}
    )
    key = (
        f"work/selections/{digest(key_settings, plan, members, code_digest('bundle/*.py', 'steps/selection.py'))[:32]}"
    )
    last = Selection.load(store.build(key, build) / SELECTION_FILE).last
    return StepResult(key, {"winner": last.leaderboard[0].candidate, "digest": last.digest})


def _select_in_fold(
    study: Study, plan: Plan, fold: OuterFold, folders: Mapping[str, Path], bundle: Path
) -> FoldSelection:
    trainings = {name: TrainedMember.load(folder / TRAINING_FILE) for name, folder in folders.items()}

    def common_rows(names: list[str]) -> list[int]:
        return sorted(set.intersection(*(set(trainings[name].logits) for name in names)))

    def predictions(names: list[str], among: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = common_rows(among)
        logits = np.mean([[trainings[name].logits[row] for row in rows] for name in names], axis=0)
        return logits, np.array([study.classes.index(plan.table.rows[row].label) for row in rows])

    # With few patients, leaving one out makes that patient's classes rarer in training. A calibration bias would fit
    # that artefact, so none is used.
    fit_bias = plan.scheme != "patients"
    leaderboard = []
    for candidate in study.candidates:
        logits, labels = predictions(study.members(candidate), list(trainings))
        logits = calibrated_logits(logits, labels, bias=fit_bias)
        accuracy = float((logits.argmax(1) == labels).mean())
        leaderboard.append(
            LeaderboardEntry(
                candidate=candidate, images=len(labels), log_loss=log_loss(logits, labels), accuracy=accuracy
            )
        )
    leaderboard.sort(key=lambda entry: (entry.candidate != study.winner, entry.log_loss))

    names = study.members(leaderboard[0].candidate)
    logits, labels = predictions(names, names)
    calibration = fit_calibration(logits, labels, bias=fit_bias)
    # An image's signals are the statistics that drift monitoring compares.
    signals = {
        row: image_signals | {"novelty": float(np.mean([trainings[name].signals[row]["novelty"] for name in names]))}
        for row, image_signals in trainings[names[0]].signals.items()
    }
    ood_scores = [image_signals["novelty"] for image_signals in signals.values()]
    # The out-of-distribution threshold is far above a typical score, and is raised if the study's own images vary so
    # much that they would be refused. The score is stored under the key `novelty`.
    ood_threshold = max(study.answers.refuse_beyond, 1.1 * float(np.quantile(ood_scores, 0.99)))
    cancer = [study.classes.index(name) for name in study.cancer]
    rows = common_rows(names)
    # The credit is the data's licence and citation.
    groups, credit = [plan.table.rows[row].group for row in rows], plan.table.credit
    sources = {plan.table.rows[row].source for row in fold.development}
    manifest = Manifest(
        name=study.name,
        modality=study.modality,
        classes=study.classes,
        cancer=study.cancer,
        normal=study.classes_without_lesion,
        preprocess=study.preprocess,
        tiles=study.bundled_tiles,
        members=[trainings[name].member for name in names],
        calibration=calibration,
        thresholds=fit_thresholds(logits, labels, groups, calibration, cancer, study.answers, ood_threshold),
        provenance={
            "oncoflow": __version__,
            "data_digest": plan.table.digest,
            # A changed test label then makes a new version too, with an evaluation of its own.
            "labels_digest": digest(sorted((row.pixel_digest, row.label) for row in plan.table.rows if row.usable)),
            "data": credit.model_dump() if credit != Credit() else None,
            "sources": {
                name: value.model_dump() for name, value in plan.table.named_credits.items() if name in sources
            },
            "images": len(fold.development),
            "seed": study.seed,
            "candidate": leaderboard[0].candidate,
            "recipes": {name: trainings[name].recipe.model_dump(exclude=_OMITTED_FROM_PROVENANCE) for name in names},
        },
    )
    manifest.reference = build_reference(
        manifest, logits, [signals[row] for row in rows], [plan.table.rows[row] for row in rows]
    )
    files = {
        f"{name}/{path.relative_to(folders[name] / MEMBER_FOLDER).as_posix()}": path
        for name in names
        for path in (folders[name] / MEMBER_FOLDER).rglob("*.*")
    }
    bundle_digest = write_bundle(bundle, manifest, files)
    return FoldSelection(leaderboard=leaderboard, members=names, digest=bundle_digest, trainings=trainings)
