"""The real coverage of the sensitivity threshold, for each model family.

    python -m benchmarks.quality.threshold BUSI SCRATCH [--draws N] [--family NAME]

Each draw trains on a random part of BUSI's groups and sets the threshold from the folds, as a run does. It then counts
the other groups' cancers that the mean of those folds' models would rule out.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.bundle.calibration import fit_calibration, fit_thresholds
from oncoflow.bundle.classifiers import Classifier
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.data.dataset.preprocessing import open_dataset, write_dataset
from oncoflow.data.splits.stratify import stratify
from oncoflow.models.network import TrainableLayers
from oncoflow.steps import data as steps
from oncoflow.store import open_store
from oncoflow.study.load import load_study
from oncoflow.training.families.base import Fit
from oncoflow.training.families.factory import create_family
from oncoflow.training.tasks import Task

_BACKBONE = {"backbone": "resnet18.a1_in1k"}
CANDIDATES = {
    "hand-made": {"family": "hand-made", "features": ["moments", "glcm"]},
    "deep-features": {"family": "deep-features", **_BACKBONE, "trees": 40, "views": 1},
    "frozen-head": {"family": "frozen-head", **_BACKBONE, "blocks": [3], "width": 24, "epochs": 8, "views": 1},
    "fine-tune": {"family": "fine-tune", **_BACKBONE, "size": 64, "epochs": 4, "trainable": 0.3},
}
_FOLDS = 5


@torch.no_grad()
def served_logits(family: Any, fits: list[Fit], ids: np.ndarray) -> np.ndarray:
    """What the export of these fits would give."""
    match family.recipe.family:
        case "frozen-head":
            return TrainableLayers.merged([fit.model.whole_image for fit in fits])(
                family.features.subset(ids).as_batch().features
            ).logits.numpy()
        case "fine-tune":
            return fits[0].model.eval()(family.images.subset(ids).as_batch().image).logits.numpy()
        case _:
            return Classifier([fit.model.classifier for fit in fits]).logits(family.vectors(ids)[:, 0])


def main() -> None:
    """Print each family's mean coverage over the draws, with its standard error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("busi")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--family", choices=CANDIDATES)
    arguments = parser.parse_args()
    fields = {"name": "coverage", "classes": ["benign", "malignant", "normal"], "cancer": ["malignant"]}
    fields |= {"preprocess": {"size": 96, "grey": True}, "candidates": CANDIDATES}
    study, store = load_study(fields, data=arguments.busi), open_store(str(arguments.scratch))
    split = steps.audit_and_split(
        study, store, Mode.CROSSVAL, steps.ingest(study, store, LocalBackend(study, store), Mode.CROSSVAL, "", "")
    )
    plan = steps.load_plan(store, split.key)
    data = open_dataset(store, write_dataset(plan, study, store))
    rows = [plan.table.rows[index] for index in data.ids]
    assert (data.ids == np.arange(len(data))).all(), "An image's id is taken for its position below."
    groups = np.array([row.group for row in rows])
    for name, recipe in study.recipes.items():
        if arguments.family not in (None, name):
            continue
        family = create_family(recipe, data, store)
        for share in (0.15, 0.6):
            coverage = []
            for draw in range(arguments.draws):
                assigned = stratify(rows, [share / _FOLDS] * _FOLDS + [1 - share], draw)
                parts = np.array([assigned[group] for group in groups])
                tasks = [
                    Task(
                        np.flatnonzero((parts < _FOLDS) & (parts != fold)),
                        np.flatnonzero(parts == fold),
                        study.oversample,
                        draw,
                    )
                    for fold in range(_FOLDS if family.fits_every_fold else 1)
                ]
                fits, fitted = [family.fit(task) for task in tasks], np.concatenate([task.validation for task in tasks])
                logits, labels = np.concatenate([fit.logits for fit in fits]), data.labels[fitted]
                calibration = fit_calibration(logits, labels)
                limits = fit_thresholds(logits, labels, groups[fitted].tolist(), calibration, [1], study.answers, 2)
                cancers = np.flatnonzero((parts == _FOLDS) & (data.labels == 1))
                scores = calibrated_probabilities(served_logits(family, fits, cancers), calibration)[:, 1]
                coverage.append(np.mean(scores >= limits.cancer_probability))
            error = np.std(coverage, ddof=1) / np.sqrt(len(coverage))
            print(f"{name}, on about {limits.cancer_groups} cancers: {np.mean(coverage):.1%} ± {error:.1%}", flush=True)


if __name__ == "__main__":
    main()
