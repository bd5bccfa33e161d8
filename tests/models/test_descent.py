"""Schedules, frozen layers, early stopping and checkpoints."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from oncoflow.artifacts.curves import Epoch
from oncoflow.artifacts.job import Job
from oncoflow.bundle.calibration import log_loss
from oncoflow.errors import OncoflowError
from oncoflow.models.backbone import Backbone
from oncoflow.steps import training
from oncoflow.study.load import load_study, shipped_studies
from oncoflow.study.recipe import BackboneRecipe, FineTune
from oncoflow.training import checkpoints
from oncoflow.training.families.factory import create_family
from oncoflow.training.state import Learner
from tests.support import wait_for


def job_with(bench, settings):
    study = bench.study(f"candidates.network={{backbone: plain_cnn, pretrained: false, size: 32, {settings}}}")
    return Job.get(bench.store, bench.job(study, "network"))


def fit(bench, job, **changes):
    return create_family(job.recipe, bench.prepared).fit(replace(job.task(bench.prepared, 0, ""), **changes))


@pytest.mark.parametrize(
    ("settings", "losses", "rates"),
    [
        ({"schedule": "constant"}, [3, 2, 1, 0], [1, 1, 1, 1]),
        ({"schedule": "step", "schedule_epochs": 2}, [3, 2, 1, 0], [1, 0.1, 0.1, 0.01]),
        ({"schedule": "cosine"}, [3, 2, 1, 0], [0.5 + 0.125**0.5, 0.5, 0.5 - 0.125**0.5, 0]),
        ({"schedule": "plateau", "schedule_epochs": 2, "schedule_factor": 0.5}, [1, 2, 2, 0], [1, 1, 0.5, 0.5]),
    ],
)
def test_the_rate_after_each_epoch(settings, losses, rates):
    model = torch.nn.Linear(1, 1)
    learner = Learner(model, FineTune(family="fine-tune", backbone="a.b", learning_rate=1, epochs=4, **settings), 3)
    found = []
    for loss in losses:
        for _ in range(3):
            learner.step(model(torch.ones(1)).sum())
        learner.end_epoch(Epoch(train_loss=0, validation_loss=loss, validation_accuracy=0))
        found.append(learner.optimiser.param_groups[0]["lr"])
    assert found == pytest.approx(rates)


def test_frozen_layers_keep_their_weights_and_statistics(bench):
    job = job_with(bench, "trainable: 0.5, epochs: 1")
    before, after = Backbone.of(job.recipe, bench.prepared).state_dict(), fit(bench, job).model.trunk.state_dict()
    changed = {int(name.split(".")[1]) for name in before if not torch.equal(before[name], after[name].cpu())}
    assert changed == {8, 9, 12, 13}


def test_early_stopping_keeps_the_best_epoch(bench):
    job = job_with(bench, "epochs: 40, patience: 2, learning_rate: 0.02, schedule: constant")
    found = fit(bench, job)
    losses = [point.validation_loss for point in found.curve]
    assert len(losses) == np.argmin(losses) + 3 < 40
    assert log_loss(found.logits, bench.prepared.labels[job.task(bench.prepared, 0, "").validation]) == min(losses)


@pytest.mark.parametrize("settings", ["optimiser: adamw", "optimiser: adamax, schedule: plateau, patience: 3"])
def test_a_fit_that_goes_on_from_a_checkpoint_equals_an_unbroken_one(bench, settings):
    job = job_with(bench, f"epochs: 5, schedule_epochs: 1, {settings}")
    kept = job.checkpoints(bench.store, job.recipe, 0, keep_last=True)
    assert fit(bench, job, checkpoints=kept, share=0.4).paused
    resumed, unbroken = fit(bench, job, checkpoints=kept), fit(bench, job)
    assert (resumed.curve, resumed.paused) == (unbroken.curve, False)
    np.testing.assert_array_equal(resumed.logits, unbroken.logits)
    assert len(bench.store.names(f"work/{kept.key}")) == 1


def test_training_resumes_after_a_kill_and_clears_its_checkpoints(bench, monkeypatch):
    job = job_with(bench, "epochs: 40, batch_size: 64")
    search = training.tune(bench.study(), bench.store, job.key).key
    script = (
        "import sys; from oncoflow.models import checkpoints; from oncoflow.steps.training import train; "
        "from oncoflow.store import open_store; checkpoints.SECONDS_BETWEEN = 0; "
        "train(open_store(sys.argv[1]), *sys.argv[2:])"
    )
    kept = job.checkpoints(bench.store, job.recipe, 0)
    with subprocess.Popen(
        [sys.executable, "-c", script, bench.store.address, job.key, search], env=os.environ
    ) as first:
        wait_for(lambda: max(map(int, bench.store.names(f"work/{kept.key}")), default=0) >= 5)
        first.kill()
    offered = []
    monkeypatch.setattr(checkpoints.Checkpoints, "offer", lambda self, epoch, *_, **__: offered.append(epoch))
    folder = bench.store.folder(training.train(bench.store, job.key, search).key)
    assert 5 <= offered[0] <= 40
    assert training.TrainedMember.load(folder / "training.json").curves == [fit(bench, job).curve]
    assert bench.store.names(f"work/{job.checkpoint_folder}") == []


def test_absent_weights_stop_the_run(bench):
    study = bench.study("candidates.network.backbone=resnet18.no_such_weights")
    with pytest.raises(OncoflowError, match="Could not download the pretrained weights"):
        bench.job(study, "network")


def test_every_backbone_of_the_papers_takes_its_size():
    studies = [load_study(name) for name in shipped_studies() if name.startswith("paper-")]
    wanted = {
        corner.backbone: corner.size or study.preprocess.size
        for study in studies
        for recipe in (study.recipes | study.compare.candidates).values()
        for corner in recipe.corners()
        if isinstance(corner, BackboneRecipe)
    }
    assert len(wanted) == 11
    with torch.device("meta"):
        for backbone, size in wanted.items():
            trunk = Backbone(backbone, [], size)
            assert min(trunk.shape()[1:]) >= 7
            assert sum(weight.numel() for weight in trunk.parameters()) < 70e6
