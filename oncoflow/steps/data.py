"""Ingest, audit and split, preprocess, and oversample."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from oncoflow.cluster.environment import pod_namespace
from oncoflow.cluster.settings import check_reachable
from oncoflow.data import ingest as ingestion
from oncoflow.data.audit import audit
from oncoflow.data.fetch import fetch_file
from oncoflow.data.folds import read_folds
from oncoflow.data.groups import Link, near_copies
from oncoflow.data.locations import reveal
from oncoflow.data.oversample import target_counts
from oncoflow.data.plan import Plan
from oncoflow.data.prepared import Prepared, prepare_images
from oncoflow.data.sheets import MAX_BYTES
from oncoflow.data.split import plan_comparison, plan_crossval, plan_leaky, plan_run
from oncoflow.digests import code_digest, digest
from oncoflow.errors import OncoflowError
from oncoflow.models.weights import keep_weights, weights_digests
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.tuning.trial import Job

SHORTCUTS = "shortcuts.json"
# Argo keeps a whole run in one object of at most 1 MB, to which each job's three steps add about 30 kB.
MAX_CLUSTER_JOBS = 25

# What decides a trained member. Reports, explanations and serving can change without a new fit.
_TRAINING_CODE = (
    "bundle/*.py",
    "data/oversample.py",
    "images/*.py",
    "models/*.py",
    "steps/training.py",
    "study/*.py",
    "tuning/*.py",
)


class Inputs(BaseModel):
    """All that a run depends on besides its study. Any change here changes every later step's cache key."""

    ingested: str
    folds: dict[str, str] | None
    weights: dict[str, list[str]]
    code: str
    cache_id: str


def ingest(study: Study, store: Store, mode: str, folds: str, code: str) -> str:
    """Read the data and fetch the weights. Returns the key of the run's `Inputs`."""
    trains, cache_id = mode != "inspect", store.cache_id()
    folds_file = fetch_file(reveal(folds, store), MAX_BYTES) if folds else None
    if study.cluster and pod_namespace():
        from oncoflow.steps.release import services_of

        check_reachable(study, store.address)
        if mode == "run":
            services_of(study, store).check(study.cluster)
        for recipe in study.recipes.values():  # So that no later pod downloads them again.
            keep_weights(recipe, store)
    weights = {name: weights_digests(recipe, store) for name, recipe in study.recipes.items() if trains}
    ingested = ingestion.ingest(study, store, keep_files=trains)
    given = read_folds(folds_file, ingested.table) if folds_file else None
    inputs = Inputs(ingested=ingested.key, folds=given, weights=weights, code=code, cache_id=cache_id)
    key = f"work/inputs/{digest(inputs)[:32]}"
    store.create(key, inputs.model_dump_json().encode())
    return key


def copies_in(ingested: ingestion.Ingested, store: Store) -> list[Link]:
    """The near copies in ingested data."""

    def find(folder: Path) -> None:
        (folder / "copies.json").write_text(json.dumps(near_copies(ingested.table.rows, ingested.sketches)))

    folder = store.build(f"work/copies/{digest(ingested.key)[:32]}", find)
    return [(first, second) for first, second in json.loads((folder / "copies.json").read_bytes())]


def audit_and_split(study: Study, store: Store, mode: str, inputs_key: str) -> Result:
    """Group, split and audit. The result holds `plan.json`, `images.csv` and both forms of the data report."""
    from oncoflow.reports.data import write_data_report

    inputs = Inputs.model_validate_json(store.read(inputs_key) or b"")
    ingested = ingestion.Ingested(inputs.ingested, store.folder(inputs.ingested))
    copies = copies_in(ingested, store)
    if mode == "crossval":
        plan = plan_crossval(ingested.table, copies, study, inputs.folds)
    elif mode == "leaky":
        plan = plan_leaky(ingested.table, study, inputs.folds)
    elif mode == "compare":
        plan = plan_comparison(ingested.table, copies, ingested.sketches, study, store)
    else:
        plan = plan_run(ingested.table, copies, ingested.sketches, study, store, provisional=mode == "inspect")

    def build(folder: Path) -> None:
        plan.save(folder / "plan.json")
        findings = audit(plan.table.rows, copies, ingested.sketches, study.split.test)
        (folder / SHORTCUTS).write_text(json.dumps([found.clue for found in findings.shortcuts if found.strong]))
        write_data_report(folder, study, plan, findings, ingested.sketches)

    key = f"work/plans/{digest(plan, study.name, study.classes, study.split, code_digest())[:32]}"
    store.build(key, build)
    usable = [row for row in plan.table.rows if row.usable]
    facts: dict[str, str | float] = {
        "images": len(usable),
        "excluded": len(plan.table.left_out),
        "groups": len({row.group for row in usable}),
        "scheme": plan.scheme,
        "data_digest": plan.table.fingerprint,
    }
    return Result(key, facts)


def load_plan(store: Store, key: str) -> Plan:
    """The plan that `audit_and_split` made."""
    return Plan.load(store.folder(key) / "plan.json")


def preprocess(study: Study, store: Store, plan_key: str) -> Result:
    """Turn the images that may be learnt from into the models' input."""
    key = prepare_images(load_plan(store, plan_key), study, store)
    return Result(key, {"images": len(Prepared(store, key).rows), "size": study.preprocess.size})


def oversample(study: Study, store: Store, plan_key: str, prepared_key: str, job_name: str) -> Result:
    """Write the job `<round>/<candidate>`. It holds the plan for oversampling; each fit resamples its own rows."""
    round_name, _, candidate = job_name.rpartition("/")
    recipe, data, plan = study.recipes[candidate], Prepared(store, prepared_key), load_plan(store, plan_key)
    job = Job(
        name=candidate,
        recipe=recipe,
        prepared=prepared_key,
        folds=plan.round(round_name).folds,
        oversample=study.oversample_of(recipe),
        seed=study.seed,
        code=digest(code_digest(*_TRAINING_CODE), weights_digests(recipe, store)),
        refit=plan.scheme == "patients",
    )
    before = np.bincount(data.labels[job.task(data, 0, "").train], minlength=data.classes)
    after = target_counts(before, job.oversample)
    counts = {f"{label} rows": f"{was} to {now}" for label, was, now in zip(study.classes, before, after, strict=True)}
    return Result(job.put(store), {"job": job_name, "method": job.oversample.method, **counts})


def job_names(study: Study, plan: Plan) -> list[str]:
    """Each candidate that needs training, in each round."""
    names = [f"{found.name}/{name}" for found in plan.rounds for name in study.recipes]
    if pod_namespace() and len(names) > MAX_CLUSTER_JOBS:
        raise OncoflowError(
            f"This run would train {len(names)} times, once for each candidate in each fold, and a run on Kubeflow "
            f"can hold {MAX_CLUSTER_JOBS}. Use fewer folds or candidates."
        )
    return names
