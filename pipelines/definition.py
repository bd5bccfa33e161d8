"""The KFP pipeline definitions. A local run and a cluster run use the same graph.

A study is the configuration of a run. It lists the candidate models, and a job trains one of them on one outer fold.
A job's model is a `member`, and the `winner` is the best model or ensemble. The gate decides whether to promote it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from kfp import compiler, dsl

from oncoflow.artifacts.mode import Mode
from oncoflow.components import data, fan_out, monitoring, release, slides, training
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.fan_out import PartLoops
from oncoflow.pipelines.placement import TaskConfigurer
from oncoflow.study.base import normalise_text
from oncoflow.study.cluster import FanOut
from oncoflow.study.schema import Study


class Inspected(NamedTuple):
    split: dsl.Dataset


class Evaluated(NamedTuple):
    split: dsl.Dataset
    evaluation: dsl.Artifact


class Reviewed(NamedTuple):
    split: dsl.Dataset
    review: dsl.Artifact


class Released(NamedTuple):
    split: dsl.Dataset
    evaluation: dsl.Artifact
    deployment: dsl.Artifact


_RESULTS = {Mode.RUN: Released, Mode.INSPECT: Inspected, Mode.REVIEW: Reviewed}
_MAX_ROC_CURVES = 10


def escape_argument(text: str) -> str:
    """JSON as a pipeline parameter. It goes as a string, since KFP turns the integers of a dict into floats."""
    # KFP rewrites `python3` and `{{$...}}` wherever they occur in an argument, Argo any `{{...}}`, and the
    # kubelet `$(NAME)` and `$$`.
    return text.replace("python3", r"python\u0033").replace("{{", r"{\u007b").replace("$", r"\u0024")


def build_pipeline(
    study_config: Study, store_address: str, mode: Mode = Mode.RUN, folds: str = "", division: FanOut | None = None
) -> Any:
    """A study's pipeline. `inspect` ends after the audit, and only `run` goes beyond the evaluation.

    `division` replaces the study's `cluster.fan_out`.
    """
    if mode.trains and not study_config.recipes:
        raise OncoflowError("The study has no candidates to train. Add one, or start the file with `extends: busi`.")
    default_study, configure = escape_argument(study_config.model_dump_json()), TaskConfigurer(study_config.cluster)
    # A local run trains one candidate at a time, since each already uses every core, or the one GPU.
    parallelism = None if study_config.cluster else 1
    division = division or (study_config.cluster.fan_out if study_config.cluster else FanOut())

    def pipeline(study: str = default_study, store: str = store_address) -> Any:
        common = {"study": study, "store": store}
        loops = PartLoops(configure, store, division, parallelism)
        file_parts = loops.divide(fan_out.divide_sources, study=study)
        measured = loops.each(file_parts, fan_out.measure_part, study=study)
        parts_given = [] if file_parts is None else file_parts
        ingested = configure(data.ingest(**common, mode=mode.value, folds=folds, parts=parts_given)).after(*measured)
        audited = configure(data.audit_and_split(**common, mode=mode.value, ingest_key=ingested.output))
        split = audited.outputs["split"]
        if not mode.trains:
            return Inspected(split)
        copied = loops.each(file_parts, fan_out.copy_part, split=split)
        parts = loops.divide(fan_out.divide_images, split=split, after=copied)
        preprocessed = loops.each(parts, fan_out.preprocess_part, split=split)
        prepared = configure(data.preprocess(store=store, split=split)).after(*preprocessed).output
        extracted = loops.each(parts, fan_out.features_part, prepared=prepared)
        with dsl.ParallelFor(audited.outputs["Output"], name="candidates", parallelism=parallelism) as job_name:
            oversampled = configure(data.oversample(store=store, job_name=job_name, split=split, prepared=prepared))
            job = oversampled.after(*extracted).output
            search = configure(training.tune(store=store, job=job)).outputs["search"]
            fold_parts = loops.divide(fan_out.divide_images, study_config.parallel_folds, split=split)
            fitted = loops.each(fold_parts, fan_out.folds_part, job=job, search=search)
            member = configure(training.train_and_export(store=store, job=job, search=search)).after(*fitted).output
        winner = configure(training.select(store=store, split=split, members=dsl.Collected(member))).output

        def record(result: Any) -> Any:
            if study_config.cluster:  # The client cannot read a cluster run's outputs, and the last step may be cached.
                configure(release.record_results(store=store, mode=mode.value, split=split, result=result))
            return result

        if mode is Mode.REVIEW:
            return Reviewed(split, record(configure(release.review(store=store, split=split, winner=winner)).output))
        scored = loops.each(parts, fan_out.score_part, split=split, winner=winner)
        evaluated = configure(release.evaluate(store=store, split=split, winner=winner)).after(*scored)
        evaluation = evaluated.outputs["evaluation"]
        if not mode.releases:
            return Evaluated(split, record(evaluation))
        # These ROC curves are only for the Kubeflow UI: the report has the same curves.
        for index, name in enumerate(study_config.classes if study_config.cluster else ()):
            if 2 < len(study_config.classes) <= _MAX_ROC_CURVES and [name] != study_config.cancer:
                curve = configure(release.roc_of_class(store=store, index=index, evaluation=evaluation))
                curve.set_display_name(f"roc-of-{normalise_text(name).replace(' ', '-')}")
        version = configure(release.register(store=store, winner=winner, evaluation=evaluation)).output
        verdict = configure(release.gate(store=store, split=split, version=version, evaluation=evaluation)).output
        return Released(split, evaluation, _stage_and_promote(configure, store, verdict))

    pipeline.__annotations__["return"] = _RESULTS.get(mode, Evaluated)
    name = f"oncoflow-{study_config.name}" + ("" if mode.releases or not study_config.cluster else f"-{mode}")
    return _define(pipeline, name=name, description=study_config.description or None)


def build_promotion(study_config: Study, store_address: str) -> Any:
    """The release steps alone, started by a person's decision. Each run passes the decision as escaped JSON."""
    default_study, configure = escape_argument(study_config.model_dump_json()), TaskConfigurer(study_config.cluster)

    def pipeline(decision: str, study: str = default_study, store: str = store_address) -> None:
        _stage_and_promote(
            configure, store, configure(release.approve(study=study, store=store, decision=decision)).output
        )

    description = "Verifies the version that a person has promoted or restored, and makes it live."
    return _define(pipeline, name=f"oncoflow-{study_config.name}-promotion", description=description)


