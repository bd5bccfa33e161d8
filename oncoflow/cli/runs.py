"""The `runs` command. A run's `decision` says whether its model was promoted."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import StoreAddress
from oncoflow.errors import OncoflowError

if TYPE_CHECKING:
    from oncoflow.audit.catalogue import RunSummary
    from oncoflow.reports.runs import RunComparison

_LISTED_METRICS = ("accuracy", "sensitivity", "specificity", "auc")


def runs(
    ids: Annotated[
        list[str] | None, Argument(metavar="[RUN [RUN]]", help="One run to open, or two to compare, by id or by model.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A folder for the report or the comparison.")] = None,
    study: Annotated[str | None, Option(metavar="NAME", help="List only this study's runs.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """List every run, cross-validation and external validation, reopen one's report, or compare two."""
    from oncoflow.api import history
    from oncoflow.cli import results

    match ids or []:
        case [] if out:
            raise OncoflowError("--out goes with one run, or two. `oncoflow runs` lists their ids.")
        case []:
            summaries = [run for run in history.runs(store=store) if study in (None, run.study)]
            _print_json(list(map(_as_json, summaries))) if as_json else _print_list(summaries)
        case [identifier]:
            run, changes, report = history.open_run(identifier, out=out, store=store)
            if as_json:
                return _print_json(_as_json(run) | {"settings": run.settings})
            _print_list([run])
            for sentence in changes:
                print(sentence)
            if run.decision:
                results.print_decision(run.study, run.decision)
            if run.metrics:
                print(f"Report: {report}" if report else "Add --out DIR to get its report.")
        case [first, second]:
            comparison, report = history.compare_runs(first, second, out=out, store=store)
            _print_json(_comparison_json(comparison)) if as_json else _print_comparison(comparison)
            if report and not as_json:
                print(f"Report: {report}")
        case _:
            raise OncoflowError("Give one run to open, or two to compare.")


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def _as_json(run: "RunSummary") -> dict[str, Any]:
    from oncoflow.reports.runs import COMPARED_METRICS

    metrics, decision = run.metrics, run.decision
    return {
        "id": run.id,
        "kind": run.kind,
        "study": run.study,
        "time": run.time.isoformat(),
        "model": run.version and run.version.reference,
        "data": metrics and {"name": metrics.data.name, "digest": metrics.data.digest, "images": metrics.images},
        "metrics": metrics and {name: metrics[name] for name in COMPARED_METRICS},
        "intervals": metrics and {name: metrics.intervals[name] for name in COMPARED_METRICS},
        "decision": decision and decision.model_dump(include={"outcome", "by", "reason"}),
        "failure": run.failure or None,
    }


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _print_table(lines: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _print_list(summaries: list["RunSummary"]) -> None:
    from oncoflow.evaluation.metrics import metric_title

    if not summaries:
        return print("The store has no such runs.")
    lines = [["id", "UTC", "kind", "model", "data", "scored", *map(metric_title, _LISTED_METRICS), "decision"]]
    for run in summaries:
        cells = ["-"] * (2 + len(_LISTED_METRICS))
        if metrics := run.metrics:
            data = f"{metrics.data.name[:30]} {metrics.data.digest[:8]}"
            cells = [data, f"{metrics.images:,}", *(_number(metrics[name]) for name in _LISTED_METRICS)]
        outcome = f"failed: {run.failure.partition('. ')[0]}" if run.failure else run.decision and run.decision.outcome
        model = run.version.reference if run.version else run.study or "-"
        lines.append(
            [run.id, f"{run.time:%Y-%m-%d %H:%M}", run.kind, model, *cells, " ".join((outcome or "-").split())]
        )
    _print_table(lines)


def _comparison_json(comparison: "RunComparison") -> dict[str, Any]:
    return {
        "runs": [_as_json(comparison.first), _as_json(comparison.second)],
        "settings": comparison.settings,
        "data": [change._asdict() for change in comparison.data.changes],
        "shared_images": comparison.shared_images,
        # `paired` compares each metric on the shared images. Its `champion` is the first run, `candidate` the second.
        "paired": {
            name: {"first": one.champion, "second": one.candidate, "lower": one.lower, "upper": one.upper}
            for name, one in comparison.paired.items()
        },
    }


def _print_comparison(comparison: "RunComparison") -> None:
    from oncoflow.evaluation.metrics import metric_title
    from oncoflow.reports.runs import COMPARED_METRICS

    first, second = comparison.first.metrics, comparison.second.metrics
    assert first
    assert second
    lines = [
        ["", comparison.first.id, comparison.second.id],
        ["images scored", f"{first.images:,}", f"{second.images:,}"],
    ]
    lines += [[metric_title(name), _number(first[name]), _number(second[name])] for name in COMPARED_METRICS]
    lines += [[key, *(json.dumps(value)[:60] for value in pair)] for key, pair in (comparison.settings or {}).items()]
    _print_table(lines)
    if not comparison.settings:
        print("Their settings are the same." if comparison.settings == {} else "One has no settings on record.")
    print(comparison.data.summary)
    print(f"They scored {comparison.shared_images:,} of the same images against the same labels.")
    for name, one in comparison.paired.items():
        print(f"  {metric_title(name)} there, second minus first: {one.lower:+.3f} to {one.upper:+.3f} (90% interval)")
