"""Traces a prediction, a version or a run back to its training data.

A decision is the registry's record of whether a model version became the champion, which is the one that is served.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.audit import runs
from oncoflow.audit.diagnoses import SUFFIX, Diagnosis, diagnosis_reader
from oncoflow.audit.predictions import LoggedPrediction, find_prediction, prediction_reader
from oncoflow.audit.streams import ID
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Registry, Version, active_promotions, find_version
from oncoflow.registry.lookup import is_location
from oncoflow.store import Store


@dataclass(frozen=True)
class Trace:
    """A model's provenance.

    `versions` holds the model and, if it is a recalibration, its ancestors. It is empty for a prediction by a bundle
    that this store never registered. `lineage` is the address of the record of the training run's last step.
    """

    prediction: LoggedPrediction | None
    versions: list[Version]
    decisions: list[Decision]
    lineage: str
    diagnosis: Diagnosis | None = None

    @property
    def champion_decision(self) -> Decision | None:
        """The decision that made the model champion, as of the prediction or, without one, at present."""
        earlier = _decisions_before(self.prediction, self.decisions) if self.prediction else self.decisions
        last = next(reversed(active_promotions(earlier)), None)
        return last if last and self.versions and last.digest == self.versions[0].digest else None


def _decisions_before(prediction: LoggedPrediction, decisions: list[Decision]) -> list[Decision]:
    """The decisions that preceded a prediction, by log position. Those of 0.2.0 and earlier are compared by time."""
    match = ID.fullmatch(prediction.id)
    assert match
    stream, entry_number, stream_length, count = match[2], int(match[3]), 0, 0
    for position, decision in enumerate(decisions, 1):
        if decision.predictions is None:
            count = position if count == position - 1 and decision.time <= prediction.time else count
        elif (stream_length := decision.predictions.get(stream, stream_length)) < entry_number:
            count = position
    return decisions[:count]


def trace(store: Store, identifier: str) -> Trace:
    """Follow the id of a prediction, a diagnosis or a run, or a model in any of its forms."""
    identifier, prediction, lineage = identifier.strip(), None, ""
    if (match := ID.fullmatch(identifier.lower())) and match[1].endswith(SUFFIX):
        if diagnosis := diagnosis_reader(store, match[1].removesuffix(SUFFIX)).find(identifier):
            return replace(trace(store, diagnosis.prediction), diagnosis=diagnosis)
        raise OncoflowError(f"The store {store.address} has no diagnosis with this id. Check the id, and --store.")
    if match := ID.fullmatch(identifier.lower()):
        if (prediction := find_prediction(store, identifier)) is None:
            raise OncoflowError(f"The store {store.address} has no prediction with this id. Check the id, and --store.")
        name, digest = match[1], prediction.model
    elif (outcome := runs.find_outcome(store, identifier)) and outcome.decision:
        name, digest, lineage = outcome.study, outcome.decision.digest, outcome.lineage
    elif identifier.partition("@")[0] in store.names("models") or is_location(identifier):
        version = find_version(identifier, store)
        name, digest = version.name, version.digest
    else:
        raise OncoflowError(
            f"The store {store.address} has no such prediction, finished run or model. Check the id, and --store."
        )
    registry = Registry(store, name)
    versions = registry.ancestry(digest)
    if versions and not lineage:
        training_outcome = runs.find_outcome(store, versions[-1].run)
        lineage = training_outcome.lineage if training_outcome else versions[-1].lineage
    return Trace(prediction, versions, registry.decisions(), lineage)


def logged_parts(store: Store, prediction: LoggedPrediction) -> Iterator[tuple[int, LoggedPrediction]]:
    """An exam's breasts, each followed by its images, with their depth below the prediction."""
    reader = prediction_reader(store, prediction.id.rsplit("-", 4)[0])

    def below(line: LoggedPrediction, depth: int) -> Iterator[tuple[int, LoggedPrediction]]:
        for part in filter(None, map(reader.find, line.parts)):
            yield depth, part
            yield from below(part, depth + 1)

    return below(prediction, 0)


def training_images(evaluation: Path) -> list[dict[str, str]]:
    """The images that a version was fitted, tuned or calibrated on."""
    with (evaluation / TRAINING_IMAGES).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
