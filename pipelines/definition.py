"""The one pipeline. A laptop and a cluster run the same graph."""

from pathlib import Path
from typing import Any, NamedTuple

from kfp import compiler, dsl

from oncoflow.components import data, release, training
from oncoflow.errors import OncoflowError
from oncoflow.study.schema import Study


class Inspected(NamedTuple):
    split: dsl.Dataset


class Evaluated(NamedTuple):
    split: dsl.Dataset
    metrics: dsl.Metrics


class Released(NamedTuple):
    split: dsl.Dataset
    metrics: dsl.Metrics
    decision: str


_OUTPUTS = {"inspect": Inspected, "crossval": Evaluated, "run": Released}


def study_argument(study: Study) -> str:
    """A study as a pipeline parameter: JSON in a string, since KFP turns the integers of a dict into floats."""
    # KFP rewrites `python3` and `{{$...}}` wherever they occur in an argument.
    return study.model_dump_json().replace("python3", r"python\u0033").replace("{{$", r"{{\u0024")


def build_pipeline(
    settings: Study, address: str, mode: str = "run", folds: str = "", parallelism: int | None = None
) -> Any:
    """A study's pipeline. `inspect` ends after the audit, and `crossval` after the evaluation."""
    if mode != "inspect" and not settings.recipes:
        raise OncoflowError("The study has no candidates to train. Add one, or start the file with `extends: busi`.")
    default_study = study_argument(settings)

    def pipeline(study: str = default_study, store: str = address) -> Any:
        common = {"study": study, "store": store}
        ingested = data.ingest(**common, mode=mode, folds=folds).set_caching_options(False)
        audited = data.audit_and_split(**common, mode=mode, inputs=ingested.output)
        split = audited.outputs["split"]
        if mode == "inspect":
            return Inspected(split)
        prepared = data.preprocess(**common, split=split).output
        with dsl.ParallelFor(audited.outputs["Output"], name="candidates", parallelism=parallelism) as name:
            job = data.oversample(**common, name=name, split=split, prepared=prepared).output
            search = training.tune(**common, job=job).output
            member = training.train_and_export(**common, job=job, search=search).output
        winner = training.select(**common, split=split, members=dsl.Collected(member)).output
        metrics = release.evaluate(**common, split=split, winner=winner).outputs["metrics"]
        if mode == "crossval":
            return Evaluated(split, metrics)
        version = release.register(**common, winner=winner, metrics=metrics).set_caching_options(False).output
        decision = release.promote(**common, version=version, metrics=metrics).set_caching_options(False).output
        return Released(split, metrics, decision)

    pipeline.__annotations__["return"] = _OUTPUTS[mode]
    return dsl.pipeline(pipeline, name=f"oncoflow-{settings.name}", description=settings.description or None)


def compile_pipeline(study: Study, store: str, path: Path) -> None:
    """Write a study's pipeline as KFP YAML."""
    compiler.Compiler().compile(build_pipeline(study, store), str(path))
