"""From a prediction, a version or a run, back to the data."""

import csv
from dataclasses import dataclass
from pathlib import Path

from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.audit import runs
from oncoflow.audit.predictions import ID, LoggedPrediction, find_prediction
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Registry, Version, active_promotions, find_version
from oncoflow.store import Store


@dataclass(frozen=True)
class Trace:
    """`versions` holds the model and, if it is a recalibration, those that it came from. It is empty for a
    prediction by a bundle that this store never registered."""

    prediction: LoggedPrediction | None
    versions: list[Version]
    decisions: list[Decision]
    lineage: str

    @property
    def in_force(self) -> Decision | None:
        """The decision by which the model was champion: when it gave the prediction, or else now."""
        earlier = _before(self.prediction, self.decisions) if self.prediction else self.decisions
        last = next(reversed(active_promotions(earlier)), None)
        return last if last and self.versions and last.digest == self.versions[0].digest else None


def _before(prediction: LoggedPrediction, decisions: list[Decision]) -> list[Decision]:
    """The decisions that came before a prediction, by the log's order. Those of 0.2.0 and earlier have only a time."""
    match = ID.fullmatch(prediction.id)
    assert match
    stream, number, length, count = match[2], int(match[3]), 0, 0
    for at, decision in enumerate(decisions, 1):
        if decision.predictions is None:
            count = at if count == at - 1 and decision.time <= prediction.time else count
        elif (length := decision.predictions.get(stream, length)) < number:
            count = at
    return decisions[:count]


def trace(store: Store, identifier: str) -> Trace:
    """Follow a prediction's id, a run's id, a study's name or `name@version`."""
    identifier, prediction, lineage = identifier.strip(), None, ""
    if match := ID.fullmatch(identifier.lower()):
        if (found := find_prediction(store, identifier)) is None:
            raise OncoflowError(f"The store {store.address} has no prediction with this id. Check the id, and --store.")
        prediction = found[0]
        name, digest = match[1], prediction.model
    elif (outcome := runs.find_outcome(store, identifier)) and outcome.decision:
        name, digest, lineage = outcome.study, outcome.decision.digest, outcome.lineage
    elif identifier.partition("@")[0] in store.names("models"):
        named = find_version(identifier, store)
        name, digest = named.name, named.digest
    else:
        raise OncoflowError(
            f"The store {store.address} has no such prediction, finished run or model. Check the id, and --store."
        )
    registry = Registry(store, name)
    versions = registry.ancestry(digest)
    if versions and not lineage:
        ended = runs.find_outcome(store, versions[-1].run)
        lineage = ended.lineage if ended else versions[-1].lineage
    return Trace(prediction, versions, registry.decisions(), lineage)


def training_images(evaluation: Path) -> list[dict[str, str]]:
    """The images that a version was fitted, tuned or calibrated on."""
    with (evaluation / TRAINING_IMAGES).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
