"""The choice of a shadow model, which runs beside the live model, and the log of its predictions.

A study is the configuration that trains a model, and all of that model's versions share its `name`.
"""

from datetime import UTC, datetime

from pydantic import BaseModel, Field

from oncoflow.audit.predictions import LoggedPrediction
from oncoflow.audit.streams import LineReader
from oncoflow.store import Store

SUFFIX = ".shadow"


class ShadowChoice(BaseModel):
    """Who started a version as the shadow or, if `digest` is empty, stopped it."""

    format: int = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    by: str
    reference: str = ""
    digest: str = ""

    def put(self, store: Store, name: str) -> None:
        """Make this the study's choice."""
        store.extend(_log_key(name), self.model_dump_json().encode())


class ShadowPrediction(LoggedPrediction):
    """What the shadow would have answered in place of the prediction that it `shadows`."""

    shadows: str


def current_shadow(store: Store, name: str) -> ShadowChoice | None:
    """The study's shadow, if it has one."""
    count = len(store.names(_log_key(name)))
    entry = store.entry(_log_key(name), count) if count else None
    return choice if entry and (choice := ShadowChoice.model_validate_json(entry.body)).digest else None


def shadow_reader(store: Store, name: str) -> LineReader[ShadowPrediction]:
    """A reader of a study's shadow predictions."""
    return LineReader(store, name + SUFFIX, ShadowPrediction)


def _log_key(name: str) -> str:
    return f"monitoring/{name}/shadow"  # Served pods may read this area, and not the registry.
