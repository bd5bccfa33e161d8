"""The components that evaluate, register, gate, stage and promote a bundle, which is an exported model.

The `split` artifact points to the run's `Plan`: the table of images, with each image's partition or fold.
The `winner` is the best candidate model, and the champion is the version that is served.
"""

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
    """Score the winner on the held-out images."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.components.viewers import show_metrics, show_roc
    from oncoflow.steps.evaluation import evaluate

    with step_context("Evaluate", locals()) as step:
        result = evaluate(step.study, step.store, store_key(split), store_key(winner))
        write_result(evaluation, result)
        show_metrics(step.store.folder(result.key), metrics, confusion_matrix)
        show_roc(step.store.folder(result.key), step.study.cancer, roc_for_cancer)
        step.show(report, result)


@component
def review(store: str, split: Input[Dataset], winner: Input[Model], ranking: Output[Artifact]) -> None:
    """Rank the training images by how likely their labels are to be wrong."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps.review import review

    with step_context("Review labels", locals()) as step:
        write_result(ranking, review(step.study, step.store, store_key(split), store_key(winner)))


@component
def roc_of_class(store: str, index: int, evaluation: Input[Artifact], roc: Output[ClassificationMetrics]) -> None:
    """Draw one class's one-versus-rest ROC curve. An artifact can hold only one curve."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.components.viewers import show_roc

    with step_context(f"ROC of class {int(index) + 1}", locals()) as step:
        show_roc(step.store.folder(store_key(evaluation)), [step.study.classes[int(index)]], roc)


@component
def record_results(store: str, mode: str, split: Input[Dataset], result: Input[Artifact]) -> None:
    """Record the results' store keys, for a run that ends with its evaluation or its review."""
    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context, store_key

    with step_context("Record results", locals()) as step:
        keys = {"plan": store_key(split), "review" if mode == "review" else "evaluation": store_key(result)}
        runs.record_outcome(step.store, runs.RunOutcome.of(step.study, mode, lineage=step_of(result), **keys))


@component
def register(store: str, winner: Input[Model], evaluation: Input[Artifact], version: Output[Model]) -> None:
    """Register the winner as a new version."""
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import StepResult, release

    with step_context("Register", locals()) as step:
        registered = release.register(
            step.study, step.store, store_key(winner), store_key(evaluation), step_of(evaluation)
        )
        facts = {
            "version": registered.reference,
            "digest": registered.digest,
            **step.backend.deployer().sync_model_registry(),
        }
        write_result(version, StepResult(f"bundles/{registered.digest}", dict(facts)))


@component
def gate(
    store: str,
    split: Input[Dataset],
    version: Input[Model],
    evaluation: Input[Artifact],
    verdict: Output[Artifact],
) -> None:
    """Decide whether the version should become champion."""
    from oncoflow.components.runtime import step_context, store_key, write_decision
    from oncoflow.steps.gate import gate

    verdict.metadata.update(plan=store_key(split), evaluation=store_key(evaluation))
    with step_context("Gate", locals()) as step:
        write_decision(
            verdict,
            gate(
                step.study,
                step.store,
                step.backend.deployer(),
                version.metadata["digest"],
                store_key(split),
                store_key(evaluation),
            ),
        )


@component
def approve(study: str, store: str, decision: str, verdict: Output[Artifact]) -> None:
    """Forward a person's decision in place of the gate's."""
    from oncoflow.audit import runs
    from oncoflow.components.runtime import step_context, write_decision
    from oncoflow.registry import Decision

    with step_context("Approve", locals()):
        write_decision(verdict, Decision.model_validate_json(decision).model_copy(update={"run": runs.current_run()}))


@component
def stage_and_verify(store: str, verdict: Input[Artifact], staging: Output[Artifact]) -> None:
    """Check the version's predictions and explanations on a staging server."""
    from oncoflow.components.runtime import read_decision, step_context, write_result
    from oncoflow.steps import release

    with step_context("Stage and verify", locals()) as step:
        write_result(staging, release.stage(step.study, step.store, step.backend.deployer(), read_decision(verdict)))


@component
def promote(
    store: str,
    verdict: Input[Artifact],
    staging: Input[Artifact],
    deployment: Output[Artifact],
    model_card: Output[Markdown],
    lineage: Output[HTML],
) -> None:
    """Record the decision, serve the champion, and write the version's model card and lineage page."""
    from pathlib import Path

    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import read_decision, step_context, write_decision
    from oncoflow.registry import Registry
    from oncoflow.reports import card
    from oncoflow.reports.lineage import lineage_page
    from oncoflow.steps import release

    with step_context("Promote", locals()) as step:
        decision = step.backend.deployer().deploy(read_decision(verdict))
        deployment.metadata.update(
            release.champion_metadata(step.study, step.store) | step.backend.deployer().sync_model_registry()
        )
        write_decision(deployment, decision)
        version = Registry(step.store, step.study.name).find(decision.digest)
        Path(model_card.path).write_text(card.model_card(step.store, version, hide_private=True), encoding="utf-8")
    # The gate step passes these store keys on. A manual promotion is a separate run without that step.
    keys = {name: verdict.metadata.get(name) for name in ("plan", "evaluation")}
    is_manual = keys["plan"] is None
    last_steps = [version.lineage, step_of(deployment)] if is_manual else [step_of(deployment)]
    Path(lineage.path).write_text(
        lineage_page(step.store, version.reference, *filter(None, last_steps)), encoding="utf-8"
    )
    outcome = runs.RunOutcome.of(step.study, "run", lineage=step_of(deployment), decision=decision, **keys)
    runs.record_outcome(step.store, outcome)
