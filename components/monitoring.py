"""The component that monitors a live model."""

from kfp.dsl import HTML, Metrics, Output

from oncoflow.components.base import component


@component
def monitor(study: str, store: str, drift: Output[Metrics], report: Output[HTML]) -> None:
    """Compare the champion's recent traffic with its reference distribution."""
    from pathlib import Path

    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import monitor

    with step_context("Monitor", locals()) as step:
        result = monitor.monitor(step.study.name, step.store, step.study.monitor)
        drift.metadata.update({name: check.change for name, check in result.checks.items()})
        drift.metadata.update(images=result.images, alerts=len(result.alerts), digest=result.digest)
        Path(report.path).write_text(monitor.page(result), encoding="utf-8")
    runs.record_outcome(step.store, runs.RunOutcome(study=step.study.name, lineage=step_of(report)))
