"""Records what a component took and made, and stamps its artifacts for the Kubeflow UI."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from kfp import dsl

from oncoflow import runs
from oncoflow.cluster.images import tag
from oncoflow.records.lineage import Made, Source, StepRecord
from oncoflow.store import Store
from oncoflow.study.schema import Study

_STAMP = "lineage"


def step_of(artifact: dsl.Artifact) -> str:
    """The address of the record of the step that made an artifact."""
    return str(artifact.metadata[_STAMP]).partition("#")[0]


def record_lineage(title: str, started: datetime, study: Study, store: Store, arguments: Mapping[str, Any]) -> None:
    """Store a finished step's record. An artifact with a stamp is an input, and one without is an output."""
    inputs, outputs = [], {}
    for name, value in arguments.items():
        for artifact in value if isinstance(value, list) else [value]:
            if isinstance(artifact, dsl.Artifact) and _STAMP in artifact.metadata:
                inputs.append(
                    Source(name=name, step=step_of(artifact), output=artifact.metadata[_STAMP].partition("#")[2])
                )
            elif isinstance(artifact, dsl.Artifact):
                outputs[name] = artifact
    if not outputs:
        return
    image = study.cluster.images.components if study.cluster else None
    common: dict[str, Any] = {"seed": study.seed, "code_version": tag(), "image": image or "none (a local run)"}
    address = StepRecord(
        title=title,
        run=runs.current(),
        started=started,
        seconds=(datetime.now(UTC) - started).total_seconds(),
        inputs=inputs,
        outputs={
            name: Made(type=type(artifact).__name__, facts=_facts(artifact)) for name, artifact in outputs.items()
        },
        **common,
    ).put(store)
    for name, artifact in outputs.items():
        artifact.metadata.update(common | {_STAMP: f"{address}#{name}"})


def _facts(artifact: dsl.Artifact) -> dict[str, Any]:
    """Its plain metadata. Curves and matrices are in the evaluation."""
    return {name: value for name, value in artifact.metadata.items() if not isinstance(value, list | dict)}
