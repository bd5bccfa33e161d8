"""The components that divide a large run's work between tasks. Each `part` reads `2/8`, for the second of eight.

The `divide` components return no parts if the data is too small to pay for them. A study is the configuration of a run,
and a job trains one of its candidate models on one outer fold.
"""

from kfp.dsl import Artifact, Dataset, Input, Model

from oncoflow.components.base import component


@component
def divide_sources(study: str, store: str, max_tasks: int, images_per_task: int) -> list:
    """Count the files in S3. Returns the parts of ingestion."""
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import fan_out
    from oncoflow.study.cluster import FanOut

    with step_context("Divide sources", locals()) as step:
        settings = FanOut(max_tasks=int(max_tasks), images_per_task=int(images_per_task))
        return list(map(str, fan_out.parts_of_sources(step.study, step.store, settings)))


@component
def measure_part(study: str, store: str, part: str) -> None:
    """Decode and measure a part of the new files."""
    from oncoflow.components.runtime import step_context
    from oncoflow.data import ingest_parts
    from oncoflow.parallel import Part

    with step_context(f"Measure {part}", locals()) as step:
        ingest_parts.measure_part(step.study, step.store, Part.parse(part))


@component
def copy_part(store: str, split: Input[Dataset], part: str) -> None:
    """Copy a part of the new images to the store."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.data import ingest_parts
    from oncoflow.data.ingest import Ingested
    from oncoflow.parallel import Part
    from oncoflow.steps.data import load_plan

    with step_context(f"Copy {part}", locals()) as step:
        ingested = Ingested(load_plan(step.store, store_key(split)).table.key, step.store)
        ingest_parts.copy_part(step.study, ingested, Part.parse(part))


@component
def divide_images(store: str, split: Input[Dataset], max_tasks: int, images_per_task: int) -> list:
    """Count the images. Returns the parts of a later stage."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.steps import fan_out
    from oncoflow.study.cluster import FanOut

    with step_context("Divide images", locals()) as step:
        settings = FanOut(max_tasks=int(max_tasks), images_per_task=int(images_per_task))
        return list(map(str, fan_out.parts_of_images(step.store, store_key(split), settings)))


@component
def preprocess_part(store: str, split: Input[Dataset], part: str) -> None:
    """Preprocess a part of the shards."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.parallel import Part
    from oncoflow.steps import data

    with step_context(f"Preprocess {part}", locals()) as step:
        data.preprocess_part(step.study, step.store, store_key(split), Part.parse(part))


@component
def features_part(store: str, prepared: Input[Dataset], part: str) -> None:
    """Extract each candidate's frozen features for a part of the shards."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.parallel import Part
    from oncoflow.steps import training

    with step_context(f"Features {part}", locals()) as step:
        training.features_part(step.study, step.store, store_key(prepared), Part.parse(part))


@component
def folds_part(store: str, job: Input[Artifact], search: Input[Artifact], part: str) -> None:
    """Fit a part of a job's inner folds."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.parallel import Part
    from oncoflow.steps import training

    with step_context(f"Folds {part} of {job.metadata['job']}", locals()) as step:
        training.folds_part(step.store, store_key(job), store_key(search), Part.parse(part))


@component
def score_part(store: str, split: Input[Dataset], winner: Input[Model], part: str) -> None:
    """Score a part of the held-out images."""
    from oncoflow.components.runtime import step_context, store_key
    from oncoflow.parallel import Part
    from oncoflow.steps import evaluation

    with step_context(f"Score {part}", locals()) as step:
        evaluation.score_part(step.study, step.store, store_key(split), store_key(winner), Part.parse(part))
