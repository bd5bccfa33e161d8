"""The steps that list a batch of whole-slide cases, assess each separately, and write one table of results.

    python -m oncoflow.steps.cases STORE RUN INDEX

A case is one patient's slides. Each runs in a subprocess, since a damaged slide can crash the library that reads it.
"""

import csv
import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from oncoflow.artifacts.csv_files import as_text
from oncoflow.audit import runs
from oncoflow.audit.predictions import Caller
from oncoflow.bundle.manifest import read_bundle
from oncoflow.data.erasures import ERASED, ErasureLog
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.locations import decrypt_address
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.progress import track
from oncoflow.registry import find_bundle
from oncoflow.slides.sheet import ERASED_CASE, Case, read_cases
from oncoflow.store import Store, open_store
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id

TABLE = "cases.csv"
# Argo stores a whole run in one object of limited size. With hundreds of cases, one task per case would overflow it.
MAX_SHARDS = 32

_MAX_SLIDE_BYTES = 100 * 10**9


class CaseList(BaseModel):
    """One run's cases, and the model that assesses them all, even if another is promoted during the run."""

    format: int = 1
    model: str
    classes: list[str]
    tile_microns: float | None
    cases: list[Case]

    @classmethod
    def get(cls, store: Store, run: str) -> "CaseList | None":
        """The batch of a run, once its first step has finished."""
        entry = store.entry(f"runs/{run}/batch", 1)
        return cls.model_validate_json(entry.body) if entry else None


def list_cases(store: Store, model: str, sheet: str, tile_microns: float | None) -> int:
    """Store the current run's batch, and return its number of cases."""
    from oncoflow.slides.case import scale_of

    manifest, digest = read_bundle(folder := find_bundle(model, store.address))
    scale_of(manifest, tile_microns)
    pinned = f"{manifest.name}@{digest}" if store.find_folder(f"bundles/{digest}") == folder else model
    cases = read_cases(decrypt_address(sheet, store))
    if (erasures := ErasureLog(store)).erasures:  # Patients whose data was erased on request are left out.
        pseudonym = partial(Pseudonyms(store).of, "patient")
        for index, case in enumerate(cases):
            if erasures.covers(pseudonym(canonical_id(case.name)), *(f"slide {slide}" for slide, _ in case.slides)):
                cases[index] = ERASED_CASE
    batch = CaseList(model=pinned, classes=manifest.classes, tile_microns=tile_microns, cases=cases)
    store.append(f"runs/{runs.current_run()}/batch", 0, batch.model_dump_json().encode())
    return len(batch.cases)


def case_key(run: str, index: int) -> str:
    """The store key of a case's files."""
    return f"cases/{run}-{index + 1}"


def error_log(run: str, index: int) -> str:
    """The store key of the log of a case's errors."""
    return runs.error_log(run, case_key(run, index))


def assess_shard(store: Store, shard: int) -> None:
    """Assess every `MAX_SHARDS`th case of the current run. A failure is recorded, and the other cases continue."""
    batch = CaseList.get(store, runs.current_run())
    assert batch
    for index in track(range(shard, len(batch.cases), MAX_SHARDS), f"Cases of shard {shard + 1}"):
        if batch.cases[index] != ERASED_CASE:
            _assess_in_subprocess(store, index)


def _assess_in_subprocess(store: Store, index: int) -> None:
    command = [sys.executable, "-P", "-m", __name__, store.address, runs.current_run(), str(index)]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        message = process.stdout.strip() or "The case stopped without a reason. It may have run out of memory."
        runs.record_error(store, message, case_key(runs.current_run(), index))


def table(store: Store, run: str, batch: CaseList) -> tuple[str, int]:
    """The CSV text, with one row for each case, and the number of failed cases."""
    header = ["case", "folder", "status", "necrosis_percent", "low", "high", "grade"]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*header, *(f"mm2_{name}" for name in batch.classes), "id", "model_version", "note"])
    failures = 0
    for index, case in enumerate(batch.cases):
        if stored := store.read_from(key := case_key(run, index), "case.json"):
            result = json.loads(stored)
            numbers = [result["necrosis_percent"], *(result["interval"] or [None] * 2), result["grade"]]
            cells = [f"case-{index + 1}", "done", *numbers, *result["areas_mm2"].values()]
            cells += [result["id"], result["model_version"], result["reason"]]
        elif case == ERASED_CASE:
            cells = ["", "erased", *[""] * (len(batch.classes) + 6), ERASED]
        else:
            failures += 1
            errors = runs.errors(store, run, key) or ["Its step did not finish."]
            cells = ["", "failed", *[""] * (len(batch.classes) + 6), errors[-1]]
        writer.writerow([as_text(case.name), *(round(cell, 3) if isinstance(cell, float) else cell for cell in cells)])
    return text.getvalue(), failures


def main(address: str, run: str, index: str) -> None:
    """Assess one case and store the result. An error message goes to standard output, which is not logged."""
    from oncoflow.bundle.model import BundleModel
    from oncoflow.steps.slides import assess_case

    def build(folder: Path) -> None:
        assert batch
        files = [(fetch_file(slide, _MAX_SLIDE_BYTES), mpp) for slide, mpp in batch.cases[int(index)].slides]
        model = BundleModel(find_bundle(batch.model, address), throughput=True)
        assess_case(model, files, batch.tile_microns, store, Caller(name=f"run {run}"), folder)

    try:
        with user_errors():
            batch = CaseList.get(store := open_store(address), run)
            store.build(case_key(run, int(index)), build)
    except OncoflowError as error:
        print(error, error.private)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
