"""The components from a bundle to a decision."""

from kfp.dsl import HTML, Artifact, ClassificationMetrics, Dataset, Input, Markdown, Metrics, Model, Output

from oncoflow.components.base import component


@component
def evaluate(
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
def roc_of_class(store: str, index: int, evaluation: Input[Artifact], roc: Output[ClassificationMetrics]) -> None:
    """Draw one class against the rest. An artifact can hold only one curve."""
    from oncoflow.components.runtime import key, running
    from oncoflow.components.viewers import show_roc

    with running(f"ROC of class {int(index) + 1}", locals()) as step:
        show_roc(step.store.folder(key(evaluation)), [step.study.classes[int(index)]], roc)


@component
def record_results(store: str, split: Input[Dataset], evaluation: Input[Artifact]) -> None:
    """Say where the results lie, for a run that ends with its evaluation."""
    from oncoflow import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import key, running

    with running("Record results", locals()) as step:
        outcome = runs.Outcome(
            study=step.study.name, lineage=step_of(evaluation), plan=key(split), evaluation=key(evaluation)
        )
        runs.record_outcome(step.store, outcome)


@component
def register(store: str, winner: Input[Model], evaluation: Input[Artifact], version: Output[Model]) -> None:
    """Give the winner a version."""
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.steps import Result, release

    with running("Register", locals()) as step:
        found = release.register(step.study, step.store, key(winner), key(evaluation), step_of(evaluation))
        facts = {"version": found.reference, "digest": found.digest, **release.publish(step.study, step.store)}
        emit(version, Result(f"bundles/{found.digest}", dict(facts)))


@component
def gate(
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
def stage_and_verify(store: str, verdict: Input[Artifact], staging: Output[Artifact]) -> None:
    """Check the version's predictions and explanations on a server of its own."""
    from oncoflow.components.runtime import decision_in, emit, running
    from oncoflow.steps import release

    with running("Stage and verify", locals()) as step:
        emit(staging, release.stage(step.study, step.store, decision_in(verdict)))


@component
def promote(
    store: str,
    verdict: Input[Artifact],
    staging: Input[Artifact],
    deployment: Output[Artifact],
    model_card: Output[Markdown],
    lineage: Output[HTML],
) -> None:
    """Record the decision and serve the champion. The card and the lineage then tell the version's whole story."""
    from pathlib import Path

    from oncoflow import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import decision_in, emit_decision, running
    from oncoflow.registry import Registry
    from oncoflow.reports import card
    from oncoflow.reports.lineage import lineage_page
    from oncoflow.steps import release

    with running("Promote", locals()) as step:
        decision = release.promote(step.study, step.store, decision_in(verdict))
        deployment.metadata.update(release.live_facts(step.study, step.store) | release.publish(step.study, step.store))
        emit_decision(deployment, decision)
        version = Registry(step.store, step.study.name).find(decision.digest)
        Path(model_card.path).write_text(card.model_card(step.store, version, shared=True), encoding="utf-8")
    keys = {name: verdict.metadata.get(name) for name in ("plan", "evaluation")}
    # A person's promotion is a run of its own, so its page starts from the steps that made the version.
    ends = [step_of(deployment)] if keys["plan"] else [version.lineage, step_of(deployment)]
    Path(lineage.path).write_text(lineage_page(step.store, version.reference, *filter(None, ends)), encoding="utf-8")
    runs.record_outcome(
        step.store, runs.Outcome(study=step.study.name, lineage=step_of(deployment), decision=decision, **keys)
    )
