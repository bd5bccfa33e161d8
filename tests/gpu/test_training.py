"""The training path on a device. `make test` runs these on the CPU, and `make test-gpu` on a GPU."""

import os

import numpy as np
import pytest
import torch
from lightning_fabric import Fabric
from safetensors.torch import load

from oncoflow.data.dataset.datasets import FeatureDataset
from oncoflow.data.dataset.shards import Shard, ShardArrays
from oncoflow.models.backbone import Backbone, following_blocks
from oncoflow.models.heads import AttentionHead, HeadEnsemble
from oncoflow.models.network import TrainableLayers
from oncoflow.training.augment import view_augmentations
from oncoflow.training.features import extract_view
from oncoflow.training.modules import FrozenHeadModule, WeightedCrossEntropy
from oncoflow.training.optimisers import TrainingConfig
from oncoflow.training.precision import AutocastPrecision
from oncoflow.training.trainer import Trainer
from tests.gpu.support import AUGMENT, MemoryCheckpoints, fine_tune_module, fit, squares

DEVICE = os.environ.get("ONCOFLOW_TEST_DEVICE", "cpu")
CONFIG = TrainingConfig(epochs=4, batch_size=16, learning_rate=3e-3)
IMAGES = squares(120)


def trainer(mixed_precision, device=DEVICE):
    return Trainer.create(mixed_precision=mixed_precision, accelerator=device)


def float16_trainer():
    """What a GPU without bfloat16 gets."""
    scaler = torch.amp.GradScaler(DEVICE, init_scale=256, growth_interval=4)
    return Trainer(Fabric(accelerator=DEVICE, devices=1, plugins=[AutocastPrecision("16-mixed", DEVICE, scaler)]))


def features_of(runner, backbone, dtype, views=1):
    channels, height, width = backbone.feature_shape()
    shape = len(IMAGES), views, height, width, channels
    arrays = ShardArrays(np.zeros(shape, dtype), np.zeros(shape[:-1], np.float32))
    for view, augmentation in enumerate(view_augmentations(AUGMENT, views, len(IMAGES), 0)):
        extract_view(runner, backbone, IMAGES, augmentation, arrays, view, "")
    return arrays


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.slow
def test_fine_tuning_learns_and_its_logits_are_those_of_a_cpu_in_float32(mixed_precision):
    module = fine_tune_module(runner := trainer(mixed_precision))
    result = fit(runner, module, IMAGES, CONFIG)
    assert result.curve[-1].validation_accuracy > 0.9
    on_cpu = trainer(False, "cpu").predict(module, IMAGES.subset(range(24)), lambda batch: module(batch).logits)
    np.testing.assert_allclose(result.logits, torch.cat(on_cpu), atol=2e-4)


def test_without_mixed_precision_nothing_is_rounded():
    module, dtypes = fine_tune_module(runner := trainer(False)), set()
    module.network.backbone.register_forward_hook(lambda _, inputs, output: dtypes.add(output.dtype))
    fit(runner, module, IMAGES, CONFIG, epoch_fraction=0.25)
    assert (dtypes, runner.numerics) == ({torch.float32}, f"{DEVICE} 32-true")


@pytest.mark.slow
def test_float32_features_are_those_of_a_cpu():
    with trainer(False).seeded(0):
        backbone = Backbone("resnet18", [], 32)
    ours, reference = (features_of(trainer(False, device), backbone, np.float32).inputs for device in (DEVICE, "cpu"))
    assert np.abs(ours - reference).max() < 3e-5 * np.abs(reference).max()  # TF32 is off by about 1e-3.


def test_a_head_learns_classes_and_lesions_from_cached_features():
    runner = trainer(True)
    with runner.seeded(0):
        arrays = features_of(runner, Backbone("test_vit", [1], 64), np.float16, views=2)
        blocks = following_blocks("test_vit", [1], 64, None, 1)
        head = AttentionHead(2 * arrays.inputs.shape[-1], 3, 16)
    features = FeatureDataset([Shard(IMAGES.targets, "", lambda: arrays)], 3)
    head.fit_standardisation(torch.cat(runner.predict(blocks, features, lambda batch: blocks(batch.features.float()))))
    module = FrozenHeadModule(TrainableLayers(blocks, HeadEnsemble([head])), WeightedCrossEntropy(np.ones(3)), 5, 1e-4)
    result = fit(runner, module, features, TrainingConfig(epochs=8, batch_size=16, learning_rate=2e-2), range(2))
    assert result.curve[-1].validation_accuracy > 0.9
    lesions = torch.cat(runner.predict(module, features, lambda batch: module(batch).lesion_logits.cpu()))
    assert np.corrcoef(lesions.sigmoid().ravel(), arrays.masks[:, 0].ravel())[0, 1] > 0.8


@pytest.mark.parametrize(
    "create", [lambda: trainer(False), lambda: trainer(True), float16_trainer], ids=["32", "mixed", "16"]
)
@pytest.mark.slow
def test_a_resumed_fit_equals_an_unbroken_one(create):
    def run(**options):
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            module = fine_tune_module(runner := create(), size=16)
            return fit(runner, module, squares(12, 16), TrainingConfig(4, 4, 3e-3), validation_images=4, **options)

    broken, unbroken = MemoryCheckpoints(), MemoryCheckpoints()
    assert run(checkpoints=broken, epoch_fraction=0.5).paused
    np.testing.assert_allclose(run(checkpoints=broken).logits, run(checkpoints=unbroken).logits, atol=1e-4)
    scales = [load(checkpoints.saved).get("scaler/scale") for checkpoints in (broken, unbroken)]
    assert scales[0] == scales[1]
    assert (scales[0] is not None and scales[0] != 256) or create is not float16_trainer


@pytest.mark.slow
def test_loader_threads_change_no_result():
    logits = []
    for threads in (0, 2):
        runner = Trainer(Fabric(accelerator=DEVICE, devices=1), threads)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            logits.append(fit(runner, fine_tune_module(runner), IMAGES, CONFIG, epoch_fraction=0.5).logits)
    np.testing.assert_allclose(*logits, atol=1e-4)
