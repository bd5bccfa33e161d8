"""The commands for an auditor, and for whoever watches a live model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import ModelName, StoreAddress
from oncoflow.errors import OncoflowError


def trace(
    identifier: Annotated[str, Argument(metavar="ID", help="A prediction's, diagnosis's or run's id, or a model.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write a dossier into this folder.")] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Check that this file is the one that was sent.")] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Print the chain from a prediction to its model, gate decision, run, settings and data."""
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.audit.trace import trace as find_trace
    from oncoflow.cli import tracing
    from oncoflow.store import open_store

    output = None
    if out:
        from oncoflow.reports import dossier

        output = OutputFolder(out, "trace", dossier.FILES, [image])
    opened_store = open_store(store)
    chain = find_trace(opened_store, identifier)
    tracing.print_trace(opened_store, chain)
    if output:
        tracing.write_evidence(opened_store, chain, output)
    if image:
        tracing.check_image(opened_store, chain, image)


def verify(store: StoreAddress = DEFAULT_STORE) -> None:
    """Check every digest and chain in the store, and name what has changed."""
    from oncoflow.api.display import show_progress
    from oncoflow.audit.verify import Verification
    from oncoflow.store import open_store

    with show_progress():
        verification = Verification(opened_store := open_store(store))
    if not verification.counts.total():
        raise OncoflowError(f"The store {opened_store.address} holds nothing to verify. Check --store.")
    for erasure in verification.erasures.erasures if verification.erasures else ():
        when = f"{erasure.time:%Y-%m-%d %H:%M} UTC"
        print(f"Erased on request, not lost: {erasure.images:,} image(s), by {erasure.by} on {when}. {erasure.reason}")
    if verification.erasures and not verification.erasures.is_finished:
        print("The last erasure is unfinished. Repeat its command, or run `oncoflow gc`.")
    for finding in verification.findings:
        print(finding)
    if verification.findings:
        raise OncoflowError(
            f"The store {opened_store.address} has {len(verification.findings)} fault(s). Restore these from a backup."
        )
    print(
        f"All is as it was written. Checked "
        f"{', '.join(f'{kind}: {count:,}' for kind, count in verification.counts.items() if count)}."
    )


def card(
    model: ModelName,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Print a version's model card, in Markdown."""
    from oncoflow.monitoring.result import latest_alerts
    from oncoflow.registry import find_version
    from oncoflow.reports.card import model_card
    from oncoflow.store import open_store

    opened_store = open_store(store)
    version = find_version(model, opened_store)
    print(model_card(opened_store, version, alerts=latest_alerts(opened_store, version.name, version.digest)))


def monitor(
    model: ModelName,
    out: Annotated[Path | None, Option(metavar="DIR", help="A folder for the page and the metrics.")] = None,
    window: Annotated[int, Option(min=30, max=100_000, metavar="N", help="How many of the newest images.")] = 100,
    days: Annotated[int, Option(min=1, max=3650, metavar="N", help="How far back to look for them.")] = 30,
    truth: Annotated[
        str | None, Option(metavar="SHEET", help="Diagnoses that are not logged: columns id and truth.")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Compare a model's recent images with its reference and with later diagnoses, and judge any shadow."""
    from prometheus_client import generate_latest

    from oncoflow.api.display import show_progress
    from oncoflow.artifacts.evaluation import Metrics
    from oncoflow.artifacts.names import REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.monitoring.drift import MIN_IMAGES
    from oncoflow.steps import monitor as step
    from oncoflow.store import open_store
    from oncoflow.study.schema import Monitor

    output = out and OutputFolder(out, "monitor", [REPORT, "metrics.json", "metrics.prom"], [truth])
    with show_progress():
        result = step.monitor(model, open_store(store), Monitor(window=window, days=days, truth=truth))
    too_few_note = f" That is too few to tell drift, which needs {MIN_IMAGES}." if result.images < MIN_IMAGES else ""
    print(f"{result.name}@{result.digest[:12]} was asked about {result.images:,} distinct images.{too_few_note}")
    for check in result.checks.values():
        print(
            f"{'ALERT' if check.alert else 'ok':<5}  {check.title}: {check.recent}; the reference is {check.reference}"
        )
    if result.truth and result.truth["images"]:
        counts = Metrics.model_validate(result.truth).cancer_counts
        print(f"On {result.truth['images']:,} images with a diagnosis, accuracy is {result.truth['accuracy']:.3f}.")
        print(f"It missed {counts.missed:,} of {counts.cancers:,} cancers.")
    elif result.truth:
        print("No diagnosis has both a class and the id of an image that this version answered.")
    if result.unmatched_diagnoses:
        print(f"{result.unmatched_diagnoses:,} recorded diagnoses match no prediction in the log.")
    for sentence in result.shadow.sentences if result.shadow else ():
        print(sentence)
    if output:
        with output.writing() as staged:
            (staged / REPORT).write_text(step.page(result), encoding="utf-8")
            (staged / "metrics.json").write_text(result.model_dump_json(indent=2), encoding="utf-8")
            (staged / "metrics.prom").write_bytes(generate_latest(result))
        print(f"Report: {output.folder / REPORT}")
