"""Prints summaries of results: image counts, metrics and model-promotion decisions.

A group is one patient's images and their near-duplicates.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.artifacts.csv_files import reasons_left_out
from oncoflow.artifacts.evaluation import EvaluationResult, read_evaluation
from oncoflow.artifacts.names import LEFT_OUT
from oncoflow.evaluation.metrics import HEADLINE_METRICS, metric_title
from oncoflow.registry import Decision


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
    data = read_evaluation(evaluation).data
    # `sides` is the stored name of the counts of each split.
    images = sum(sum(split.images.values()) for split in data.sides.values())
    print_counts(evaluation, images, data.groups or 0, data.findings)


def print_headlines(evaluation: Path) -> None:
    """Print an evaluation's headline metrics."""
    result = read_evaluation(evaluation)
    print_data_use(evaluation)
    for warning in result.overlap_warnings:
        print(warning)
    images = "held-out images" if result.held_out else "images that the model may have been trained on"
    print(f"On {result.images:,} {images} (95% intervals):")
    for name in HEADLINE_METRICS:
        print(interval_line(metric_title(name), result[name], result.intervals[name]))
    if result.data.sources or result.scheme == "sites":
        for site, subgroup in result.subgroups.get("site", {}).items():
            print(interval_line(f"AUC at {site}", subgroup.figures["auc"].value, subgroup.figures["auc"].interval))
    if outlines := result.outlines:  # These are the metrics of lesion segmentation.
        print(interval_line("Dice of outlines", outlines.dice.value, outlines.dice.interval))
        print(interval_line("median size error", outlines.size_error.value, outlines.size_error.interval))
    if (patients := result.patients) and patients.images < result.images:
        print(f"For each of {patients.images:,} patients, with their images pooled:")
        for name in ("sensitivity", "specificity", "auc"):
            print(interval_line(metric_title(name), patients[name], patients.intervals[name]))
    if changes := [f"{name} {value.changed.value:.1%}" for name, value in result.robustness.items()]:
        print(f"Labels changed by: {', '.join(changes)}.")


def metrics_line(result: EvaluationResult) -> str:
    """An evaluation's headline metrics and its missed cancers, as one line."""
    values = (f"{metric_title(name)} {result[name]:.3f}" for name in HEADLINE_METRICS if result[name] is not None)
    counts = result.cancer_counts
    return (
        f"On {result.images:,} images: {', '.join(values)}; it missed {counts.missed:,} of {counts.cancers:,} cancers"
    )


def interval_line(title: str, value: float | None, interval: Sequence[float] | None) -> str:
    """A metric's value and confidence interval, as one line."""
    if value is None or interval is None:
        return f"  {title:<18} cannot be measured on these images"
    return f"  {title:<18} {value:.3f}  ({interval[0]:.3f} to {interval[1]:.3f})"


def print_decision(name: str, decision: Decision) -> None:
    """Print the decision on a version."""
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
