"""The commands for whole-slide images. A case is one patient's slides."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import ModelName, OptionalHost, Out, Overrides, StoreAddress
from oncoflow.errors import OncoflowError

TileMicrons = Annotated[
    float | None,
    Option(min=1, metavar="µM", help="The side of the model's training images, if its study does not say."),
]


def slide(
    model: ModelName,
    slides: Annotated[list[Path], Argument(metavar="SLIDE...", help="All slides of one case.")],
    out: Out,
    mpp: Annotated[
        float | None, Option(min=0.05, max=20, metavar="µM", help="A pixel's side, in place of the files' own.")
    ] = None,
    tile_microns: TileMicrons = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Measure each class's area on a case's slides, and its percent tumour necrosis."""
    from oncoflow.api.arguments import this_user
    from oncoflow.api.display import show_progress
    from oncoflow.artifacts.names import REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.bundle.model import BundleModel
    from oncoflow.registry import find_bundle
    from oncoflow.reports.case import FILES
    from oncoflow.steps.slides import assess_case
    from oncoflow.store import open_store

    output = OutputFolder(out, "slide", FILES, slides)
    bundle, files = BundleModel(find_bundle(model, store), throughput=True), [(path, mpp) for path in slides]
    with show_progress(), output.writing() as staged:
        case = assess_case(bundle, files, tile_microns, open_store(store), this_user(), staged)
    print(case["reason"])
    for name, area in case["areas_mm2"].items():
        print(f"  {name:<18} {area:.2f} mm²")
    print(f"Report: {out / REPORT}")


def cases(
    model: ModelName,
    sheet: Annotated[str, Argument(metavar="SHEET", help="A file or s3:// address, with columns case, slide and mpp.")],
    out: Out,
    tile_microns: TileMicrons = None,
    host: OptionalHost = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Assess many cases in parallel, and write one table. A failed case makes the exit status 1."""
    from oncoflow.api.execution import run_cases
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.backends.kubeflow.settings import recorded_study
    from oncoflow.bundle.manifest import read_bundle
    from oncoflow.files import copy_folder
    from oncoflow.registry import Registry, find_bundle
    from oncoflow.steps import cases as step
    from oncoflow.store import open_store

    output = OutputFolder(out, "cases", [step.TABLE, "case-[1-9]*"], [sheet])
    manifest, _ = read_bundle(find_bundle(model, store))
    opened_store = open_store(store)
    decisions = reversed(Registry(opened_store, manifest.name).decisions()) if host else ()
    study = recorded_study(manifest, decisions, overrides or ())
    run, failure = run_cases(study, store, model, sheet, tile_microns, host)
    if (batch := step.CaseList.get(opened_store, run)) is None:
        raise failure or OncoflowError("The run left no list of cases in the store.")
    text, failures = step.table(opened_store, run, batch)
    with output.writing() as staged:
        (staged / step.TABLE).write_bytes(text.encode())
        for index in range(len(batch.cases)):
            if folder := opened_store.find_folder(step.case_key(run, index)):
                copy_folder(folder, staged / f"case-{index + 1}")
    print(f"{len(batch.cases) - failures:,} of {len(batch.cases):,} cases are done. Table: {out / step.TABLE}")
    if failures:
        raise OncoflowError(f"{failures:,} case(s) failed. The table says why.")
