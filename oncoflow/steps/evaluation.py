"""Evaluates each outer fold's exported model (its bundle) on the fold's held-out images."""

import json
from pathlib import Path

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.plan import FINAL, Plan
from oncoflow.artifacts.table import Row
from oncoflow.bundle.model import BundleModel
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.results import build_result
from oncoflow.evaluation.robustness import RobustnessScores
from oncoflow.evaluation.score_blocks import ScoreBlocks
from oncoflow.evaluation.scoring import (
    ScoredImage,
    explanation_scores,
    labelled_predictions,
    probe_images,
    write_probes,
)
from oncoflow.parallel import Part
from oncoflow.reports.evaluation import EvaluationReport, write_evaluation
from oncoflow.steps import StepResult
from oncoflow.steps.data import SHORTCUTS, load_plan
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.training.results import SELECTION_FILE, Selection


def evaluate(study: Study, store: Store, plan_key: str, selection_key: str) -> StepResult:
    """Score the held-out images. The result holds `predictions.csv`, `metrics.json`, and a report.

    The report has a second copy that is safe to share. The plan holds the table of images and its folds.
    """

    def build(folder: Path) -> None:
        plan, bundles = load_plan(store, plan_key), store.folder(selection_key)
        selection = Selection.load(bundles / SELECTION_FILE)
        rows = plan.table.rows
        blocks = ScoreBlocks(key, held_out := _held_out(plan), study, store)
        explanations, robustness = explanation_scores(held_out, study), RobustnessScores(held_out, study)
        scored: list[ScoredImage] = []
        for fold in plan.outer_folds:
            model = BundleModel(bundles / fold.name)
            fold_rows = [rows[index] for index in fold.held_out]
            scored += blocks.score(model, fold.name, fold_rows, explanations, robustness)
            if fold.name == FINAL:  # This model is registered. Probes are predictions that its server must reproduce.
                probed = [rows[index] for index in fold.held_out or fold.development]
                write_probes(folder, model, probe_images(probed, study.classes), store)
        predictions = labelled_predictions(scored, study.classes, study.cancer)
        training_rows = [rows[index] for fold in plan.outer_folds if fold.name == FINAL for index in fold.development]
        models = {name: choice.digest for name, choice in selection.outer_folds.items()}
        result = build_result(
            scored,
            predictions,
            plan.table,
            study,
            robustness.outcomes,
            scheme=plan.scheme,
            models=models,
            training_images=len(training_rows),
        )
        # Shortcuts are features, such as image size or site, that predict the label without showing disease.
        result.shortcuts = json.loads((store.folder(plan_key) / SHORTCUTS).read_bytes())
        result.explanations = explanations.summary() if explanations else {}
        result.importances = {
            name: {feature.name: feature.share for feature in training.importances}
            for name, training in selection.last.trainings.items()
            if training.importances
        }
        report = EvaluationReport(
            model.manifest, plan.table, scored, predictions, result, explanations, selection, training_rows
        )
        write_evaluation(folder, report, store)

    metrics = read_evaluation(store.build(key := _key(study, selection_key), build))
    return StepResult(key, {name: metrics[name] for name in ("images", "groups", "scheme")})


def score_part(study: Study, store: Store, plan_key: str, selection_key: str, part: Part) -> None:
    """Score one part of the held-out images, so that `evaluate` need not."""
    if not store.has_folder(key := _key(study, selection_key)):
        plan, bundles = load_plan(store, plan_key), store.folder(selection_key)
        blocks = ScoreBlocks(key, _held_out(plan), study, store)
        for fold in plan.outer_folds:
            rows = [plan.table.rows[index] for index in fold.held_out]
            blocks.cache_part(BundleModel(bundles / fold.name), fold.name, rows, part)


def _key(study: Study, selection_key: str) -> str:
    return f"evaluations/{digest(selection_key, study.gate, study.explanations, study.evaluation, code_digest())[:32]}"


def _held_out(plan: Plan) -> list[Row]:
    return [plan.table.rows[index] for fold in plan.outer_folds for index in fold.held_out]
