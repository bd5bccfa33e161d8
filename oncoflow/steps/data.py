"""The data steps of the pipeline: ingest, audit and split, preprocess, and oversample.

A study is an experiment's configuration, and a recipe holds the settings of one of its candidate models. A plan is the
table of images with its folds.
"""

import json
import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.artifacts.plan import Plan
from oncoflow.artifacts.table import Correction
from oncoflow.audit.cohort import cohorts_of_split
from oncoflow.backends.base import Backend
from oncoflow.data import ingest as ingestion
from oncoflow.data.checks.summary import audit
from oncoflow.data.dataset.oversample import target_counts
from oncoflow.data.dataset.preprocessing import read_index, write_dataset, write_shards
from oncoflow.data.dedup import links
from oncoflow.data.dedup.groups import DuplicateLink
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.locations import decrypt_address
from oncoflow.data.splits.folds import read_folds
from oncoflow.data.splits.planning import plan_comparison, plan_crossval, plan_leaky, plan_run, plan_sites
from oncoflow.digests import code_digest, digest
from oncoflow.errors import CacheDeleted
from oncoflow.parallel import Part
from oncoflow.steps import StepResult
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.training.weights import weights_digests

SHORTCUTS = "shortcuts.json"
"""The file that names the features, such as image size or site, that predict the label without showing disease."""
# The code that affects a trained model. Changes to reports, explanations and serving do not cause retraining.
_TRAINING_CODE = (
    "artifacts/search.py",
    "backends/kubeflow/search_space.py",
    "backends/*/tuner.py",
    "bundle/*.py",
    "data/dataset/*.py",
    "export/*.py",
    "images/*.py",
    "models/*.py",
    "steps/training.py",
    "study/*.py",
    "training/**/*.py",
    "tuning/*.py",
)


class Inputs(BaseModel):
    """All that a run depends on. Any change here changes every later step's cache key.

    `settings` is the study's digest. `generation` is drawn when the record is stored, so KFP reuses no step whose
    results `oncoflow gc` has freed together with this record.
    """

    study: str
    mode: Mode
    settings: str
    ingested: str
    corrections: list[Correction]
    folds: dict[str, str] | None
    weights: dict[str, list[str]]
    code: str
    cache_id: str
    generation: str = ""


def ingest(
    study: Study, store: Store, backend: Backend, mode: Mode, folds: str, code: str, *, copy_from_s3: bool = True
) -> str:
    """Read the data and fetch the weights. Returns the key of the run's `Inputs`, and their generation."""
    cache_id = store.cache_id()
    folds_file = fetch_file(decrypt_address(folds, store), MAX_BYTES) if folds else None
    backend.prepare(mode)
    weights = {name: weights_digests(recipe, store) for name, recipe in study.recipes.items() if mode.trains}
    ingested = ingestion.ingest(study, store, keep_files=mode.trains, copy_from_s3=copy_from_s3)
    custom_folds = read_folds(folds_file, ingested.table) if folds_file else None
    inputs = Inputs(
        study=study.name,
        mode=mode,
        settings=digest(study),
        ingested=ingested.key,
        corrections=list(ingested.corrections),
        folds=custom_folds,
        weights=weights,
        code=code,
        cache_id=cache_id,
    )
    store.keep_from_gc(key := f"work/inputs/{digest(inputs)[:32]}")
    store.create(key, inputs.model_copy(update={"generation": secrets.token_hex(8)}).model_dump_json().encode())
    return f"{key}#{read_inputs(store, key).generation}"


def read_inputs(store: Store, key: str) -> Inputs:
    """The inputs that `ingest` stored."""
    if (stored := store.read(key.partition("#")[0])) is None:
        raise CacheDeleted
    return Inputs.model_validate_json(stored)


def duplicate_links(ingested: ingestion.Ingested) -> list[DuplicateLink]:
    """The pairs of near-duplicates in ingested data."""
    return links.duplicate_links(replace(ingested, corrections=()).table.rows, ingested.fingerprints, ingested.store)


