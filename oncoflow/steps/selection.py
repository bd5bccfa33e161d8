"""Select each round's winner on rows that its candidates did not fit, and make it a bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow import __version__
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

_NOT_PROVENANCE: Any = {"weights": True, "search": True, "close_up": {"weights"}}


def select(study: Study, store: Store, plan_key: str, members: Mapping[str, str]) -> StepResult:
    """Choose among candidates, given the key of each trained `<round>/<candidate>`."""
    plan = load_plan(store, plan_key)

    def build(folder: Path) -> None:
        outer_folds = {}
        for found in plan.outer_folds:
            folders = {name: store.folder(members[f"{found.name}/{name}"]) for name in study.recipes}
            outer_folds[found.name] = _choose(study, plan, found, folders, folder / found.name)
        Selection(outer_folds=outer_folds).save(folder / SELECTION_FILE)

    used = study.model_dump(exclude={"data", "gate", "monitor", "cluster", "explanations", "evaluation", "compare"})
    key = f"work/selections/{digest(used, plan, members, code_digest('bundle/*.py', 'steps/selection.py'))[:32]}"
    last = Selection.load(store.build(key, build) / SELECTION_FILE).last
    return StepResult(key, {"winner": last.leaderboard[0].candidate, "digest": last.digest})


def _choose(study: Study, plan: Plan, found: OuterFold, folders: Mapping[str, Path], bundle: Path) -> FoldSelection:
    trainings = {name: TrainedMember.load(folder / TRAINING_FILE) for name, folder in folders.items()}

    def shared(names: list[str]) -> list[int]:
        return sorted(set.intersection(*(set(trainings[name].logits) for name in names)))

    def predictions(names: list[str], among: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = shared(among)
        logits = np.mean([[trainings[name].logits[row] for row in rows] for name in names], axis=0)
        return logits, np.array([study.classes.index(plan.table.rows[row].label) for row in rows])

    # Leaving out one of few patients tilts the training mix against that patient's classes. A bias would learn that.
    bias = plan.scheme != "patients"
    leaderboard = []
    for candidate in study.candidates:
        logits, labels = predictions(study.members(candidate), list(trainings))
        logits = calibrated_logits(logits, labels, bias=bias)
        accuracy = float((logits.argmax(1) == labels).mean())
        leaderboard.append(
            LeaderboardEntry(
                candidate=candidate, images=len(labels), log_loss=log_loss(logits, labels), accuracy=accuracy
            )
        )
    leaderboard.sort(key=lambda standing: (standing.candidate != study.winner, standing.log_loss))

    names = study.members(leaderboard[0].candidate)
    logits, labels = predictions(names, names)
    calibration = fit_calibration(logits, labels, bias=bias)
    signals = {
        row: own | {"novelty": float(np.mean([trainings[name].signals[row]["novelty"] for name in names]))}
        for row, own in trainings[names[0]].signals.items()
    }
    distances = [own["novelty"] for own in signals.values()]
    # Far beyond a typical image, and never so near that the study's own varied images would be refused.
    novelty = max(study.answers.refuse_beyond, 1.1 * float(np.quantile(distances, 0.99)))
    cancer = [study.classes.index(name) for name in study.cancer]
    rows = shared(names)
    groups, known = [plan.table.rows[at].group for at in rows], plan.table.known
    manifest = Manifest(
        name=study.name,
        modality=study.modality,
        classes=study.classes,
        cancer=study.cancer,
        preprocess=study.preprocess,
        tiles=study.bundled_tiles,
        members=[trainings[name].member for name in names],
        calibration=calibration,
        thresholds=fit_thresholds(logits, labels, groups, calibration, cancer, study.answers, novelty),
        provenance={
            "oncoflow": __version__,
            "data_digest": plan.table.digest,
            "data": known and known.model_dump(include={"title", "licence", "citation"}),
            "images": len(found.development),
            "seed": study.seed,
            "candidate": leaderboard[0].candidate,
            "recipes": {name: trainings[name].recipe.model_dump(exclude=_NOT_PROVENANCE) for name in names},
        },
    )
    manifest.reference = build_reference(
        manifest, logits, [signals[at] for at in rows], [plan.table.rows[at] for at in rows]
    )
    files = {
        f"{name}/{path.relative_to(folders[name] / MEMBER_FOLDER).as_posix()}": path
        for name in names
        for path in (folders[name] / MEMBER_FOLDER).rglob("*.*")
    }
    written = write_bundle(bundle, manifest, files)
    return FoldSelection(leaderboard=leaderboard, members=names, digest=written, trainings=trainings)
