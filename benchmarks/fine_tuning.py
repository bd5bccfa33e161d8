"""An epoch of the fine-tune family against a plain timm loop: 224 pixels, batches of 16, all layers learning.

Ours includes its default augmentation.
"""

import sys
import time
from pathlib import Path

from benchmarks.harness import Cost, row, timed
from oncoflow.pipelines.local import STEP_ENVIRONMENT

BACKBONES = ("convnext_tiny.fb_in22k_ft_in1k", "resnet50.a1_in1k", "efficientnet_b0.ra_in1k")
IMAGES = 96


def measure(setting):
    for backbone in BACKBONES:
        ours = timed(__name__, backbone, setting.scratch / "tuning", env=STEP_ENVIRONMENT | {"PYTHONSAFEPATH": ""})
        theirs = timed("benchmarks.peers.timm_loop", backbone, *setting.images(IMAGES))
        costs = (Cost(float(cost.output.split()[-1]) / IMAGES, cost.gigabytes) for cost in (ours, theirs))
        yield row(f"Fine-tuning {backbone.partition('.')[0]}, an image", *costs, "2 times")


def second_epoch(backbone, scratch):
    from oncoflow.artifacts.mode import Mode
    from oncoflow.backends.local.backend import LocalBackend
    from oncoflow.data.dataset.preprocessing import open_dataset
    from oncoflow.steps import data
    from oncoflow.store import open_store
    from oncoflow.study.load import load_study
    from oncoflow.training.families.factory import create_family
    from oncoflow.training.tasks import Task

    recipe = f"candidates.timed={{family: fine-tune, backbone: {backbone}, epochs: 2}}"
    study = load_study("demo", overrides=["preprocess.size=224", "oversample.method=none", recipe])
    store, ends = open_store(str(scratch)), []
    plan = data.audit_and_split(
        study, store, Mode.RUN, data.ingest(study, store, LocalBackend(study, store), Mode.RUN, "", "")
    )
    images = open_dataset(store, data.preprocess(study, store, plan.key).key)
    family = create_family(study.recipes["timed"], images, store)
    rows = images.ids[: IMAGES + 2].tolist()
    family.fit(Task(rows[2:], rows[:2], study.oversample, 0, on_epoch=lambda _: ends.append(time.perf_counter())))
    return ends[1] - ends[0]


if __name__ == "__main__":
    print(second_epoch(sys.argv[1], Path(sys.argv[2])))
