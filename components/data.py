"""The components from a source of images to training jobs."""

from kfp.dsl import HTML, Artifact, Dataset, Input, Output

from oncoflow.components.base import component


@component
def ingest(study: str, store: str, mode: str, folds: str) -> str:
    """Read the data. Never cached: its one string holds the digests of data, weights and code."""
    from oncoflow.components.runtime import all_code, running
    from oncoflow.steps import data

    with running("Ingest", locals()) as step:
        return data.ingest(step.study, step.store, mode, folds, all_code())


@component
def audit_and_split(
    study: str, store: str, mode: str, inputs: str, split: Output[Dataset], data_report: Output[HTML]
) -> list:
    """Group near copies and patients, split, and report. Returns the names of the training jobs."""
    from oncoflow.components.runtime import emit, running
    from oncoflow.steps import data

    with running("Audit and split", locals()) as step:
        result = data.audit_and_split(step.study, step.store, mode, inputs)
        emit(split, result)
        step.show(data_report, result)
        return data.job_names(step.study, data.load_plan(step.store, result.key))


@component
def preprocess(store: str, split: Input[Dataset], prepared: Output[Dataset]) -> None:
    """Resize the images that models may learn from."""
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.steps import data

    with running("Preprocess", locals()) as step:
        emit(prepared, data.preprocess(step.study, step.store, key(split)))


@component
def oversample(store: str, name: str, split: Input[Dataset], prepared: Input[Dataset], job: Output[Artifact]) -> None:
    """Plan one candidate's oversampling."""
    from oncoflow.components.runtime import emit, key, running
    from oncoflow.steps import data

    with running(f"Oversample {name}", locals()) as step:
        emit(job, data.oversample(step.study, step.store, key(split), key(prepared), name))
