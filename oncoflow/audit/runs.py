"""The outcome, progress and errors of a run, written to the store so that a remote client can follow it."""

import os
import re
import time
from contextlib import suppress
from urllib.parse import quote, unquote

from pydantic import BaseModel

from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision
from oncoflow.store import Store

RUN_VARIABLE = "ONCOFLOW_RUN"


class RunOutcome(BaseModel):
    """The keys of a run's results in the store, and its decision. A result that the run did not produce is None."""

    format: int = 1
    study: str = ""
    lineage: str = ""
    plan: str | None = None
    evaluation: str | None = None
    decision: Decision | None = None


def current_run() -> str:
    """The id of the run that this step belongs to; on a cluster, KFP's own."""
    return os.environ.get(RUN_VARIABLE, "")


def record_outcome(store: Store, outcome: RunOutcome) -> None:
    """Record how the current run ended."""
    store.append(f"runs/{current_run()}/outcome", 0, outcome.model_dump_json().encode())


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
            store.extend(_error_log(current_run(), job), message.encode())


def errors(store: Store, run: str, job: str = "") -> list[str]:
    """The messages of a run's failed steps, or of the failed trials of `job`, oldest first."""
    return [entry.decode() for entry in store.entries(_error_log(run, job))]


def _error_log(run: str, job: str) -> str:
    return f"runs/{run}/errors{f'-{digest(job)[:12]}' if job else ''}"
