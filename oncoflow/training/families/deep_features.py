"""The `deep-features` family: a classical classifier on a frozen backbone's pooled features.

A family is a kind of model, and `recipe` holds its settings. It is exported as a `Member` of the served ensemble.
"""

from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import FeatureClassifier, Member, link_or_copy
from oncoflow.data.dataset.datasets import FeatureDataset
from oncoflow.digests import code_digest, digest
from oncoflow.export.graphs import export_backbone
from oncoflow.study.recipe import DeepFeatures
from oncoflow.training.backbone_features import backbone_features
from oncoflow.training.backbones import backbone_digest, load_backbone
from oncoflow.training.families.base import Fit
from oncoflow.training.families.feature_classifier import FeatureClassifierFamily, FittedClassifier
from oncoflow.training.trainer import Trainer

_LICENCE_FILE = "licence.txt"


class DeepFeaturesFamily(FeatureClassifierFamily[DeepFeatures]):
    """The backbone sees no label, so all folds and candidates share its features and its exported graph."""

    def extract_features(self) -> FeatureDataset:
        # These features are in float32, because a rounded one can fall on the other side of a tree's threshold.
        trainer = Trainer.create(mixed_precision=False)
        return backbone_features(self.recipe, self.images, self.store, trainer, np.float32)

    def feature_names(self) -> list[str]:
        first = self.features.evenly_spaced(1)
        channels = first.as_batch().features.shape[1]
        cells = self.vectors(first.ids.tolist()).shape[-1] // channels
        suffixes = [f", cell {cell + 1}" for cell in range(cells)] if cells > 1 else [""]
        return [f"channel {channel}{suffix}" for suffix in suffixes for channel in range(channels)]

    def export(self, name: str, fits: list[Fit[FittedClassifier]], folder: Path) -> Member:
        recipe, size = self.recipe, self.images.image_size

        def build(graph_folder: Path) -> None:
            backbone = load_backbone(recipe, size, self.store)
            export_backbone(backbone, self.images.evenly_spaced(2).as_batch().image, graph_folder)
            (graph_folder / _LICENCE_FILE).write_text(backbone.licence, encoding="utf-8")

        inputs = digest(backbone_digest(recipe, size, self.store), size, code_digest("export/graphs.py"))
        for path in self.store.build(f"work/backbones/{inputs[:32]}", build).iterdir():
            link_or_copy(path, folder / path.name)
        self.save_classifier(fits, folder)
        vector = FeatureClassifier(classifier=recipe.classifier, backbone=recipe.backbone, grid=recipe.grid)
        licence = (folder / _LICENCE_FILE).read_text(encoding="utf-8")
        return Member(name=name, family=recipe.family, vector=vector, weights_licence=licence)
