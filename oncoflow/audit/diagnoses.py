"""The log of final diagnoses, which clinicians record against the ids of predictions."""

from collections.abc import Sequence
from datetime import UTC, datetime

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.audit.predictions import Caller, LoggedPrediction, prediction_reader
from oncoflow.audit.streams import ID, Line, LineReader, StreamWriter
from oncoflow.bundle.manifest import Manifest
from oncoflow.errors import Denied, OncoflowError
from oncoflow.store import Store
from oncoflow.study.base import label_key

SUFFIX = ".diagnoses"


class Diagnosis(Line):
    """The class that a `prediction` should have had. A later diagnosis of the same prediction replaces it."""

    caller: Caller
    prediction: str
    diagnosis: str


class DiagnosisLog:
    """Writes the diagnoses for the model `name`. `classes` are used if a prediction's own version is not known."""

    def __init__(self, store: Store, name: str, classes: Sequence[str] = ()) -> None:
        self._store, self._name, self._classes = store, name, classes
        self._predictions = prediction_reader(store, name)
        self._writer = StreamWriter(store, name + SUFFIX, "The diagnosis could not be recorded.")

    def checked(self, prediction_id: str, diagnosis: str, caller: Caller) -> Diagnosis:
        """A line for the log, once its id and its class have been checked."""
        if not (match := ID.fullmatch(prediction_id.strip().lower())) or match[1] != self._name:
            raise OncoflowError(f"That is not the id of a result of {self._name}. Check it.")
        try:
            classes = self._classes_of(self._predictions.find(match[0]))
        except Denied:  # A served pod may add to the log but not read it. The monitor counts ids that match nothing.
            classes = self._classes
        if (label := {label_key(name): name for name in classes}.get(label_key(diagnosis))) is None:
            raise OncoflowError(f"The diagnosis must be one of the model's classes: {', '.join(classes)}.")
        return Diagnosis(time=datetime.now(UTC), caller=caller, prediction=match[0], diagnosis=label)

    def record(self, lines: Sequence[Diagnosis]) -> None:
        """Durably store lines, and set their ids."""
        self._writer.write(lines)
        self._writer.anchor()  # This marks the log's end, so that a deletion of its last entries can be detected.

    def _classes_of(self, prediction: LoggedPrediction | None) -> Sequence[str]:
        if prediction is None:
            raise OncoflowError("The store's log has no result with this id. Check the id.")
        if prediction.verb == "slide":
            raise OncoflowError("That is the id of a case of slides, which has no class.")
        if prediction.probabilities:
            return list(prediction.probabilities)
        if manifest := self._store.read_from(f"bundles/{prediction.model}", BUNDLE_MANIFEST):
            return Manifest.model_validate_json(manifest).classes
        if not self._classes:
            raise OncoflowError("That image was refused by a model that this store lacks, so its classes are unknown.")
        return self._classes


def diagnosis_reader(store: Store, name: str) -> LineReader[Diagnosis]:
    """A reader of the diagnoses for the model `name`."""
    return LineReader(store, name + SUFFIX, Diagnosis)
