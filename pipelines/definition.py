"""The one pipeline. A laptop and a cluster run the same graph."""

from pathlib import Path
from typing import Any, NamedTuple

from kfp import compiler, dsl

from oncoflow.artifacts.mode import Mode
from oncoflow.components import data, monitoring, release, slides, training
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.placement import Placer
from oncoflow.study.base import normalise_text
from oncoflow.study.schema import Study


class Inspected(NamedTuple):
    split: dsl.Dataset


class Evaluated(NamedTuple):
    split: dsl.Dataset
    evaluation: dsl.Artifact


class Released(NamedTuple):
    split: dsl.Dataset
    evaluation: dsl.Artifact
    deployment: dsl.Artifact


_MAX_CURVES = 10


def argument(text: str) -> str:
    """JSON as a pipeline parameter. It goes as a string, since KFP turns the integers of a dict into floats."""
    # KFP rewrites `python3` and `{{$...}}` wherever they occur in an argument, Argo any `{{...}}`, and the
    # kubelet `$(NAME)` and `$$`.
    return text.replace("python3", r"python\u0033").replace("{{", r"{\u007b").replace("$", r"\u0024")


def build_pipeline(settings: Study, address: str, mode: Mode = Mode.RUN, folds: str = "") -> Any:
    """A study's pipeline. `inspect` ends after the audit, and only `run` goes beyond the evaluation."""
    if mode.trains and not settings.recipes:
        raise OncoflowError("The study has no candidates to train. Add one, or start the file with `extends: busi`.")
    default_study, place = argument(settings.model_dump_json()), Placer(settings.cluster)
    # On one machine, one job at a time: each already uses every core, or the one GPU.
    parallelism = None if settings.cluster else 1

    def pipeline(study: str = default_study, store: str = address) -> Any:
        common = {"study": study, "store": store}
        ingested = place(data.ingest(**common, mode=mode.value, folds=folds))
        audited = place(data.audit_and_split(**common, mode=mode.value, inputs=ingested.output))
        split = audited.outputs["split"]
        if not mode.trains:
            return Inspected(split)
        prepared = place(data.preprocess(store=store, split=split)).output
        with dsl.ParallelFor(audited.outputs["Output"], name="candidates", parallelism=parallelism) as name:
            job = place(data.oversample(store=store, name=name, split=split, prepared=prepared)).output
            search = place(training.tune(store=store, job=job)).outputs["search"]
            member = place(training.train_and_export(store=store, job=job, search=search)).output
        winner = place(training.select(store=store, split=split, members=dsl.Collected(member))).output
        evaluation = place(release.evaluate(store=store, split=split, winner=winner)).outputs["evaluation"]
        if not mode.releases:
            if settings.cluster:  # Whoever follows the run cannot read its outputs, and evaluate may be cached.
                place(release.record_results(store=store, split=split, evaluation=evaluation))
            return Evaluated(split, evaluation)
        # These are for the UI alone: the report has the same curves.
        for index, name in enumerate(settings.classes if settings.cluster else ()):
            if 2 < len(settings.classes) <= _MAX_CURVES and [name] != settings.cancer:
                curve = place(release.roc_of_class(store=store, index=index, evaluation=evaluation))
                curve.set_display_name(f"roc-of-{normalise_text(name).replace(' ', '-')}")
        version = place(release.register(store=store, winner=winner, evaluation=evaluation)).output
        verdict = place(release.gate(store=store, split=split, version=version, evaluation=evaluation)).output
        return Released(split, evaluation, _go_live(place, store, verdict))

    pipeline.__annotations__["return"] = Released if mode.releases else Evaluated if mode.trains else Inspected
    name = f"oncoflow-{settings.name}" + ("" if mode.releases or not settings.cluster else f"-{mode}")
    return dsl.pipeline(pipeline, name=name, description=settings.description or None)


def build_promotion(settings: Study, address: str) -> Any:
    """The pipeline's last steps, from a person's decision. Each run gives that as a JSON `argument`."""
    default_study, place = argument(settings.model_dump_json()), Placer(settings.cluster)

    def pipeline(decision: str, study: str = default_study, store: str = address) -> None:
        _go_live(place, store, place(release.approve(study=study, store=store, decision=decision)).output)

    description = "Verifies the version that a person has promoted or restored, and makes it live."
    return dsl.pipeline(pipeline, name=f"oncoflow-{settings.name}-promotion", description=description)


def build_monitor(settings: Study, address: str) -> Any:
    """The pipeline that watches a study's champion."""
    default_study, place = argument(settings.model_dump_json()), Placer(settings.cluster)

    def pipeline(study: str = default_study, store: str = address) -> None:
        place(monitoring.monitor(study=study, store=store))

    description = "Compares the champion's recent traffic with its reference."
    return dsl.pipeline(pipeline, name=f"oncoflow-{settings.name}-monitor", description=description)


def build_cases(settings: Study, address: str, model: str, sheet: str, tile_microns: float | None) -> Any:
    """The pipeline that assesses each case in a sheet. One machine takes two at a time, which is KFP's limit there."""
    default_study, place = argument(settings.model_dump_json()), Placer(settings.cluster)

    def pipeline(study: str = default_study, store: str = address, cases: str = sheet) -> None:
        common = {"study": study, "store": store}
        listed = place(slides.list_cases(**common, model=model, sheet=cases, tile_microns=tile_microns or 0.0))
        parallelism = settings.cluster.parallel_cases if settings.cluster else 2
        with dsl.ParallelFor(listed.output, name="cases", parallelism=parallelism) as shard:
            assessed = place(slides.assess_cases(store=store, shard=shard))
        place(slides.tabulate_cases(**common)).after(assessed)

    description = "Assesses the slides of each case in a sheet, and writes one table."
    return dsl.pipeline(pipeline, name=f"oncoflow-{settings.name}-cases", description=description)


def _go_live(place: Placer, store: str, verdict: Any) -> Any:
    staging = place(release.stage_and_verify(store=store, verdict=verdict)).output
    return place(release.promote(store=store, verdict=verdict, staging=staging)).outputs["deployment"]


def write_yaml(pipeline: Any, path: Path) -> None:
    """Write a pipeline as KFP YAML."""
    compiler.Compiler().compile(pipeline, str(path))
