"""What a component needs while it runs: its study and store, its artifacts, progress reports and retries."""

import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from kfp import dsl

from oncoflow import progress
from oncoflow.artifacts.names import SHARED_REPORT
from oncoflow.audit import runs
from oncoflow.backends.base import Backend
from oncoflow.backends.kubeflow.environment import adopt_pod_settings, pod_namespace
from oncoflow.backends.select import select_backend
from oncoflow.components.lineage import STUDY, artifacts, record_lineage
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import CacheDeleted, OncoflowError, Unavailable, user_errors
from oncoflow.registry import Decision
from oncoflow.steps import StepResult
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study

# The local runner sets this variable, and reads the lines that start with the marker. They are not logged.
EVENTS_VARIABLE = "ONCOFLOW_EVENTS"
MARKER = "@oncoflow "

# On a cluster, how many more times a step may start again, and how long it waits before it does.
RETRIES_VARIABLE = "ONCOFLOW_POD_RETRIES"
RETRY_SECONDS = 30

_SECONDS_BETWEEN_LOG_LINES = 15


@dataclasses.dataclass(frozen=True)
class StepContext:
    """A running step's store, and its run's study."""

    store: Store
    arguments: Mapping[str, Any]

    @cached_property
    def study_key(self) -> str:
        """The study's store key.

        Only a run's first steps are given the study. Argo keeps six copies of each step's parameters in an object
        of at most 1 MB, and the UI prints them in full. The others find its key in their input artifacts.
        """
        if (study_json := self.arguments.get("study")) is None:
            return next(
                artifact.metadata[STUDY] for _, artifact in artifacts(self.arguments) if STUDY in artifact.metadata
            )
        self.store.keep_from_gc(key := f"work/studies/{digest(study_json)[:32]}")
        self.store.create(key, study_json.encode())
        return key

    @cached_property
    def study(self) -> Study:
        """The run's configuration."""
        text = self.arguments.get("study") or self.store.read(self.study_key)
        if text is None:
            raise CacheDeleted
        return Study.model_validate_json(text)

    @cached_property
    def backend(self) -> Backend:
        """The back end on which this step runs."""
        return select_backend(self.study, self.store)

    def show(self, artifact: dsl.Artifact, result: StepResult) -> None:
        """Fill an HTML artifact with the copy of a step's report that omits private data, for the Kubeflow UI."""
        Path(artifact.path).write_bytes((self.store.folder(result.key) / SHARED_REPORT).read_bytes())


@contextmanager
def step_context(title: str, arguments: Mapping[str, Any]) -> Iterator[StepContext]:
    """Run a step and report its progress. An error that the user can fix ends the step with a single message.

    `arguments` are the component's arguments. The input and output artifacts among them go into a lineage record.
    """
    arguments, started = dict(arguments), datetime.now(UTC)
    last_line_time = 0.0

    def report_progress(event: progress.Event) -> None:
        nonlocal last_line_time
        if (
            not _send_event(progress=dataclasses.asdict(event))
            and time.monotonic() - last_line_time > _SECONDS_BETWEEN_LOG_LINES
        ):
            last_line_time = time.monotonic()
            print(f"{event.title}: {event.done} of {event.total or '?'}", flush=True)

    _send_event(started=title)
    store = None
    try:
        with progress.listening(report_progress), user_errors():
            adopt_pod_settings()
            store = open_store(arguments["store"])
            _record_progress(store, f"{title}: started")
            yield (step := StepContext(store, arguments))
            if any(artifacts(arguments)):
                record_lineage(title, started, step.study, step.study_key, store, arguments)
            _record_progress(store, f"{title}: done in {(datetime.now(UTC) - started).total_seconds():.0f} s")
    except OncoflowError as error:
        if isinstance(error, Unavailable):
            _retry(error)
        if store and pod_namespace():
            runs.record_error(store, f"{title}: {error}")
        _send_event(error=str(error), private=error.private)
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    _send_event(finished=title)


def _record_progress(store: Store, line: str) -> None:
    """On a cluster, record progress in the store. KFP stops reporting tasks once Argo compresses the run's status."""
    if pod_namespace():
        print(line, flush=True)
        runs.record_progress(store, line)


def _retry(error: Unavailable) -> None:
    """Start this step's process again, if it has a retry left. KFP's Argo settings retry no step that has failed."""
    if retries := int(os.environ.get(RETRIES_VARIABLE, 0)):
        print(f"{error} The step starts again in {RETRY_SECONDS} s.", flush=True)
        time.sleep(RETRY_SECONDS)
        os.execve(sys.executable, sys.orig_argv, os.environ | {RETRIES_VARIABLE: str(retries - 1)})


def write_result(artifact: dsl.Artifact, result: StepResult) -> None:
    """Describe a step's result in an artifact. The data itself stays in the store, where the UI cannot preview it."""
    artifact.metadata.update(result.facts, key=result.key)
    Path(artifact.path).write_text(json.dumps(artifact.metadata, indent=1), encoding="utf-8")


def write_decision(artifact: dsl.Artifact, decision: Decision) -> None:
    """Put the decision on whether to promote a model version in an artifact."""
    summary = {name: getattr(decision, name) for name in ("outcome", "version", "by")} | artifact.metadata
    artifact.metadata = summary | decision.model_dump(include={"reason", "digest"})
    # The UI previews only the start of a file, so what is shown comes first.
    text = json.dumps(artifact.metadata | decision.model_dump(mode="json"), indent=1)
    Path(artifact.path).write_text(text, encoding="utf-8")


def read_decision(artifact: dsl.Artifact) -> Decision:
    """The promotion decision in an artifact."""
    return Decision.model_validate_json(Path(artifact.path).read_bytes())


def store_key(artifact: dsl.Artifact) -> str:
    """The key (the path in the store) of an input artifact's data."""
    return str(artifact.metadata["key"])


def pipeline_code_digest() -> str:
    """A digest of the library and of the components."""
    return digest(code_digest(), [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))])


def _send_event(**event: Any) -> bool:
    if has_listener := bool(os.environ.get(EVENTS_VARIABLE)):
        print(f"\n{MARKER}{json.dumps(event)}", flush=True)
    return has_listener
