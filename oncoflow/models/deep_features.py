"""A frozen backbone's features into a classifier."""

from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import Member, Vector, link_or_copy
from oncoflow.digests import code_digest, digest
from oncoflow.models.family import Fit
from oncoflow.models.features import feature_maps
from oncoflow.models.network import export_trunk
from oncoflow.models.shallow import ShallowFamily
from oncoflow.models.trunk import Trunk, trunk_digest
from oncoflow.study.recipe import DeepFeatures

_LICENCE = "licence.txt"


class DeepFeaturesFamily(ShallowFamily[DeepFeatures]):
    """No label reaches the trunk, so every fold and candidate shares its features and its exported graph."""

    def extract(self) -> np.ndarray:
        return np.moveaxis(feature_maps(self.recipe, self.data), -1, 2)

    def feature_names(self) -> list[str]:
        channels = self.maps.shape[2]
        cells = self.vectors.shape[-1] // channels
        places = [f", cell {cell + 1}" for cell in range(cells)] if cells > 1 else [""]
        return [f"channel {channel}{place}" for place in places for channel in range(channels)]

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        recipe, data = self.recipe, self.data

        def build(built: Path) -> None:
            trunk = Trunk.of(recipe, data)
            export_trunk(trunk, data.images[:2], built)
            (built / _LICENCE).write_text(trunk.licence, encoding="utf-8")

        inputs = digest(trunk_digest(recipe, data), data.images.shape[1], code_digest("models/network.py"))
        for path in data.store.build(f"work/trunks/{inputs[:32]}", build).iterdir():
            link_or_copy(path, folder / path.name)
        self.save_classifier(fits, folder)
        vector = Vector(classifier=recipe.classifier, backbone=recipe.backbone, grid=recipe.grid)
        licence = (folder / _LICENCE).read_text(encoding="utf-8")
        return Member(name=name, family=recipe.family, vector=vector, weights_licence=licence)