def audit_and_split(study: Study, store: Store, mode: Mode, inputs_key: str) -> StepResult:
    """Group, split and audit. The result holds `plan.json`, `images.csv` and a data report with a shareable copy."""
    from oncoflow.reports.data import write_data_report

    inputs = read_inputs(store, inputs_key)
    ingested = ingestion.Ingested(inputs.ingested, store, inputs.corrections)
    duplicates = duplicate_links(ingested)
    # A cohort lists the images and patients that an earlier model was trained on.
    trained_cohorts = partial(cohorts_of_split, store, study.name)
    if mode is Mode.CROSSVAL:
        plan = plan_crossval(ingested.table, duplicates, study, inputs.folds)
    elif mode is Mode.SITES:
        plan = plan_sites(ingested.table, duplicates, study)
    elif mode is Mode.LEAKY:
        plan = plan_leaky(ingested.table, study, inputs.folds)
    elif mode is Mode.COMPARE:
        plan = plan_comparison(ingested.table, duplicates, ingested.fingerprints, study, store, trained_cohorts)
    else:
        plan = plan_run(
            ingested.table,
            duplicates,
            ingested.fingerprints,
            study,
            store,
            trained_cohorts,
            provisional=mode is Mode.INSPECT,
        )

    def build(folder: Path) -> None:
        plan.save(folder / "plan.json")
        findings = audit(plan.table.rows, duplicates, ingested.fingerprints, study)
        (folder / SHORTCUTS).write_text(json.dumps([shortcut.clue for shortcut in findings.flagged]))
        write_data_report(folder, study, plan, findings, ingested)

    settings = study.name, study.classes, study.split, study.evaluation.reader, study.preprocess.remove_marks
    key = f"work/plans/{digest(plan, settings, code_digest())[:32]}"
    store.build(key, build)
    usable = [row for row in plan.table.rows if row.usable]
    facts: dict[str, str | float] = {
        "images": len(usable),
        "excluded": len(plan.table.left_out),
        "groups": len({row.group for row in usable}),
        "scheme": plan.scheme,
        "data_digest": plan.table.digest,
    }
    return StepResult(key, facts)


def load_plan(store: Store, key: str) -> Plan:
    """The table of images and its folds, as `audit_and_split` stored them."""
    return Plan.load(store.folder(key) / "plan.json")


def preprocess(study: Study, store: Store, plan_key: str) -> StepResult:
    """Preprocess the images that may be used for training."""
    key = write_dataset(load_plan(store, plan_key), study, store)
    return StepResult(key, {"images": read_index(store, key).images, "size": study.preprocess.size})


def preprocess_part(study: Study, store: Store, plan_key: str, part: Part) -> None:
    """Preprocess one part of those images, so that `preprocess` need not."""
    write_shards(load_plan(store, plan_key), study, store, part)


def oversample(study: Study, store: Store, plan_key: str, dataset_key: str, job_name: str) -> StepResult:
    """Write the job `<outer fold>/<candidate>`. It holds the oversampling settings, which each fit applies itself."""
    fold_name, _, candidate = job_name.rpartition("/")
    recipe, plan = study.recipes[candidate], load_plan(store, plan_key)
    job = TrainingJob(
        name=candidate,
        recipe=recipe,
        dataset=dataset_key,
        inner_folds=plan.outer_fold(fold_name).inner_folds,
        oversample=study.oversample_of(recipe),
        seed=study.seed,
        code=digest(code_digest(*_TRAINING_CODE), weights_digests(recipe, store)),
        refit=plan.scheme == "patients",
    )
    labels = [study.classes.index(plan.table.rows[row].label) for row in job.training_ids(0)]
    before = np.bincount(labels, minlength=len(study.classes))
    after = target_counts(before, job.oversample)
    counts = {f"{label} rows": f"{old} to {new}" for label, old, new in zip(study.classes, before, after, strict=True)}
    return StepResult(job.put(store), {"job": job_name, "method": job.oversample.method, **counts})


def job_names(study: Study, backend: Backend, plan: Plan) -> list[str]:
    """The name of a job for each candidate that needs training, in each outer fold."""
    names = [f"{fold.name}/{candidate}" for fold in plan.outer_folds for candidate in study.recipes]
    backend.check_job_count(len(names))
    return names
