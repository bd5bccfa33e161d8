"""What a component needs while it runs: its study and store, its outputs, and a voice."""

import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kfp import dsl

from oncoflow import progress, runs
from oncoflow.cluster.settings import pod_namespace
from oncoflow.components.lineage import record_lineage
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import OncoflowError, explained
from oncoflow.registry import Decision
from oncoflow.reports.tables import SHARED_REPORT
from oncoflow.steps import Result
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study

# The local runner sets this variable, and reads the lines that start with the marker. They reach no log.
EVENTS_VARIABLE = "ONCOFLOW_EVENTS"
MARKER = "@oncoflow "

_SECONDS_BETWEEN_LOG_LINES = 15


@dataclasses.dataclass(frozen=True)
class Step:
    """A running step's study and store."""

    study: Study
    store: Store

    def show(self, artifact: dsl.Artifact, result: Result) -> None:
        """Fill an HTML artifact with the form of a step's report that is safe for the Kubeflow UI."""
        Path(artifact.path).write_bytes((self.store.folder(result.key) / SHARED_REPORT).read_bytes())


@contextmanager
def running(title: str, arguments: Mapping[str, Any]) -> Iterator[Step]:
    """Run a step with its progress reported, and any failure that the user can fix told in one message.

    `arguments` are the component's own. Its artifacts, in and out, become a record of lineage.
    """
    arguments, started = dict(arguments), datetime.now(UTC)
    last_line = 0.0

    def tell(event: progress.Event) -> None:
        nonlocal last_line
        if not _send(progress=dataclasses.asdict(event)) and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            print(f"{event.title}: {event.done} of {event.total or '?'}", flush=True)

    _send(started=title)
    opened = None
    try:
        with progress.listening(tell), explained():
            opened = open_store(arguments["store"])
            yield (step := Step(Study.model_validate_json(arguments["study"]), opened))
            record_lineage(title, started, step.study, opened, arguments)
    except OncoflowError as error:
        if opened and pod_namespace():
            runs.record_error(opened, f"{title}: {error}")
        _send(error=str(error), private=error.private)
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    _send(finished=title)


def emit(artifact: dsl.Artifact, result: Result) -> None:
    """Describe a step's result in an artifact. The data itself stays in the store, where the UI cannot preview it."""
    artifact.metadata.update(result.facts, key=result.key)
    Path(artifact.path).write_text(json.dumps(artifact.metadata), encoding="utf-8")


def emit_decision(artifact: dsl.Artifact, decision: Decision) -> None:
    """Put a decision in an artifact."""
    artifact.metadata.update(decision.model_dump(include={"outcome", "version", "digest", "by", "reason"}))
    Path(artifact.path).write_text(decision.model_dump_json(), encoding="utf-8")


def decision_in(artifact: dsl.Artifact) -> Decision:
    """The decision in an artifact."""
    return Decision.model_validate_json(Path(artifact.path).read_bytes())


def key(artifact: dsl.Artifact) -> str:
    """Where an input artifact's data lies in the store."""
    return str(artifact.metadata["key"])


def all_code() -> str:
    """A digest of the library and of the components."""
    return digest(code_digest(), [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))])


def _send(**event: Any) -> bool:
    if listened := bool(os.environ.get(EVENTS_VARIABLE)):
        print(f"\n{MARKER}{json.dumps(event)}", flush=True)
    return listened
