"""Hands a finished piece of work to its user: files in `--out`, and a few lines about them."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoflow.cli.options import DEFAULT_STORE
from oncoflow.evaluation.metrics import HEADLINES, named
from oncoflow.files import copy_folder
from oncoflow.outputs import Output
from oncoflow.registry import Decision, Version
from oncoflow.reports.card import CARD, model_card
from oncoflow.reports.tables import LEARNT, LEFT_OUT, PREDICTIONS, REPORT, read_metrics, reasons_left_out
from oncoflow.store import Store

EVALUATION = (REPORT, PREDICTIONS, LEARNT, LEFT_OUT, "images.csv", "metrics.json")
"""What users get of an evaluation."""
MODEL = ("model", CARD)


def deliver(out: Output, files: Mapping[str, Path | str]) -> None:
    """Put files, folders and texts into the output folder, all or none, and say where the report is."""
    with out.writing() as staged:
        for name, source in files.items():
            if isinstance(source, str):
                (staged / name).write_text(source, encoding="utf-8")
            else:
                (copy_folder if source.is_dir() else shutil.copyfile)(source, staged / name)
    print(f"Report: {out.folder / REPORT}")


def evaluation_files(evaluation: Path) -> dict[str, Path]:
    """Those of the `EVALUATION` files that an evaluation has."""
    return {name: evaluation / name for name in EVALUATION if (evaluation / name).exists()}


def model_files(store: Store, version: Version) -> dict[str, Path | str]:
    """What users get of a version: its bundle and its card."""
    return {"model": store.folder(f"bundles/{version.digest}"), CARD: model_card(store, version)}


def print_counts(folder: Path, images: int, groups: int, findings: Sequence[str]) -> None:
    """Print how many images a result used, and how many files and sheet rows it left out for each reason."""
    reasons = reasons_left_out(folder)
    print(f"{images:,} images in {groups:,} groups; {reasons.total():,} left out{f' ({LEFT_OUT})' * bool(reasons)}.")
    for reason, count in reasons.most_common():
        print(f"  {count:>7,}  {reason}")
    for finding in findings:
        print(finding)


def print_data_use(evaluation: Path) -> None:
    """Print the counts of an evaluation's data."""
    data = read_metrics(evaluation)["data"]
    images = sum(sum(side["images"].values()) for side in data["sides"].values())
    print_counts(evaluation, images, data["groups"], data["findings"])


def print_headlines(evaluation: Path) -> None:
    """Print an evaluation's main figures."""
    metrics = read_metrics(evaluation)
    print_data_use(evaluation)
    for doubt in (doubts := metrics.get("doubts", [])):
        print(doubt)
    images = "images that the model may have learnt from" if doubts else "held-out images"
    print(f"On {metrics['images']:,} {images} (95% intervals):")
    for name in HEADLINES:
        print(interval_line(named(name), metrics[name], metrics["intervals"][name]))


def interval_line(title: str, value: float | None, interval: Sequence[float] | None) -> str:
    """One line of a list of figures."""
    if value is None or interval is None:
        return f"  {title:<18} cannot be measured on these images"
    return f"  {title:<18} {value:.3f}  ({interval[0]:.3f} to {interval[1]:.3f})"


def print_decision(name: str, decision: Decision) -> None:
    """Say what became of a version."""
    verdicts = {"rejected": "was rejected", "held": "is registered", "passed": "passed the gate and awaits approval"}
    verdict = verdicts.get(decision.outcome, "is the champion")
    print(f"{name}@{decision.version} {verdict}. {decision.reason}")
    if decision.deployment and decision.outcome in ("promoted", "restored"):
        serving = decision.deployment["serving"]
        share = f", on {serving['canary_percent']}% of requests" if serving["canary_percent"] < 100 else ""
        print(f"It is live{share}: kubectl get inferenceservice {name} --namespace {serving['namespace']}")


def command_line(*words: str, store: str) -> str:
    """A command that the user can paste."""
    return shlex.join(["oncoflow", *words, *([] if store == DEFAULT_STORE else ["--store", store])])


def deliver_evaluation(out: Output, evaluation: Path) -> None:
    """Print an evaluation's main figures, and copy its tables and report."""
    print_headlines(evaluation)
    deliver(out, evaluation_files(evaluation))
