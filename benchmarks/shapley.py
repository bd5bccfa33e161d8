"""oncoflow's SHAP against shap's Partition explainer with 500 evaluations of the same torch model.

The images are a seeded sample of the run's held-out ones. Both maps are scored by the same curves.
"""

import csv
import random
import time

import numpy as np
import shap

from benchmarks.harness import Cost, row
from benchmarks.peers.eager import Eager
from oncoflow.bundle.model import BundleModel
from oncoflow.explain import measures
from oncoflow.explain.explainable import ExplainableModel, blurred
from oncoflow.explain.shapley import shapley
from oncoflow.images.decode import decode

IMAGES = 3


def measure(setting):
    model, eager = BundleModel(setting.model), Eager(setting.model)
    explainable = ExplainableModel.of(model)

    def ours(assessment, target):
        return shapley(explainable, assessment, target)

    def partition(assessment, target, evaluations=500):
        masker = shap.maskers.Image(blurred(assessment.image), assessment.image.shape)
        explainer = shap.PartitionExplainer(
            lambda images: eager.probabilities(images.astype(np.uint8))[:, target], masker
        )
        return explainer(assessment.image[None], max_evals=evaluations, batch_size=8, silent=True).values[0].sum(-1)

    def scores(method, assessment):
        target, start = int(assessment.probabilities.argmax()), time.perf_counter()
        values = method(assessment, target).astype(np.float32)
        seconds = time.perf_counter() - start
        curves = measures.deletion_and_insertion(
            assessment.image, values, lambda image: model.probabilities(image)[target]
        )
        return seconds, *map(measures.area, curves)

    with (setting.model.parent / "predictions.csv").open(newline="") as file:
        paths = random.Random(0).sample([record["path"] for record in csv.DictReader(file)], IMAGES)
    assessments = [model.assess(decode((setting.busi / path).read_bytes()).pixels) for path in paths]
    ours(assessments[0], 0), partition(assessments[0], 0, 4)  # Both compile numba code on first use.
    means, peer = (
        np.mean([scores(method, assessment) for assessment in assessments], axis=0) for method in (ours, partition)
    )
    quality = f"deletion {means[1]:.2f} against {peer[1]:.2f}, insertion {means[2]:.2f} against {peer[2]:.2f}"
    yield row(f"SHAP of one image; {quality}", Cost(means[0]), Cost(peer[0]), "10 times")
