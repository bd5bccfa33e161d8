"""Evaluate each round's bundle on its held-out rows."""

import json
from pathlib import Path

from oncoflow.bundle.model import Model
from oncoflow.data.plan import FINAL
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.floors import shortfalls
from oncoflow.evaluation.scoring import Scored, analyse, explanation_scores, outcomes_of, score_rows, write_probes
from oncoflow.reports.evaluation import Evaluation, write_evaluation
from oncoflow.reports.tables import read_metrics
from oncoflow.steps import Result
from oncoflow.steps.data import SHORTCUTS, load_plan
from oncoflow.steps.selection import Selection
from oncoflow.store import Store
from oncoflow.study.schema import Study


def evaluate(study: Study, store: Store, plan_key: str, selection_key: str) -> Result:
    """Score, measure and report. The result holds `predictions.csv`, `metrics.json` and both forms of the report."""

    def build(folder: Path) -> None:
        plan, bundles = load_plan(store, plan_key), store.folder(selection_key)
        selection = Selection.load(bundles / "selection.json")
        rows = plan.table.rows
        held_out = [rows[index] for found in plan.rounds for index in found.held_out]
        explanations = explanation_scores(held_out, study)
        scored: list[Scored] = []
        for found in plan.rounds:
            model = Model(bundles / found.name)
            scored += score_rows(model, [rows[index] for index in found.held_out], store, explanations)
            if found.name == FINAL:
                write_probes(folder, model, [rows[index] for index in found.held_out or found.development], store)
        outcomes = outcomes_of(scored, study.classes, study.cancer)
        metrics = analyse(scored, outcomes, study.evaluation)
        metrics |= {
            "scheme": plan.scheme,
            "models": {name: choice.digest for name, choice in selection.rounds.items()},
            "shortcuts": json.loads((store.folder(plan_key) / SHORTCUTS).read_bytes()),
            "floors": study.gate.floors,
            "shortfalls": shortfalls(metrics, study.gate),
            "explanations": explanations.summary() if explanations else {},
            "importances": {
                name: {found.name: found.share for found in training.importances}
                for name, training in selection.last.trainings.items()
                if training.importances
            },
        }
        learnt = [rows[index] for found in plan.rounds if found.name == FINAL for index in found.development]
        write_evaluation(
            folder, Evaluation(model.manifest, plan.table, scored, outcomes, metrics, explanations, selection, learnt)
        )

    key = f"evaluations/{digest(selection_key, study.gate, study.explanations, study.evaluation, code_digest())[:32]}"
    metrics = read_metrics(store.build(key, build))
    return Result(key, {name: metrics[name] for name in ("images", "groups", "scheme")})