def build_monitor(study_config: Study, store_address: str) -> Any:
    """The pipeline that monitors a study's champion."""
    default_study, configure = escape_argument(study_config.model_dump_json()), TaskConfigurer(study_config.cluster)

    def pipeline(study: str = default_study, store: str = store_address) -> None:
        configure(monitoring.monitor(study=study, store=store))

    description = "Compares the champion's recent traffic with its reference."
    return _define(pipeline, name=f"oncoflow-{study_config.name}-monitor", description=description)


def build_cases(study_config: Study, store_address: str, model: str, sheet: str, tile_microns: float | None) -> Any:
    """The pipeline that assesses each case (one patient's slides) in a sheet. KFP's local limit is two at a time."""
    default_study, configure = escape_argument(study_config.model_dump_json()), TaskConfigurer(study_config.cluster)

    def pipeline(study: str = default_study, store: str = store_address, cases: str = sheet) -> None:
        common = {"study": study, "store": store}
        listed = configure(slides.list_cases(**common, model=model, sheet=cases, tile_microns=tile_microns or 0.0))
        parallelism = study_config.cluster.parallel_cases if study_config.cluster else 2
        with dsl.ParallelFor(listed.output, name="cases", parallelism=parallelism) as shard:
            assessed = configure(slides.assess_cases(store=store, shard=shard))
        configure(slides.tabulate_cases(**common)).after(assessed)

    description = "Assesses the slides of each case in a sheet, and writes one table."
    return _define(pipeline, name=f"oncoflow-{study_config.name}-cases", description=description)


def _define(function: Callable[..., Any], name: str, description: str | None) -> Any:
    # KFP inspects the whole call stack for each setting of each task, which takes seconds. A new thread's is short.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(dsl.pipeline, function, name=name, description=description).result()


def _stage_and_promote(configure: TaskConfigurer, store: str, verdict: Any) -> Any:
    staging = configure(release.stage_and_verify(store=store, verdict=verdict)).output
    return configure(release.promote(store=store, verdict=verdict, staging=staging)).outputs["deployment"]


def write_yaml(pipeline: Any, path: Path) -> None:
    """Write a pipeline as KFP YAML."""
    compiler.Compiler().compile(pipeline, str(path))
