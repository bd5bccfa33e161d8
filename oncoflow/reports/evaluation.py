"""The evaluation report."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoflow.bundle.manifest import Manifest
from oncoflow.data.cohort import COHORT, Cohort
from oncoflow.data.table import Row, Table
from oncoflow.evaluation.metrics import Outcomes
from oncoflow.evaluation.scoring import Scored
from oncoflow.explain.methods import TITLES
from oncoflow.reports import charts
from oncoflow.reports.pages import write_pages
from oncoflow.reports.tables import write_images, write_learnt, write_metrics, write_predictions

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores
    from oncoflow.steps.selection import Selection


@dataclass(frozen=True)
class Evaluation:
    """All that the report shows. Across folds, `manifest` is the last round's.

    The model learnt from the rows in `learnt` and, if it is a recalibration, from the `earlier` cohort.
    """

    manifest: Manifest
    table: Table
    scored: list[Scored]
    outcomes: Outcomes
    metrics: dict[str, Any]
    explanations: "ExplanationScores | None" = None
    selection: "Selection | None" = None
    learnt: list[Row] = field(default_factory=list)
    earlier: Cohort = field(default_factory=Cohort)


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    """Write the tables and both forms of the page."""
    manifest, table, metrics = evaluation.manifest, evaluation.table, evaluation.metrics | {"data": _data(evaluation)}
    if evaluation.learnt:
        write_learnt(folder, evaluation.learnt)
        evaluation.earlier.with_rows(table, evaluation.learnt).save(folder / COHORT)
    scored = sorted(evaluation.scored, key=lambda item: item.row.path)
    write_images(folder, table)
    write_predictions(
        folder, evaluation.outcomes.classes, ((item.row, item.status, item.probabilities.tolist()) for item in scored)
    )
    write_metrics(folder, metrics)
    write_pages(
        folder,
        "evaluation.html",
        table.public,
        manifest=manifest,
        table=table,
        m=metrics,
        excluded=Counter(found.reason for found in table.left_out).most_common(),
        roc=charts.roc(evaluation.outcomes),
        reliability=charts.reliability(evaluation.outcomes),
        titles=TITLES,
        unreadable=[row for row in table.rows if not row.picture][:100],
        **_training(evaluation.selection, manifest.classes),
        **_explanations(evaluation.explanations, metrics),
    )


def _data(evaluation: Evaluation) -> dict[str, Any]:
    """What the model card and a trace say of the data."""
    table = evaluation.table
    sides: dict[str, list[Row]] = {}
    for row in sorted((row for row in table.rows if row.usable), key=lambda row: row.split):
        sides.setdefault(row.split, []).append(row)
    return {
        **{name: getattr(table.known, name, "") for name in ("title", "licence", "citation")},
        "digest": table.fingerprint,
        "public": table.public,
        "learnt": len(evaluation.learnt),
        "excluded": len(table.left_out),
        "groups": len({row.group for row in table.rows if row.usable}),
        "findings": table.findings,
        "without_patient": sum(not item.row.patients for item in evaluation.scored),
        "sides": {
            side: {"groups": len({row.group for row in rows}), "images": Counter(row.label for row in rows)}
            for side, rows in sides.items()
        },
    }


def _training(selection: "Selection | None", classes: list[str]) -> dict[str, Any]:
    if selection is None:
        return {"rounds": {}}
    trainings = selection.last.trainings
    members = selection.last.members
    return {
        "rounds": selection.rounds,
        "learning": [charts.learning(name, found.curves) for name, found in trainings.items() if any(found.curves)],
        "features": [
            charts.features(name, classes, found.importances)
            for name, found in trainings.items()
            if found.importances and name in members
        ],
        "searches": {
            name: (found.search, charts.search(name, found.search))
            for name, found in trainings.items()
            if found.search.trials
        },
    }


def _explanations(explanations: "ExplanationScores | None", metrics: dict[str, Any]) -> dict[str, Any]:
    if explanations is None:
        return {"examples": [], "faithfulness": None, "shap": None}
    sampled = {method: score for method, score in metrics["explanations"].items() if score["images"]}
    return {
        "examples": explanations.examples,
        "faithfulness": charts.faithfulness(sampled) if sampled else None,
        "shap": charts.shap_by_class(explanations.shap_by_class) if explanations.shap_by_class else None,
    }
