"""A synthetic dataset and a small model. Like the tests beside it, this module needs no study, store or network."""

from types import SimpleNamespace

import numpy as np

from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.data.dataset.shards import TARGETS, Shard, ShardArrays
from oncoflow.models.backbone import Backbone
from oncoflow.models.heads import HeadEnsemble, PooledHead
from oncoflow.models.network import Network
from oncoflow.training.modules import FineTuneModule, WeightedCrossEntropy
from oncoflow.training.sampler import TrainingSampler

# The fine-tune family's default augmentation.
AUGMENT = SimpleNamespace(
    flip=0.5, flip_vertical=0, rotate=10, zoom=(0.9, 1.1), zoom_height=None, keep_top=False, brightness=(0.8, 1.2),
    contrast=(0.8, 1.2), gamma=(1, 1), saturation=(1, 1), hue=0, stain=0,
)  # fmt: skip


def squares(count, size=32, shard_size=40):
    """Noise with a square whose colour channel is the class, in several shards."""
    rng, shards = np.random.default_rng(0), []
    for start in range(0, count, shard_size):
        ids = range(start, min(count, start + shard_size))
        images, masks = (
            rng.integers(0, 100, (len(ids), size, size, 3), np.uint8),
            np.zeros((len(ids), size, size), np.uint8),
        )
        for image, mask, image_id in zip(images, masks, ids, strict=True):
            top, left = rng.integers(0, size // 2, 2)
            mask[top : top + size // 2, left : left + size // 2] = 255
            image[mask > 0, image_id % 3] += 120
        targets = np.array([(image_id, image_id % 3, 0, True) for image_id in ids], TARGETS)
        arrays = ShardArrays(images, masks)
        shards.append(Shard(targets, str(start), lambda arrays=arrays: arrays))
    return ImageDataset(shards, 3)


def fine_tune_module(trainer, backbone="plain_cnn", size=32, augment=AUGMENT, dropout=0.1):
    with trainer.seeded(0):
        body = Backbone(backbone, [], size)
        head = PooledHead(body.feature_shape()[0], 3, 0, False, dropout)
    return FineTuneModule(Network(body, HeadEnsemble([head])), WeightedCrossEntropy(np.ones(3)), augment)


def fit(trainer, module, dataset, config, views=range(1, 2), validation_images=24, **options):
    train, validation = dataset.subset(dataset.ids[validation_images:]), dataset.subset(dataset.ids[:validation_images])
    return trainer.fit(
        module, config, train, TrainingSampler(train.ids, config.batch_size, 0, views), validation, **options
    )


class MemoryCheckpoints:
    def __init__(self):
        self.saved = None

    def latest(self):
        return self.saved

    def save_if_due(self, epoch, checkpoint, *, is_last):
        self.saved = checkpoint()
