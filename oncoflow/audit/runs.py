"""The outcome, progress and errors of a run, written to the store so that a remote client can follow it."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from pydantic import BaseModel

from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision
from oncoflow.store import Store
from oncoflow.store.pins import RUN_VARIABLE

if TYPE_CHECKING:  # `oncoflow trace` starts faster without it.
    from oncoflow.study.schema import Study

EVALUATE = "evaluate"


class RunOutcome(BaseModel):
    """The store keys of a run's results, and its model-promotion decision. A result that it did not produce is None.

    `plan` is the data split, and `review` the ranking of likely label errors. `mode` is a `Mode`, or `EVALUATE`.
    `settings` holds the study, which is the run's configuration, and `failure` says why a local run ended early.
    """

    format: int = 1
    run: str = ""
    study: str = ""
    lineage: str = ""
    plan: str | None = None
    evaluation: str | None = None
    review: str | None = None
    decision: Decision | None = None
    mode: str = ""
    time: datetime | None = None
    settings: dict[str, Any] = {}
    failure: str = ""

    @classmethod
    def of(cls, study: "Study", mode: str, **results: Any) -> "RunOutcome":
        """The outcome of a run that ends now. The study's private locations must be encrypted."""
        settings = study.model_dump(mode="json")
        return cls(study=study.name, mode=mode, time=datetime.now(UTC), settings=settings, **results)


def new_run(name: str) -> str:
    """An id for a local run."""
    return f"{name}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"


def current_run() -> str:
    """The id of the run that this step belongs to; on a cluster, KFP's own."""
    return os.environ.get(RUN_VARIABLE, "")


def record_outcome(store: Store, outcome: RunOutcome, run: str = "") -> None:
    """Record how a run ended, by default the current one, unless that is on record."""
    outcome.run = run or current_run()
    store.append(f"runs/{outcome.run}/outcome", 0, outcome.model_dump_json().encode())


@contextmanager
def recording_failure(store: Store, study: "Study", mode: str, run: str) -> Iterator[None]:
    """If the block fails or is interrupted, record that as the outcome of a local run."""
    try:
        yield
    except BaseException as error:
        failure = str(error) if isinstance(error, OncoflowError) else "It was interrupted, or failed without a reason."
        with suppress(OncoflowError, OSError):
            record_outcome(store, RunOutcome.of(study, mode, failure=failure), run)
        raise


def find_outcome(store: Store, run: str) -> RunOutcome | None:
    """The outcome of a run, or None if it did not finish."""
    entry = store.entry(f"runs/{run}/outcome", 1) if re.fullmatch(r"[\w-]{1,100}", run) else None
    return RunOutcome.model_validate_json(entry.body) if entry else None


def outcome(store: Store, run: str) -> RunOutcome:
    """The outcome of a run that succeeded."""
    if (recorded := find_outcome(store, run)) is None:
        raise OncoflowError(
            f"The run succeeded, but {store.address} has no record of it. Check that AWS_ENDPOINT_URL here and "
            "in the cluster's Secret lead to the same service."
        )
    return recorded


def record_progress(store: Store, line: str) -> None:
    """Add a line to the current run's progress. It is stored as an object's name, so one listing reads all lines."""
    store.create(f"work/progress/{current_run()}/{time.time_ns()}-{quote(line, safe='')}", b"")


def progress(store: Store, run: str) -> dict[str, str]:
    """The lines of a run's progress, oldest first, each under a unique key."""
    return {name: unquote(name.partition("-")[2]) for name in store.names(f"work/progress/{run}")}


def record_error(store: Store, message: str, job: str = "") -> None:
    """Store the error message of a step, or of a trial of `job`, if the store can still be reached."""
    if current_run():
        with suppress(OncoflowError):
            store.extend(error_log(current_run(), job), message.encode())


def errors(store: Store, run: str, job: str = "") -> list[str]:
    """The messages of a run's failed steps, or of the failed trials of `job`, oldest first."""
    return [entry.decode() for entry in store.entries(error_log(run, job))]


def error_log(run: str, job: str) -> str:
    """The store key of the log that `errors` reads."""
    return f"runs/{run}/errors{f'-{digest(job)[:12]}' if job else ''}"
