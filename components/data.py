"""The components that ingest, split and preprocess the data, and define the training jobs.

A study is the configuration of a run, passed as JSON. It lists the candidate models, and a job trains one of them on
one outer fold. The `mode` says how far a run goes, from an audit of the data to the promotion of a model.
"""

from kfp.dsl import HTML, Artifact, Dataset, Input, Output

from oncoflow.components.base import component


@component
def ingest(study: str, store: str, mode: str, folds: str, parts: list) -> str:
    """Read the data. This step is never cached. It returns a key that depends on the data, weights and code.

    If ingestion has `parts`, they copy the images to the store afterwards.
    """
    from oncoflow.artifacts.mode import Mode
    from oncoflow.components.runtime import pipeline_code_digest, step_context
    from oncoflow.steps import data

    with step_context("Ingest", locals()) as step:
        code = pipeline_code_digest()
        return data.ingest(step.study, step.store, step.backend, Mode(mode), folds, code, copy_from_s3=not parts)


@component
def audit_and_split(
    study: str, store: str, mode: str, ingest_key: str, split: Output[Dataset], data_report: Output[HTML]
) -> list:
    """Group near-duplicates and patients, split, and report. Returns the names of the training jobs."""
    from oncoflow.artifacts.mode import Mode
    from oncoflow.components.runtime import step_context, write_result
    from oncoflow.steps import data

    with step_context("Audit and split", locals()) as step:
        result = data.audit_and_split(step.study, step.store, Mode(mode), ingest_key)
        write_result(split, result)
        step.show(data_report, result)
        return data.job_names(step.study, step.backend, data.load_plan(step.store, result.key))


@component
def preprocess(store: str, split: Input[Dataset], prepared: Output[Dataset]) -> None:
    """Resize the images that may be used for training."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import data

    with step_context("Preprocess", locals()) as step:
        write_result(prepared, data.preprocess(step.study, step.store, store_key(split)))


@component
def oversample(
    store: str, job_name: str, split: Input[Dataset], prepared: Input[Dataset], job: Output[Artifact]
) -> None:
    """Plan one job's oversampling."""
    from oncoflow.components.runtime import step_context, store_key, write_result
    from oncoflow.steps import data

    with step_context(f"Oversample {job_name}", locals()) as step:
        write_result(job, data.oversample(step.study, step.store, store_key(split), store_key(prepared), job_name))
