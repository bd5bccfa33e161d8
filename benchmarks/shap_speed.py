"""oncoflow's SHAP against shap's Partition explainer with 500 evaluations of the same torch model.

    python benchmarks/shap_speed.py out/busi DATA [--images 8]

The images are a seeded sample of the run's held-out ones. Both maps are scored by the same curves.
"""

import argparse
import csv
import random
import time
from pathlib import Path

import numpy as np
import shap
import torch

from oncoflow.bundle.answers import probabilities
from oncoflow.bundle.model import Model
from oncoflow.explain import measures
from oncoflow.explain.shapley import shapley
from oncoflow.explain.subject import Subject, blurred
from oncoflow.images.decode import decode
from oncoflow.models.network import load_network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=8)
    arguments = parser.parse_args()
    model = Model(arguments.out / "model")
    manifest, subject = model.manifest, Subject.of(model)
    networks = [load_network(model.folder / m.name, m.architecture, len(manifest.classes)) for m in manifest.members]

    def eager(images):
        with torch.inference_mode():
            logits = torch.stack([network(torch.tensor(images))[0] for network in networks]).mean(0)
        return probabilities(logits.numpy(), manifest.calibration)

    def partition(pixels, evaluations=500):
        case = model.assess(pixels)
        masker = shap.maskers.Image(blurred(case.image), case.image.shape)
        explainer = shap.PartitionExplainer(lambda images: eager(images)[:, case.probabilities.argmax()], masker)
        return explainer(case.image[None], max_evals=evaluations, batch_size=4, silent=True).values[0].sum(-1)

    def ours(pixels):
        case = model.assess(pixels)
        return shapley(subject, case, int(case.probabilities.argmax()))

    with (arguments.out / "predictions.csv").open(newline="") as file:
        paths = random.Random(0).sample([row["path"] for row in csv.DictReader(file)], arguments.images)
    pictures = [decode((arguments.data / path).read_bytes()).pixels for path in paths]
    ours(pictures[0]), partition(pictures[0], 4)  # Both compile numba code on first use.
    results = {partition: [], ours: []}
    for pixels in pictures:
        case = model.assess(pixels)
        target = case.probabilities.argmax()
        for method, found in results.items():
            start = time.perf_counter()
            values = method(pixels).astype(np.float32)
            seconds = time.perf_counter() - start
            curves = measures.deletion_and_insertion(
                case.image, values, lambda image, at=target: model.chances(image)[at]
            )
            found.append([seconds, *map(measures.area, curves)])
            print("{:<10} {:6.2f} s  deletion {:.3f}  insertion {:.3f}".format(method.__name__, *found[-1]), flush=True)
    theirs, own = (np.mean(found, axis=0) for found in results.values())
    error = np.std(np.subtract(*results.values()), axis=0, ddof=1) / np.sqrt(len(pictures))
    print(f"speed: {theirs[0] / own[0]:.1f} times ({own[0]:.1f} s against {theirs[0]:.1f} s); target 10")
    for at, name in ((1, "deletion (lower is better)"), (2, "insertion (higher is better)")):
        print(f"{name}: {own[at]:.3f} against {theirs[at]:.3f}; standard error of the difference {error[at]:.3f}")


if __name__ == "__main__":
    main()
