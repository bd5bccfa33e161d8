"""Whether stain augmentation helps on unseen patients, under their own stains and under shifted ones.

    python benchmarks/quality/stain.py OSTEOSARCOMA

It fits the study's DINOv2 head with one patient left out, under three seeds. The shifts act on the optical density of
the red, green and blue channels, which is not how the augmentation works.
"""

import sys
import tempfile

import numpy as np
import torch

from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.bundle.calibration import log_loss
from oncoflow.data.dataset.preprocessing import open_dataset
from oncoflow.steps import data
from oncoflow.store import open_store
from oncoflow.study.load import load_study
from oncoflow.training.backbones import load_backbone
from oncoflow.training.families.factory import create_family
from oncoflow.training.tasks import Task

SHIFTS = {"none": (1, 1, 1), "faded": (0.6, 0.6, 0.6), "bluer": (1.6, 1, 0.7), "redder": (0.6, 1.2, 1.3)}


def main(source):
    study = load_study("osteosarcoma", data=source, overrides=["data.partial=true"])
    with tempfile.TemporaryDirectory() as folder:
        store, recipe = open_store(folder), study.recipes["dino"]
        plan = data.audit_and_split(
            study, store, Mode.RUN, data.ingest(study, store, LocalBackend(study, store), Mode.RUN, "", "")
        ).key
        dataset = open_dataset(store, data.preprocess(study, store, plan).key)
        outer_folds = [outer_fold for outer_fold in data.load_plan(store, plan).outer_folds if outer_fold.held_out]
        backbone, images = load_backbone(recipe, dataset.image_size, store), dataset.as_batch().image / 255
        with torch.no_grad():
            shifted = {
                name: torch.cat([backbone(255 * batch ** torch.tensor(powers)) for batch in images.split(4)])
                for name, powers in SHIFTS.items()
            }
        for stain in (0, 0.3):
            varied = recipe.model_copy(update={"augment": recipe.augment.model_copy(update={"stain": stain})})
            family, logits = (
                create_family(varied, dataset, store),
                np.zeros((len(SHIFTS), 3, len(images), dataset.classes)),
            )
            for seed in range(3):
                for outer_fold in outer_folds:
                    held_out = np.searchsorted(dataset.ids, outer_fold.held_out)
                    head = family.fit(
                        Task(outer_fold.development, outer_fold.held_out, study.oversample, seed)
                    ).model.whole_image
                    with torch.no_grad():
                        logits[:, seed, held_out] = [head(maps[held_out]).logits.numpy() for maps in shifted.values()]
            for name, each in zip(SHIFTS, logits, strict=True):
                accuracy = (each.argmax(-1) == dataset.labels).mean()
                loss = np.mean([log_loss(seed_output, dataset.labels) for seed_output in each])
                print(f"stain {stain}, shift {name}: accuracy {accuracy:.3f}, log loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
