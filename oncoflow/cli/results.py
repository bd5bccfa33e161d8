"""Hands a finished piece of work to its user: files in `--out`, and a few lines about them."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoflow.cli.options import DEFAULT_STORE
from oncoflow.evaluation.metrics import HEADLINES, named
from oncoflow.files import copy_folder, output_folder
from oncoflow.registry import Decision, Version
from oncoflow.reports.card import CARD, model_card
from oncoflow.reports.tables import PROBES, REPORT, SHARED_REPORT, read_metrics
from oncoflow.store import Store
from oncoflow.store.chain import FOLDER_SEAL


def deliver(out: Path, files: Mapping[str, Path | str]) -> None:
    """Put files, folders and texts into `out`, all or none, and say where the report is."""
    with output_folder(out) as staged:
        for name, source in files.items():
            if isinstance(source, str):
                (staged / name).write_text(source, encoding="utf-8")
            else:
                (copy_folder if source.is_dir() else shutil.copyfile)(source, staged / name)
    print(f"Report: {out / REPORT}")


def evaluation_files(evaluation: Path) -> dict[str, Path]:
    """What users get of an evaluation."""
    return {path.name: path for path in evaluation.iterdir() if path.name not in (SHARED_REPORT, PROBES, FOLDER_SEAL)}


def model_files(store: Store, version: Version) -> dict[str, Path | str]:
    """What users get of a version: its bundle and its card."""
    return {"model": store.folder(f"bundles/{version.digest}"), CARD: model_card(store, version)}


def print_headlines(evaluation: Path) -> None:
    """Print an evaluation's main figures."""
    metrics = read_metrics(evaluation)
    print(f"On {metrics['images']:,} held-out images (95% intervals):")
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


def deliver_evaluation(out: Path, evaluation: Path) -> None:
    """Print an evaluation's main figures, and copy its tables and report."""
    print_headlines(evaluation)
    deliver(out, evaluation_files(evaluation))
