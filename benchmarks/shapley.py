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
    subject = ExplainableModel.of(model)

    def ours(case, target):
        return shapley(subject, case, target)

    def partition(case, target, evaluations=500):
        masker = shap.maskers.Image(blurred(case.image), case.image.shape)
        explainer = shap.PartitionExplainer(
            lambda images: eager.probabilities(images.astype(np.uint8))[:, target], masker
        )
        return explainer(case.image[None], max_evals=evaluations, batch_size=8, silent=True).values[0].sum(-1)

    def scores(method, case):
        target, start = int(case.probabilities.argmax()), time.perf_counter()
        values = method(case, target).astype(np.float32)
        seconds = time.perf_counter() - start
        curves = measures.deletion_and_insertion(case.image, values, lambda image: model.probabilities(image)[target])
        return seconds, *map(measures.area, curves)

    with (setting.model.parent / "predictions.csv").open(newline="") as file:
        paths = random.Random(0).sample([found["path"] for found in csv.DictReader(file)], IMAGES)
    cases = [model.assess(decode((setting.busi / path).read_bytes()).pixels) for path in paths]
    ours(cases[0], 0), partition(cases[0], 0, 4)  # Both compile numba code on first use.
    own, theirs = (np.mean([scores(method, case) for case in cases], axis=0) for method in (ours, partition))
    quality = f"deletion {own[1]:.2f} against {theirs[1]:.2f}, insertion {own[2]:.2f} against {theirs[2]:.2f}"
    yield row(f"SHAP of one image; {quality}", Cost(own[0]), Cost(theirs[0]), "10 times")
