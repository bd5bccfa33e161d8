"""The components from a bundle to a decision."""

from kfp.dsl import HTML, Artifact, ClassificationMetrics, Dataset, Input, Markdown, Metrics, Model, Output

from oncoflow.components.base import component


@component
def evaluate(
    study: str,
    store: str,
    split: Input[Dataset],
    winner: Input[Model],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    confusion_matrix: Output[ClassificationMetrics],
    roc_for_cancer: Output[ClassificationMetrics],
    report: Output[HTML],
) -> None:
    """Score the winner on held-out groups."""
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.components.viewers import show_figures, show_roc
    from oncoflow.steps.evaluation import evaluate

    with running("Evaluate", locals()) as step:
        result = evaluate(step.study, step.store, key(split), key(winner))
        emit(evaluation, result)
        show_figures(step.store.folder(result.key), metrics, confusion_matrix)
        show_roc(step.store.folder(result.key), step.study.cancer, roc_for_cancer)
        step.show(report, result)


@component
def roc_of_class(
    study: str, store: str, index: int, evaluation: Input[Artifact], roc: Output[ClassificationMetrics]
) -> None:
    """Draw one class against the rest. An artifact can hold only one curve."""
    from oncoflow.components.runtime import key, running
    from oncoflow.components.viewers import show_roc

    with running(f"ROC of class {int(index) + 1}", locals()) as step:
        show_roc(step.store.folder(key(evaluation)), [step.study.classes[int(index)]], roc)


@component
def register(
    study: str,
    store: str,
    winner: Input[Model],
    evaluation: Input[Artifact],
    version: Output[Model],
    model_card: Output[Markdown],
) -> None:
    """Give the winner a version and a model card."""
    from pathlib import Path

    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.reports import card
    from oncoflow.steps import Result, release

    with running("Register", locals()) as step:
        found = release.register(step.study, step.store, key(winner), key(evaluation), step_of(evaluation))
        emit(version, Result(f"bundles/{found.digest}", {"version": found.reference, "digest": found.digest}))
        Path(model_card.path).write_text(card.model_card(step.store, found, shared=True), encoding="utf-8")


@component
def gate(
    study: str,
    store: str,
    split: Input[Dataset],
    version: Input[Model],
    evaluation: Input[Artifact],
    verdict: Output[Artifact],
) -> None:
    """Decide whether the version should become champion."""
    from oncoflow.components.runtime import emit_decision, key, running
    from oncoflow.steps.gate import gate

    verdict.metadata.update(plan=key(split), evaluation=key(evaluation))
    with running("Gate", locals()) as step:
        emit_decision(verdict, gate(step.study, step.store, version.metadata["digest"], key(split), key(evaluation)))


@component
def approve(study: str, store: str, decision: str, verdict: Output[Artifact]) -> None:
    """Take a person's decision."""
    from oncoflow import runs
    from oncoflow.components.runtime import emit_decision, running
    from oncoflow.registry import Decision

    with running("Approve", locals()):
        emit_decision(verdict, Decision.model_validate_json(decision).model_copy(update={"run": runs.current()}))


@component
def stage_and_verify(study: str, store: str, verdict: Input[Artifact], staging: Output[Artifact]) -> None:
    """Check the version's predictions and explanations on a server of its own."""
    from oncoflow.components.runtime import decision_in, emit, running
    from oncoflow.steps import release

    with running("Stage and verify", locals()) as step:
        emit(staging, release.stage(step.study, step.store, decision_in(verdict)))


@component
def promote(
    study: str, store: str, verdict: Input[Artifact], staging: Input[Artifact], deployment: Output[Artifact]
) -> None:
    """Record the decision, and serve the champion."""
    from oncoflow import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import decision_in, emit_decision, running
    from oncoflow.steps import release

    with running("Promote", locals()) as step:
        decision = release.promote(step.study, step.store, decision_in(verdict))
        emit_decision(deployment, decision)
    keys = {name: verdict.metadata.get(name) for name in ("plan", "evaluation")}
    runs.record_outcome(
        step.store, runs.Outcome(study=step.study.name, lineage=step_of(deployment), decision=decision, **keys)
    )
