"""The step that ranks training images for a review of their labels. No test image is shown or scored."""

from pathlib import Path

import numpy as np

from oncoflow.artifacts.plan import FINAL
from oncoflow.bundle.calibration import calibrated_logits
from oncoflow.data.ingest import Ingested
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.label_errors import rank_labels
from oncoflow.reports.review import write_review
from oncoflow.steps import StepResult
from oncoflow.steps.data import duplicate_links, load_plan
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.training.results import SELECTION_FILE, Selection


def review(study: Study, store: Store, plan_key: str, selection_key: str) -> StepResult:
    """The result holds a page for a radiologist, and `corrections.csv` with every ranked image.

    The plan holds the table of images and its folds. The selection holds each candidate model's out-of-fold logits.
    """

    def build(folder: Path) -> None:
        plan, selection = load_plan(store, plan_key), Selection.load(store.folder(selection_key) / SELECTION_FILE)
        table, by_candidate = plan.table, []
        for training in selection.outer_folds[FINAL].trainings.values():  # Every candidate model contributes.
            rows = [table.rows[index] for index in training.logits]
            labels = np.array([study.classes.index(row.label) for row in rows])
            logits = calibrated_logits(np.array(list(training.logits.values())), labels)
            by_candidate.append(dict(zip((row.path for row in rows), logits, strict=True)))
        rows = [table.rows[index] for index in plan.outer_fold(FINAL).development]
        by_path = {row.path: [one[row.path] for one in by_candidate if row.path in one] for row in rows}
        links = duplicate_links(Ingested(table.key, store))
        suspects = rank_labels(rows, {path: np.mean(v, 0) for path, v in by_path.items() if v}, links, study.classes)
        write_review(folder, study, table, suspects, len(rows), store)

    store.build(key := f"work/reviews/{digest(plan_key, selection_key, code_digest())[:32]}", build)
    return StepResult(key)
