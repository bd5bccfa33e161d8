"""Hand-made features into a classifier."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import Member, Vector
from oncoflow.digests import code_digest, digest
from oncoflow.images.features import as_maps, describe
from oncoflow.models.family import Fit
from oncoflow.models.shallow import ShallowFamily
from oncoflow.progress import track
from oncoflow.study.recipe import HandMade


class HandMadeFamily(ShallowFamily[HandMade]):
    """Needs torch only to draw augmented views."""

    def extract(self) -> np.ndarray:
        recipe, data = self.recipe, self.data

        def build(folder: Path) -> None:
            views = track(self._views(), "Hand-made features", len(data.images))
            np.save(folder / "maps.npy", [[as_maps(view, recipe.features) for view in found] for found in views])

        code = code_digest("images/*.py", "models/augment.py", "models/features.py", "models/hand_made.py")
        key = digest(data.pixels_digest, recipe.features, recipe.views, recipe.augment, code)
        return np.load(data.store.build(f"work/features/{key[:32]}", build) / "maps.npy")

    def feature_names(self) -> list[str]:
        return list(describe(self.data.images[0], self.recipe.features))

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        self.save_classifier(fits, folder)
        vector = Vector(classifier=self.recipe.classifier, features=list(self.recipe.features))
        return Member(name=name, family=self.recipe.family, vector=vector)

    def _views(self) -> Iterator[list[np.ndarray]]:
        images = self.data.images
        if self.recipe.views == 1:
            yield from ([image] for image in images)
            return
        import torch

        from oncoflow.models.features import view_changes

        drawn = [changes for changes in view_changes(self.recipe, len(images)) if changes]
        for at in np.arange(len(images))[:, None]:
            altered = (changes[at].to_images(torch.from_numpy(images[at]))[0] for changes in drawn)
            yield [images[at[0]], *(view.round().byte().numpy() for view in altered)]
