"""The component that watches a live model."""

from kfp.dsl import HTML, Metrics, Output

from oncoflow.components.base import component


@component
def monitor(study: str, store: str, drift: Output[Metrics], report: Output[HTML]) -> None:
    """Compare the champion's recent traffic with its reference."""
    from pathlib import Path

    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import monitor

    with step_context("Monitor", locals()) as step:
        found = monitor.monitor(step.study.name, step.store, step.study.monitor)
        drift.metadata.update({name: check.change for name, check in found.checks.items()})
        drift.metadata.update(images=found.images, alerts=len(found.alerts), digest=found.digest)
        Path(report.path).write_text(monitor.page(found), encoding="utf-8")
    runs.record_outcome(step.store, runs.RunOutcome(study=step.study.name, lineage=step_of(report)))
