"""The prediction log. A prediction is stored durably before it is returned to the caller."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import BinaryIO, Literal, Self

from pydantic import BaseModel, Field

from oncoflow.audit.streams import ID, Line, LineReader, StreamWriter
from oncoflow.bundle.prediction import Prediction, Status
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms

CALLER_HEADER = "x-oncoflow-caller"
STAGING = "oncoflow-staging"
"""The caller's name when a staging step checks a new version."""

Verb = Literal["predict", "explain", "slide", "loop", "breast", "exam"]


class Caller(BaseModel):
    """Who made a request: the name that they or their gateway gave, and their network address."""

    name: str = ""
    address: str = ""


class LoggedPrediction(Line):
    """One line of the log.

    `verb` is the kind of request, `model` is the model's digest, and `image` is a keyed hash of the file. `signals`
    holds the image statistics that drift monitoring compares. An exam's `parts` are the ids of its breasts' results,
    and a breast's are those of its images. `frames` are the frames that decided a cine loop's result, and `laterality`
    is a breast's side.
    """

    caller: Caller
    verb: Verb
    model: str
    image: str
    status: Status
    label: str | None
    probabilities: dict[str, float] | None
    reason: str
    signals: dict[str, float]
    parts: list[str] = Field(default=[], exclude_if=lambda parts: not parts)
    frames: list[int] = Field(default=[], exclude_if=lambda frames: not frames)
    laterality: str = Field(default="", exclude_if=lambda side: not side)

    @property
    def is_live(self) -> bool:
        """Whether a user asked for it, and not a staging check."""
        return self.caller.name != STAGING

    def as_prediction(self) -> Prediction:
        """The result that this line records."""
        fields = self.model_dump(include={"id", "status", "label", "probabilities", "reason"})
        return Prediction(**fields, model_version="")


class PredictionLog:
    """Writes one model's predictions, from any number of threads."""

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self._digest, self._key = digest, image_key(store)
        self._writer = StreamWriter(store, name, "The prediction could not be recorded, so none is given.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.anchor()  # This marks the log's end, so that a deletion of its last entries can be detected.

    def hash_of(self, file: bytes | None) -> str:
        """The keyed hash that the log stores in place of an image file."""
        return self._key.of_file(file) if file else ""

    def hash_of_stream(self, file: BinaryIO) -> str:
        """The same hash, of an open file."""
        return self._key.of_stream(file)

    def record(self, predictions: Sequence[tuple[Prediction, str]], caller: Caller, verb: Verb) -> None:
        """Durably store predictions, each with its file's hash, and set their ids. Raises `NotRecorded` on failure."""
        common = {"time": datetime.now(UTC), "caller": caller, "verb": verb, "model": self._digest}
        lines = [
            LoggedPrediction.model_validate(vars(prediction) | common | {"image": image_hash})
            for prediction, image_hash in predictions
        ]
        self._writer.write(lines)
        for (prediction, _), line in zip(predictions, lines, strict=True):
            prediction.id = line.id


def image_key(store: Store) -> Pseudonyms:
    """The key of the log's image hashes. It is separate from the patient pseudonym key, which servers never need."""
    return Pseudonyms(store, "log")


def prediction_reader(store: Store, name: str) -> LineReader[LoggedPrediction]:
    """A reader of the predictions of the model `name`."""
    return LineReader(store, name, LoggedPrediction)


def find_prediction(store: Store, identifier: str) -> LoggedPrediction | None:
    """The prediction with an id, whichever model made it."""
    match = ID.fullmatch(identifier.strip().lower())
    return prediction_reader(store, match[1]).find(identifier) if match and "." not in match[1] else None
