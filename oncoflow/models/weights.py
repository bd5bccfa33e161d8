"""Finds a backbone's pretrained weights, always as safetensors. This module imports no torch."""

import logging
from functools import cache
from pathlib import Path

from oncoflow.data.fetch import fetch_file
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.study.recipe import Backbone, Recipe

_MAX_BYTES = 20 * 10**9


def weights_file(recipe: Backbone) -> Path | None:
    """The recipe's weights on this machine, or None if it asks to start from random ones."""
    if not recipe.pretrained:
        return None
    if recipe.weights is None:
        return _from_hub(recipe.backbone)
    if not recipe.weights.endswith(".safetensors"):
        raise OncoflowError(f"The weights {recipe.weights} are not a .safetensors file. Convert them to one.")
    return fetch_file(recipe.weights, _MAX_BYTES)


def weights_digests(recipe: Recipe) -> list[str]:
    """The digest of every weights file that the recipe or its search can start from."""
    files = {weights_file(corner) for corner in recipe.corners() if isinstance(corner, Backbone)}
    return sorted(file_digest(file) for file in files if file)


@cache
def _from_hub(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, name = f"timm/{backbone}", "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception:  # The hub's client passes on the errors of whichever HTTP library it uses.
        raise OncoflowError(
            f"Could not download the pretrained weights of {backbone} from huggingface.co/{repository}. Check the "
            "name and the connection, or give a .safetensors file as the candidate's `weights`."
        ) from None
