"""The evaluation report."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoflow.artifacts.cohort import COHORT, Cohort
from oncoflow.artifacts.csv_files import write_images, write_predictions, write_training_images
from oncoflow.artifacts.evaluation import EvaluationResult
from oncoflow.artifacts.table import Row, Table
from oncoflow.audit.cohort import extended_cohort
from oncoflow.bundle.manifest import Manifest
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.scoring import ScoredImage
from oncoflow.explain.methods import TITLES
from oncoflow.reports import charts
from oncoflow.reports.pages import write_pages
from oncoflow.reports.wrong_cases import wrong_cases
from oncoflow.store import Store

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores
    from oncoflow.training.results import Selection


@dataclass(frozen=True)
class EvaluationReport:
    """All that the report shows. `manifest` describes the model or, across folds, the last outer fold's.

    The model was trained on `training_rows` and, if it is a recalibration, on the images that `earlier` lists.
    """

    manifest: Manifest
    table: Table
    scored: list[ScoredImage]
    predictions: LabelledPredictions
    metrics: EvaluationResult
    explanations: "ExplanationScores | None" = None
    selection: "Selection | None" = None
    training_rows: list[Row] = field(default_factory=list)
    earlier: Cohort = field(default_factory=Cohort)


def write_evaluation(folder: Path, evaluation: EvaluationReport, store: Store) -> None:
    """Write the tables, the full page, and a copy of the page that is safe to share."""
    manifest, table, metrics = evaluation.manifest, evaluation.table, evaluation.metrics
    if evaluation.training_rows:
        write_training_images(folder, evaluation.training_rows)
        extended_cohort(evaluation.earlier, table, evaluation.training_rows).save(folder / COHORT)
    scored = sorted(evaluation.scored, key=lambda item: item.row.path)
    write_images(folder, table)
    write_predictions(
        folder,
        evaluation.predictions.classes,
        ((item.row, item.status, item.probabilities.tolist()) for item in scored),
    )
    metrics.save(folder)
    examples = evaluation.explanations.examples if evaluation.explanations else []
    write_pages(
        folder,
        "evaluation.html",
        table.public,
        manifest=manifest,
        table=table,
        m=metrics,
        excluded=Counter(entry.reason for entry in table.left_out).most_common(),
        roc=charts.roc(evaluation.predictions),
        reliability=charts.reliability(evaluation.predictions),
        titles=TITLES,
        wrong_cases=wrong_cases(evaluation.scored, evaluation.predictions, table, store),
        unreadable=[row for row in table.rows if not row.pixel_digest][:100],
        public_examples=[example for example in examples if table.is_public(example.row)],
        **_training(evaluation.selection, manifest.classes),
        **_explanations(evaluation.explanations, metrics),
    )


def _training(selection: "Selection | None", classes: list[str]) -> dict[str, Any]:
    """The template's values on training. `selection.last` is the last fold, and `members` make up its chosen model."""
    if selection is None:
        return {"outer_folds": {}}
    trainings = selection.last.trainings
    members = selection.last.members
    return {
        "outer_folds": selection.outer_folds,
        "learning": [
            charts.learning(name, training.curves) for name, training in trainings.items() if any(training.curves)
        ],
        "features": [
            charts.features(name, classes, training.importances)
            for name, training in trainings.items()
            if training.importances and name in members
        ],
        "searches": {
            name: (training.search, charts.search(name, training.search))
            for name, training in trainings.items()
            if training.search.trials
        },
    }


def _explanations(explanations: "ExplanationScores | None", metrics: EvaluationResult) -> dict[str, Any]:
    if explanations is None:
        return {"examples": [], "faithfulness": None, "shap": None}
    sampled = {method: score for method, score in metrics.explanations.items() if score.images}
    return {
        "examples": explanations.examples,
        "faithfulness": charts.faithfulness(sampled) if sampled else None,
        "shap": charts.shap_by_class(explanations.shap_by_class) if explanations.shap_by_class else None,
    }
