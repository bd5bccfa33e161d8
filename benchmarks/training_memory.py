"""The peak memory of the train step, at two sizes of dataset. The network is small, so that the data dominates."""

import sys
import tempfile
from pathlib import Path

from benchmarks.audit import add_images
from benchmarks.harness import row, timed
from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.pipelines.local import STEP_ENVIRONMENT
from oncoflow.steps import data, training, tuning
from oncoflow.store import open_store
from oncoflow.study.load import load_study

COUNTS = 1_000, 10_000
NETWORK = "backbone: test_vit, pretrained: false, size: 64, epochs: 1"
CANDIDATES = {"network": f"{{{NETWORK}}}", "head": f"{{{NETWORK}, blocks: [1], views: 2}}"}


def measure(setting):
    overrides = ["preprocess.size=224", "tuning.trials=0", *(f"candidates.{n}={s}" for n, s in CANDIDATES.items())]
    for count in COUNTS:
        with tempfile.TemporaryDirectory(dir=setting.scratch) as folder:
            add_images(setting, Path(folder, "data"), range(count))
            study, store = load_study("demo", data=f"{folder}/data", overrides=overrides), open_store(f"{folder}/store")
            inputs = data.ingest(study, store, backend := LocalBackend(study, store), Mode.RUN, "", "")
            plan = data.audit_and_split(study, store, Mode.RUN, inputs).key
            dataset = data.preprocess(study, store, plan).key
            for name in CANDIDATES:
                job = TrainingJob.get(store, data.oversample(study, store, plan, dataset, f"final/{name}").key)
                search = tuning.tune(study, store, backend, job.key).key
                cost = timed(__name__, store.address, job.key, search, env=STEP_ENVIRONMENT | {"PYTHONSAFEPATH": ""})
                target = "Memory within 20% of the smaller" if count == COUNTS[-1] else ""
                yield row(f"Training a `{job.recipe.family}` model, {count:,} images", cost, target=target)


if __name__ == "__main__":
    training.train_member(open_store(sys.argv[1]), *sys.argv[2:])
