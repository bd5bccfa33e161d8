"""What the kinds of model (families) that train by gradient descent have in common."""

from dataclasses import fields
from functools import cached_property

import numpy as np

from oncoflow.data.dataset.batch import Batch
from oncoflow.data.dataset.datasets import ShardedDataset
from oncoflow.data.dataset.oversample import class_weights, oversample
from oncoflow.study.recipe import GradientRecipe
from oncoflow.training.families.base import Family
from oncoflow.training.modules import TrainingModule, WeightedCrossEntropy
from oncoflow.training.optimisers import TrainingConfig
from oncoflow.training.sampler import TrainingSampler
from oncoflow.training.tasks import Task
from oncoflow.training.trainer import Trainer, TrainingResult


class GradientFamily[G: GradientRecipe, M](Family[G, M]):
    """Sets the Trainer up from a recipe (a model's settings) and a task (one fit's images and seed)."""

    resumes = True

    @cached_property
    def trainer(self) -> Trainer:
        """The Trainer, which uses mixed precision unless the recipe turns `bfloat16` off."""
        return Trainer.create(mixed_precision=self.recipe.bfloat16)

    def criterion(self, task: Task) -> WeightedCrossEntropy:
        """The classification loss, with class weights from the task's training images."""
        weights = class_weights(self.images.subset(task.train).labels, self.images.classes, task.oversample)
        return WeightedCrossEntropy(weights, self.recipe.label_smoothing)

    def train[B: Batch](
        self, module: TrainingModule[B], dataset: ShardedDataset[B], task: Task, views: range
    ) -> TrainingResult:
        """Oversample the task's training images, and train a module on them. Each sample loads one of `views`.

        View 0 is the unaltered image, and other views are augmented.
        """
        config = TrainingConfig(**{field.name: getattr(self.recipe, field.name) for field in fields(TrainingConfig)})
        train = dataset.subset(task.train)
        indices = oversample(np.arange(len(train)), train.labels, task.oversample, np.random.default_rng(task.seed))
        unaugmented = 0
        if task.oversample.method == "augment":  # Only the added samples are augmented, and all of them are.
            views, unaugmented = range(1, views.stop), len(train)
        return self.trainer.fit(
            module,
            config,
            train,
            TrainingSampler(train.ids[indices], config.batch_size, task.seed, views, unaugmented),
            dataset.subset(task.validation),
            checkpoints=task.checkpoints,
            on_epoch=task.on_epoch,
            epoch_fraction=task.epoch_fraction,
            title=task.title,
        )
