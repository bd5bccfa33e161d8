"""The components that tune and train the candidates, and select the best.

A job is one candidate model on one outer fold. Its exported model is a member, which may become part of an ensemble.
"""

from typing import List  # noqa: UP035 (KFP recognises a list of artifacts only in this spelling)

from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from oncoflow.components.base import component


@component
def tune(store: str, job: Input[Artifact], search: Output[Artifact], trials: Output[HTML]) -> None:
    """Search one candidate's hyperparameters."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import tuning

    with step_context(f"Tune {job.metadata['job']}", locals()) as step:
        result = tuning.tune(step.study, step.store, step.backend, store_key(job))
        write_result(search, result)
        step.show(trials, result)


@component
def train_and_export(store: str, job: Input[Artifact], search: Input[Artifact], member: Output[Model]) -> None:
    """Fit one candidate with its best hyperparameters, and export it."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import training

    member.metadata["job"] = job.metadata["job"]
    with step_context(f"Train and export {job.metadata['job']}", locals()) as step:
        write_result(member, training.train(step.store, step.backend, store_key(job), store_key(search)))


@component
def select(store: str, split: Input[Dataset], members: Input[List[Model]], winner: Output[Model]) -> None:  # noqa: UP006
    """Choose the best candidate on validation rows, and calibrate it."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import selection

    with step_context("Select", locals()) as step:
        keys = {member.metadata["job"]: store_key(member) for member in members}
        write_result(winner, selection.select(step.study, step.store, store_key(split), keys))
