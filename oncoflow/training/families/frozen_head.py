"""The `frozen-head` family: attention heads on a frozen backbone's cached feature maps, with an optional ROI stage.

The ROI stage, `close_up` in the settings (`recipe`), is a second backbone and heads for a crop around the lesion.
Tuned blocks are the few transformer blocks after the cached maps that train with a head.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from oncoflow.bundle.manifest import OUTLINE_FOLDER, ROI_FOLDER, Architecture, Member
from oncoflow.bundle.ood import embed
from oncoflow.bundle.roi import ROI_WEIGHT, Roi
from oncoflow.data.dataset.datasets import FeatureDataset, Ids, ImageDataset
from oncoflow.errors import OncoflowError
from oncoflow.export.graphs import PARITY_IMAGES, export_decoder, export_network
from oncoflow.models.backbone import following_blocks
from oncoflow.models.decoder import OutlineDecoder
from oncoflow.models.heads import AttentionHead, HeadEnsemble, Outputs
from oncoflow.models.network import Network, TrainableLayers
from oncoflow.models.tuned_blocks import TunedBlocks
from oncoflow.study.recipe import BackboneSettings, FrozenHead
from oncoflow.training.backbone_features import backbone_features
from oncoflow.training.backbones import load_backbone
from oncoflow.training.families.base import Fit
from oncoflow.training.families.gradient import GradientFamily
from oncoflow.training.feature_cache import OUTLINE_SIDE
from oncoflow.training.modules import FrozenHeadModule
from oncoflow.training.outline import fit_decoder
from oncoflow.training.roi_features import roi_crops, roi_features
from oncoflow.training.tasks import Task
from oncoflow.training.trainer import TrainingResult
from oncoflow.training.weights import weights_file

_STANDARDISATION_IMAGES = 64
# The largest change in the logits, relative to their spread, that averaging the tuned blocks may cause.
_MERGE_TOLERANCE = 0.3


@dataclass(frozen=True)
class StageLayers:
    """The trained layers of one fit, for the whole image and for the ROI. All fits share one mask decoder."""

    whole_image: TrainableLayers
    roi: TrainableLayers | None = None
    decoder: OutlineDecoder | None = None


class FrozenHeadFamily(GradientFamily[FrozenHead, StageLayers]):
    """Makes a fit for each inner fold. The export holds each backbone once, under the heads of all fits."""

    fits_every_fold = True

    @cached_property
    def features(self) -> FeatureDataset:
        """The backbone's cached feature maps."""
        return backbone_features(self.recipe, self.images, self.store, self.trainer, np.float16)

    def cache_features(self) -> None:
        _ = self.features

    def fit(self, task: Task) -> Fit[StageLayers]:
        recipe = self.recipe
        size, weights = recipe.size or self.images.image_size, weights_file(recipe, self.store)
        blocks = following_blocks(recipe.backbone, recipe.blocks, size, weights, recipe.tuned_blocks)
        layers, result = self._fit_head(task, self.features, blocks)
        return Fit(StageLayers(layers), result.logits, result.curve, result.paused)

    def fit_second_stage(self, tasks: list[Task], fits: list[Fit[StageLayers]]) -> list[Fit[StageLayers]]:
        """Train the ROI stage, and then the segmentation decoder on the features of the last stage."""
        features, decoder = self.features, None
        if self.recipe.close_up:
            fits, features = self._fit_roi_stage(self.recipe.close_up, tasks, fits)
        if epochs := self.recipe.outline_epochs:
            ids = sorted({image_id for task in tasks for image_id in task.train})
            decoder = fit_decoder(features, ids, epochs, self.trainer, tasks[0].job_seed)
        return [replace(fit, model=replace(fit.model, decoder=decoder)) for fit in fits]

    def _fit_roi_stage(
        self, settings: BackboneSettings, tasks: list[Task], fits: list[Fit[StageLayers]]
    ) -> tuple[list[Fit[StageLayers]], FeatureDataset]:
        """Each image is localised by a head that was not trained on it, as a new image will be."""
        rois: dict[int, Roi] = {}
        for task, fit in zip(tasks, fits, strict=True):
            # A refit on all folds comes last, and must not replace the out-of-fold ROIs.
            rois = self._locate(fit.model.whole_image, task.validation) | rois
        backbone = load_backbone(settings, self.images.image_size, self.store)
        features = roi_features(self.recipe, backbone, self.images, rois, self.store, self.trainer, tasks[0].job_seed)
        both_stages = []
        for task, fit in zip(tasks, fits, strict=True):
            layers, result = self._fit_head(replace(task, title=f"{task.title}, ROI stage"), features, TunedBlocks())
            logits = (1 - ROI_WEIGHT) * fit.logits + ROI_WEIGHT * result.logits
            both_stages.append(replace(fit, model=replace(fit.model, roi=layers), logits=logits))
        return both_stages, features

    def embeddings(self, fits: list[Fit[StageLayers]], ids: Sequence[int]) -> np.ndarray:
        blocks = TrainableLayers.merged([fit.model.whole_image for fit in fits]).tuned_blocks
        batches = self.trainer.predict(
            blocks, self.features.subset(ids), lambda batch: embed(blocks(batch.features.float()).cpu().numpy())
        )
        return np.concatenate(batches)

    def export(self, name: str, fits: list[Fit[StageLayers]], folder: Path) -> Member:
        recipe, sample = self.recipe, self.images.evenly_spaced(PARITY_IMAGES)
        separate = [fit.model.whole_image for fit in fits]
        merged = TrainableLayers.merged(separate)
        self._check_merged(merged, separate, sample.ids)
        rois = self._locate(merged, sample.ids)
        architecture, licence = self._export_stage(recipe, merged, sample, folder)
        member = Member(name=name, family=recipe.family, architecture=architecture, weights_licence=licence)
        if recipe.close_up:
            layers = TrainableLayers.merged([fit.model.roi for fit in fits if fit.model.roi])
            crops = roi_crops(sample, rois, recipe.close_up.size)
            member.close_up, member.close_up_licence = self._export_stage(
                recipe.close_up, layers, crops, folder / ROI_FOLDER
            )
        if decoder := fits[0].model.decoder:
            last = load_backbone(recipe.close_up or recipe, self.images.image_size, self.store)
            export_decoder(decoder, last.feature_shape(), 2 * OUTLINE_SIDE, folder / OUTLINE_FOLDER)
            member.outlines = True
        return member

    def _fit_head(
        self, task: Task, features: FeatureDataset, blocks: TunedBlocks
    ) -> tuple[TrainableLayers, TrainingResult]:
        recipe, sample = self.recipe, features.subset(task.train).evenly_spaced(_STANDARDISATION_IMAGES)
        inputs = torch.cat(self.trainer.predict(blocks, sample, lambda batch: blocks(batch.features.float())))
        # Tuned blocks can be averaged only if their heads start alike. Otherwise, different starts help the ensemble.
        with self.trainer.seeded(task.job_seed if blocks.blocks else task.seed):
            head = AttentionHead(inputs.shape[1], features.classes, recipe.width, recipe.dropout)
        head.fit_standardisation(inputs)
        layers = TrainableLayers(blocks, HeadEnsemble([head]))
        module = FrozenHeadModule(
            layers, self.criterion(task), recipe.mask_weight, recipe.tuned_learning_rate, recipe.dice_weight
        )
        return layers, self.train(module, features, task, range(features.views))

    def _predict(
        self, layers: TrainableLayers, ids: Ids, output: Callable[[Outputs], torch.Tensor | None]
    ) -> np.ndarray:
        batches = self.trainer.predict(layers, self.features.subset(ids), lambda batch: output(layers(batch.features)))
        return torch.cat([tensor for tensor in batches if tensor is not None]).cpu().numpy()

    def _locate(self, layers: TrainableLayers, ids: Ids) -> dict[int, Roi]:
        lesion_logits = self._predict(layers, ids, lambda outputs: outputs.lesion_logits)
        return dict(zip(map(int, ids), map(Roi.locate, lesion_logits), strict=True))

    def _check_merged(self, merged: TrainableLayers, separate: list[TrainableLayers], ids: Ids) -> None:
        """Calibration is fitted to the separate fits, so the merged layers must give nearly their mean logits."""
        actual, *each = (self._predict(layers, ids, lambda outputs: outputs.logits) for layers in (merged, *separate))
        expected = np.mean(each, axis=0)
        if (actual - expected).std() > _MERGE_TOLERANCE * max(1, expected.std()):
            raise OncoflowError("The folds' tuned blocks are too far apart to be averaged. Lower tuned_learning_rate.")

    def _export_stage(
        self, settings: BackboneSettings, layers: TrainableLayers, sample: ImageDataset, folder: Path
    ) -> tuple[Architecture, str]:
        """Export one stage, and return its architecture and the licence of its pretrained weights."""
        backbone = load_backbone(settings, self.images.image_size, self.store)
        backbone.tuned_blocks = layers.tuned_blocks
        folder.mkdir(exist_ok=True)
        bfloat16 = export_network(
            Network(backbone, layers.heads), sample.as_batch().image, folder, self.recipe.bfloat16
        )
        architecture = Architecture(
            backbone=settings.backbone,
            blocks=backbone.blocks,
            size=backbone.size,
            head="attention",
            channels=backbone.feature_shape()[0],
            width=self.recipe.width,
            copies=len(layers.heads.members),
            tuned_blocks=len(layers.tuned_blocks.blocks),
            bfloat16=bfloat16,
        )
        return architecture, backbone.licence
