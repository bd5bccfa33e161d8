"""Records a component's inputs and outputs, and adds lineage metadata to its artifacts for the Kubeflow UI.

A study is the configuration of a run, and the store is the folder or bucket that keeps the run's data and records.
"""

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

_LINEAGE_KEY = "lineage"


def step_of(artifact: dsl.Artifact) -> str:
    """The address of the record of the step that made an artifact."""
    return str(artifact.metadata[_LINEAGE_KEY]).partition("#")[0]


def artifacts(arguments: Mapping[str, Any]) -> Iterator[tuple[str, dsl.Artifact]]:
    """The artifacts among a component's arguments, each with its argument's name."""
    for name, value in arguments.items():
        values = value if isinstance(value, list) else [value]
        yield from ((name, item) for item in values if isinstance(item, dsl.Artifact))


def record_lineage(
    title: str, started: datetime, study: Study, study_key: str, store: Store, arguments: Mapping[str, Any]
) -> None:
    """Store a finished step's record. An artifact that has lineage metadata is an input, and any other is an output."""
    inputs, outputs = [], {}
    for name, artifact in artifacts(arguments):
        if _LINEAGE_KEY in artifact.metadata:
            step, _, output = artifact.metadata[_LINEAGE_KEY].partition("#")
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
            name: StepOutput(type=type(artifact).__name__, facts=_scalar_metadata(artifact))
            for name, artifact in outputs.items()
        },
        **common,
    ).put(store)
    # The UI's list of artifacts shows `pipeline_name`.
    study_metadata = {STUDY: study_key, "pipeline_name": study.name}
    for name, artifact in outputs.items():
        if not isinstance(artifact, dsl.Metrics):  # The UI would list this metadata as metrics.
            escaped = {_escape(key): _escape(value) for key, value in artifact.metadata.items()}
            artifact.metadata = escaped | common | study_metadata | {_LINEAGE_KEY: f"{address}#{name}"}


def _escape(value: Any) -> Any:
    """Break up `$(` and `{{` in a string, so that they are not expanded.

    Metadata is passed in the next step's command, where the kubelet expands `$(SECRET)` and Argo expands `{{...}}`.
    """
    return re.sub(r"(?<=\$)(?=[($])|(?<=\{)(?=\{)", " ", value) if isinstance(value, str) else value


def _scalar_metadata(artifact: dsl.Artifact) -> dict[str, Any]:
    """An artifact's scalar metadata. Curves and matrices are stored with the evaluation."""
    return {name: value for name, value in artifact.metadata.items() if not isinstance(value, list | dict)}
