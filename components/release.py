"""The components from a bundle to a decision."""

from kfp.dsl import HTML, Dataset, Input, Metrics, Model, Output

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
def promote(study: str, store: str, version: Input[Model], metrics: Input[Metrics]) -> str:
    """Decide whether the version becomes champion. Returns the decision as JSON."""
    from oncoflow.components.runtime import key, running
    from oncoflow.steps import release

    with running("Promote", study, store) as step:
        return release.promote(step.study, step.store, version.metadata["digest"], key(metrics)).model_dump_json()
