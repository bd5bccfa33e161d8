"""The components from a bundle to a decision."""

from kfp.dsl import HTML, Artifact, Dataset, Input, Metrics, Model, Output

from oncoflow.components.base import component


@component
def evaluate(
    study: str, store: str, split: Input[Dataset], winner: Input[Model], metrics: Output[Metrics], report: Output[HTML]
) -> None:
    """Score the winner on held-out groups."""
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.steps import evaluation

    with running("Evaluate", study, store) as step:
        result = evaluation.evaluate(step.study, step.store, key(split), key(winner))
        emit(metrics, result)
        step.show(report, result)


@component
def register(study: str, store: str, winner: Input[Model], metrics: Input[Metrics], version: Output[Model]) -> None:
    """Give the winner a version."""
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.steps import release

    with running("Register", study, store) as step:
        emit(version, release.register(step.study, step.store, key(winner), key(metrics)))


@component
def gate(
    study: str,
    store: str,
    split: Input[Dataset],
    version: Input[Model],
    metrics: Input[Metrics],
    verdict: Output[Artifact],
) -> None:
    """Decide whether the version should become champion."""
    from oncoflow.components.runtime import emit_decision, key, running
    from oncoflow.steps import release

    verdict.metadata.update(plan=key(split), evaluation=key(metrics))
    with running("Gate", study, store) as step:
        emit_decision(verdict, release.gate(step.study, step.store, version.metadata["digest"], key(metrics)))


@component
def approve(study: str, store: str, decision: str, verdict: Output[Artifact]) -> None:
    """Take a person's decision."""
    from oncoflow import runs
    from oncoflow.components.runtime import emit_decision, running
    from oncoflow.registry import Decision

    with running("Approve", study, store):
        emit_decision(verdict, Decision.model_validate_json(decision).model_copy(update={"run": runs.current()}))


@component
def stage_and_verify(study: str, store: str, verdict: Input[Artifact], staging: Output[Artifact]) -> None:
    """Check the version's predictions and explanations on a server of its own."""
    from oncoflow.components.runtime import decision_in, emit, running
    from oncoflow.steps import release

    with running("Stage and verify", study, store) as step:
        emit(staging, release.stage(step.study, step.store, decision_in(verdict)))


@component
def promote(
    study: str, store: str, verdict: Input[Artifact], staging: Input[Artifact], deployment: Output[Artifact]
) -> None:
    """Record the decision, and serve the champion."""
    from oncoflow import runs
    from oncoflow.components.runtime import decision_in, emit_decision, running
    from oncoflow.steps import release

    with running("Promote", study, store) as step:
        decision = release.promote(step.study, step.store, decision_in(verdict))
        emit_decision(deployment, decision)
        runs.record_outcome(step.store, runs.Outcome(**verdict.metadata, decision=decision))
