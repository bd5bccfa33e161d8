"""Select each round's winner on rows that its candidates did not fit, and make it a bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from oncoflow import __version__
from oncoflow.bundle.calibration import calibrated, fit_calibration, fit_thresholds, log_loss, reference_of
from oncoflow.bundle.manifest import Manifest, write_bundle
from oncoflow.data.plan import Plan, Round
from oncoflow.data.table import Record
from oncoflow.digests import code_digest, digest
from oncoflow.steps import Result
from oncoflow.steps.data import load_plan
from oncoflow.steps.training import MEMBER, Training
from oncoflow.store import Store
from oncoflow.study.schema import Study

_NOT_PROVENANCE: Any = {"weights": True, "search": True, "close_up": {"weights"}}


class Standing(BaseModel):
    """A candidate's figures after calibration, on the rows that all candidates share."""

    candidate: str
    images: int
    log_loss: float
    accuracy: float


class Choice(BaseModel):
    """One round's standings, best first, the winner's digest, and the training of each member."""

    standings: list[Standing]
    members: list[str]
    digest: str
    trainings: dict[str, Training]


class Selection(Record):
    """The choice of each round. Its bundle lies beside this record, in a folder of the round's name."""

    rounds: dict[str, Choice]

    @property
    def last(self) -> Choice:
        """The final round's choice or, across folds, the last fold's."""
        return list(self.rounds.values())[-1]


def select(study: Study, store: Store, plan_key: str, members: Mapping[str, str]) -> Result:
    """Choose among candidates, given the key of each trained `<round>/<candidate>`."""
    plan = load_plan(store, plan_key)

    def build(folder: Path) -> None:
        rounds = {}
        for found in plan.rounds:
            folders = {name: store.folder(members[f"{found.name}/{name}"]) for name in study.recipes}
            rounds[found.name] = _choose(study, plan, found, folders, folder / found.name)
        Selection(rounds=rounds).save(folder / "selection.json")

    used = study.model_dump(exclude={"data", "gate", "monitor", "cluster", "explanations", "evaluation", "compare"})
    key = f"work/selections/{digest(used, plan, members, code_digest('bundle/*.py', 'steps/selection.py'))[:32]}"
    last = Selection.load(store.build(key, build) / "selection.json").last
    return Result(key, {"winner": last.standings[0].candidate, "digest": last.digest})


def _choose(study: Study, plan: Plan, found: Round, folders: Mapping[str, Path], bundle: Path) -> Choice:
    trainings = {name: Training.load(folder / "training.json") for name, folder in folders.items()}

    def shared(names: list[str]) -> list[int]:
        return sorted(set.intersection(*(set(trainings[name].logits) for name in names)))

    def predictions(names: list[str], among: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = shared(among)
        logits = np.mean([[trainings[name].logits[row] for row in rows] for name in names], axis=0)
        return logits, np.array([study.classes.index(plan.table.rows[row].label) for row in rows])

    # Leaving out one of few patients tilts the training mix against that patient's classes. A bias would learn that.
    bias = plan.scheme != "patients"
    standings = []
    for candidate in study.candidates:
        logits, labels = predictions(study.members(candidate), list(trainings))
        logits = calibrated(logits, labels, bias=bias)
        accuracy = float((logits.argmax(1) == labels).mean())
        standings.append(
            Standing(candidate=candidate, images=len(labels), log_loss=log_loss(logits, labels), accuracy=accuracy)
        )
    standings.sort(key=lambda standing: (standing.candidate != study.winner, standing.log_loss))

    names = study.members(standings[0].candidate)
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
            "data_digest": plan.table.fingerprint,
            "data": known and known.model_dump(include={"title", "licence", "citation"}),
            "images": len(found.development),
            "seed": study.seed,
            "candidate": standings[0].candidate,
            "recipes": {name: trainings[name].recipe.model_dump(exclude=_NOT_PROVENANCE) for name in names},
        },
    )
    manifest.reference = reference_of(
        manifest, logits, [signals[at] for at in rows], [plan.table.rows[at] for at in rows]
    )
    files = {
        f"{name}/{path.relative_to(folders[name] / MEMBER).as_posix()}": path
        for name in names
        for path in (folders[name] / MEMBER).rglob("*.*")
    }
    written = write_bundle(bundle, manifest, files)
    return Choice(standings=standings, members=names, digest=written, trainings=trainings)
