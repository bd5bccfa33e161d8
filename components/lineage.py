"""Records what a component took and made, and stamps its artifacts for the Kubeflow UI."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from kfp import dsl

from oncoflow.audit import runs
from oncoflow.audit.lineage import StepInput, StepOutput, StepRecord
from oncoflow.code_version import code_version
from oncoflow.store import Store
from oncoflow.study.schema import Study

STUDY = "study"

_STAMP = "lineage"


def step_of(artifact: dsl.Artifact) -> str:
    """The address of the record of the step that made an artifact."""
    return str(artifact.metadata[_STAMP]).partition("#")[0]


def artifacts(arguments: Mapping[str, Any]) -> Iterator[tuple[str, dsl.Artifact]]:
    """The artifacts among a component's arguments, each with its argument's name."""
    for name, value in arguments.items():
        values = value if isinstance(value, list) else [value]
        yield from ((name, found) for found in values if isinstance(found, dsl.Artifact))


def record_lineage(
    title: str, started: datetime, study: Study, study_key: str, store: Store, arguments: Mapping[str, Any]
) -> None:
    """Store a finished step's record. An artifact with a stamp is an input, and one without is an output."""
    inputs, outputs = [], {}
    for name, artifact in artifacts(arguments):
        if _STAMP in artifact.metadata:
            step, _, output = artifact.metadata[_STAMP].partition("#")
            inputs.append(StepInput(name=name, step=step, output=output))
        else:
            outputs[name] = artifact
    if not outputs:
        return
    image = study.cluster.images.components if study.cluster else None
    common: dict[str, Any] = {
        "seed": study.seed,
        "code_version": code_version(),
        "image": image or "none (a local run)",
    }
    address = StepRecord(
        title=title,
        run=runs.current_run(),
        started=started,
        seconds=(datetime.now(UTC) - started).total_seconds(),
        inputs=inputs,
        outputs={
            name: StepOutput(type=type(artifact).__name__, facts=_facts(artifact)) for name, artifact in outputs.items()
        },
        **common,
    ).put(store)
    # The UI's list of artifacts shows `pipeline_name`.
    stamps = {STUDY: study_key, "pipeline_name": study.name}
    for name, artifact in outputs.items():
        if not isinstance(artifact, dsl.Metrics):  # The UI would list a stamp among the metrics.
            plain = {_inert(fact): _inert(value) for fact, value in artifact.metadata.items()}
            artifact.metadata = plain | common | stamps | {_STAMP: f"{address}#{name}"}


def _inert(value: Any) -> Any:
    """Metadata enters the next step's command, where the kubelet fills in `$(SECRET)` and Argo any `{{...}}`."""
    return re.sub(r"(?<=\$)(?=[($])|(?<=\{)(?=\{)", " ", value) if isinstance(value, str) else value


def _facts(artifact: dsl.Artifact) -> dict[str, Any]:
    """Its plain metadata. Curves and matrices are in the evaluation."""
    return {name: value for name, value in artifact.metadata.items() if not isinstance(value, list | dict)}
