"""The evaluation report and the model card."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoflow.bundle.manifest import Manifest
from oncoflow.data.table import Table
from oncoflow.evaluation.metrics import Outcomes
from oncoflow.evaluation.scoring import Scored
from oncoflow.explain.methods import TITLES
from oncoflow.reports import charts
from oncoflow.reports.pages import render, write_pages
from oncoflow.reports.tables import CARD, write_images, write_metrics, write_predictions

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores
    from oncoflow.steps.selection import Selection


@dataclass(frozen=True)
class Evaluation:
    """All that the report shows. Across folds, `manifest` is the last round's."""

    manifest: Manifest
    table: Table
    scored: list[Scored]
    outcomes: Outcomes
    metrics: dict[str, Any]
    explanations: "ExplanationScores | None" = None
    selection: "Selection | None" = None


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    """Write the tables, both forms of the page, and the model card."""
    manifest, table, metrics = evaluation.manifest, evaluation.table, evaluation.metrics
    scored = sorted(evaluation.scored, key=lambda item: item.row.path)
    write_images(folder, table.rows)
    write_predictions(
        folder, metrics["classes"], ((item.row, item.status, item.probabilities.tolist()) for item in scored)
    )
    write_metrics(folder, metrics)
    common = {
        "manifest": manifest,
        "table": table,
        "m": metrics,
        "without_patient": sum(not item.row.patients for item in scored),
        "excluded": Counter(row.note for row in table.rows if not row.usable).most_common(),
    }
    (folder / CARD).write_text(render("card.md", **common), encoding="utf-8")
    write_pages(
        folder,
        "evaluation.html",
        table.public,
        **common,
        roc=charts.roc(evaluation.outcomes),
        reliability=charts.reliability(evaluation.outcomes),
        titles=TITLES,
        unreadable=[row for row in table.rows if not row.picture][:100],
        **_training(evaluation.selection, manifest.classes),
        **_explanations(evaluation.explanations, metrics),
    )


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
