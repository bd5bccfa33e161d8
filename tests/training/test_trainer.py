"""Schedules, frozen layers, early stopping and checkpoints."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oncoflow.artifacts.curves import Epoch
from oncoflow.bundle.calibration import log_loss
from oncoflow.errors import OncoflowError
from oncoflow.models.backbone import Backbone
from oncoflow.study.load import load_study, shipped_studies
from oncoflow.study.recipe import BackboneRecipe
from oncoflow.training.backbones import load_backbone
from oncoflow.training.optimisers import TrainingConfig, create_optimiser
from oncoflow.training.state import TrainingState
from oncoflow.training.tasks import fold_checkpoints, fold_task


def job_with(bench, settings):
    study = bench.study(f"candidates.network={{backbone: plain_cnn, pretrained: false, size: 32, {settings}}}")
    return bench.job(study, "network")


def fit(bench, job, **changes):
    return bench.family(job).fit(replace(fold_task(job, 0), **changes))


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
    config = TrainingConfig(epochs=4, batch_size=2, learning_rate=1, **settings)
    optimiser = create_optimiser([{"params": model.parameters()}], config)
    state, actual_rates = TrainingState(model, optimiser, config, 3), []
    for loss in losses:
        for _ in range(3):
            state.end_step()
        state.end_epoch(Epoch(train_loss=0, validation_loss=loss, validation_accuracy=0))
        actual_rates.append(optimiser.param_groups[0]["lr"])
    assert actual_rates == pytest.approx(rates)


def test_frozen_layers_keep_their_weights_and_statistics(bench):
    job = job_with(bench, "trainable: 0.5, epochs: 1")
    before, after = load_backbone(job.recipe, 64, bench.store).state_dict(), fit(bench, job).model.backbone.state_dict()
    changed = {int(name.split(".")[1]) for name in before if not torch.equal(before[name], after[name].cpu())}
    assert changed == {8, 9, 12, 13}


def test_early_stopping_keeps_the_best_epoch(bench):
    job = job_with(bench, "epochs: 40, patience: 2, learning_rate: 0.02, schedule: constant, bfloat16: false")
    result = fit(bench, job)
    losses = [point.validation_loss for point in result.curve]
    assert len(losses) == np.argmin(losses) + 3 < 40
    assert log_loss(result.logits, bench.images.subset(job.inner_folds[0]).labels) == pytest.approx(
        min(losses), abs=1e-5
    )


@pytest.mark.parametrize("settings", ["optimiser: adamw", "optimiser: adamax, schedule: plateau, patience: 3"])
def test_a_fit_that_goes_on_from_a_checkpoint_equals_an_unbroken_one(bench, settings):
    job = job_with(bench, f"epochs: 5, schedule_epochs: 1, {settings}")
    checkpoints = fold_checkpoints(job, job.recipe, 0, bench.store, save_last=True)
    assert fit(bench, job, checkpoints=checkpoints, epoch_fraction=0.4).paused
    resumed, unbroken = fit(bench, job, checkpoints=checkpoints), fit(bench, job)
    assert (resumed.curve, resumed.paused) == (unbroken.curve, False)
    np.testing.assert_array_equal(resumed.logits, unbroken.logits)
    assert len(bench.store.names(f"work/{checkpoints.key}")) == 1


@pytest.mark.slow
def test_absent_weights_stop_the_run(bench):
    study = bench.study("candidates.network.backbone=resnet18.no_such_weights")
    with pytest.raises(OncoflowError, match="Could not download the pretrained weights"):
        bench.job(study, "network")


@pytest.mark.slow
def test_every_backbone_of_the_papers_takes_its_size():
    studies = [load_study(name) for name in shipped_studies() if name.startswith("paper-")]
    wanted = {
        corner.backbone: corner.size or study.preprocess.size
        for study in studies
        for recipe in (study.recipes | study.compare.candidates).values()
        for corner in recipe.search_extremes()
        if isinstance(corner, BackboneRecipe)
    }
    assert len(wanted) == 11
    with torch.device("meta"):
        for backbone, size in wanted.items():
            network = Backbone(backbone, [], size)
            assert min(network.feature_shape()[1:]) >= 7
            assert sum(weight.numel() for weight in network.parameters()) < 70e6
