"""Bayesian against random search at equal cost, on BUSI's validation images.

    python benchmarks/quality/search.py DATA [--seeds 6] [--trials 20]

Both tune a head on small cached feature maps, over a wide space, from the same first six points, with the same
number of epochs. The metric is the validation log loss of the best trial so far. No test image is used.
"""

import argparse
import tempfile

import numpy as np
from scipy import stats

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.backends.local.tuner import OptunaTuner
from oncoflow.steps import data
from oncoflow.store import open_store
from oncoflow.study.load import load_study
from oncoflow.study.schema import Tuning

HEAD = """{
  family: frozen-head, backbone: resnet18.a1_in1k, blocks: [3], size: 128, width: 32, epochs: 3, learning_rate: 1e-5,
  search: {
    learning_rate: {min: 1e-5, max: 1, scale: log}, weight_decay: {min: 1e-4, max: 10, scale: log},
    dropout: {min: 0, max: 0.8}, mask_weight: {min: 0.1, max: 100, scale: log}, batch_size: [16, 32, 64]
  }
}"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    study = load_study("busi", data=arguments.data, overrides=[f"candidates.head={HEAD}"])
    study = study.model_copy(update={"candidates": {"head": study.candidates["head"]}})
    best = {"bayesian": [], "random": []}
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(folder)
        plan = data.audit_and_split(
            study, store, Mode.RUN, data.ingest(study, store, LocalBackend(study, store), Mode.RUN, "", "")
        ).key
        job = TrainingJob.get(
            store, data.oversample(study, store, plan, data.preprocess(study, store, plan).key, "final/head").key
        )
        for seed in range(arguments.seeds):
            for method, curves in best.items():
                settings = Tuning(method=method, trials=arguments.trials, short_run=1, patience=arguments.trials)
                trials = OptunaTuner(settings, store).search(job.model_copy(update={"seed": seed})).trials
                curves.append(
                    np.minimum.accumulate([t.losses[-1] if t.state == "finished" else np.inf for t in trials])
                )
            print(f"seed {seed}:", *(f"{method} {curves[-1][-1]:.3f}" for method, curves in best.items()), flush=True)
    for count in (arguments.trials // 2, arguments.trials):
        ours, theirs = (np.array(curves)[:, count - 1] for curves in best.values())
        print(
            f"after {count} trials: Bayesian {ours.mean():.3f}, random {theirs.mean():.3f}; Bayesian wins "
            f"{(ours < theirs).sum()} of {len(ours)} seeds, paired p {stats.ttest_rel(ours, theirs).pvalue:.3f}"
        )


if __name__ == "__main__":
    main()
