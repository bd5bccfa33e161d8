"""Metrics for each patient, whose images are pooled as those of an exam are."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from oncoflow.artifacts.evaluation import Metrics
from oncoflow.bundle.pooling import Pooled, pool_images, pool_probabilities
from oncoflow.evaluation.metrics import LabelledPredictions, summarise
from oncoflow.evaluation.scoring import ScoredImage


def patient_predictions(scored: Sequence[ScoredImage], predictions: LabelledPredictions) -> LabelledPredictions | None:
    """One prediction for each identified patient, or None if there are none.

    A patient's true class is the most serious among their images. Refused images are left out of the pool, unless that
    leaves no result, in which case they count by their most probable class as they do in the other metrics.
    """
    by_patient: dict[str, list[ScoredImage]] = defaultdict(list)
    for image in scored:
        if image.row.patients:
            by_patient[image.row.patients[0]].append(image)
    if not by_patient:
        return None
    classes, cancer, rows = list(predictions.classes), list(predictions.cancer), []
    for images in by_patient.values():
        manifest = images[0].manifest.model_copy(update={"classes": classes, "cancer": cancer})
        results = [
            Pooled(image.status, "", None if image.status == "refused" else image.probabilities, image.why_uncertain)
            for image in images
        ]
        status, _, pooled, _ = pool_images(results, manifest)
        if pooled is None:
            pooled = pool_probabilities(np.array([image.probabilities for image in images]), manifest)
        labels = [image.row.label for image in images]
        label = max(labels, key=lambda name: (name in cancer, name not in manifest.normal, labels.count(name)))
        rows.append((classes.index(label), pooled, status, images[0].row.group))
    return LabelledPredictions(classes, cancer, *map(np.array, zip(*rows, strict=True)))


def patient_metrics(scored: Sequence[ScoredImage], predictions: LabelledPredictions) -> Metrics | None:
    """The metrics of `patient_predictions`. Their `images` counts patients."""
    pooled = patient_predictions(scored, predictions)
    return summarise(pooled) if pooled else None
