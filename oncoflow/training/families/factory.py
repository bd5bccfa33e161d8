"""Creates the model family, such as `fine-tune`, that a recipe (one candidate model's settings) names."""

from pkgutil import resolve_name
from typing import Any

from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.store import Store
from oncoflow.study.recipe import Recipe
from oncoflow.training.families.base import Family

# A family is imported on first use, because timm, OpenVINO and scikit-image each take time to import.
_FAMILIES = {
    "frozen-head": "frozen_head:FrozenHeadFamily",
    "fine-tune": "fine_tune:FineTuneFamily",
    "deep-features": "deep_features:DeepFeaturesFamily",
    "hand-made": "hand_made:HandMadeFamily",
}


def create_family(recipe: Recipe, images: ImageDataset, store: Store) -> Family[Any, Any]:
    """The family of a recipe, for a dataset."""
    return resolve_name(f"{__package__}.{_FAMILIES[recipe.family]}")(recipe, images, store)
