"""Finds a backbone's pretrained weights, always as safetensors. This module imports no torch."""

import logging
import shutil
from functools import cache, partial
from pathlib import Path

from oncoflow.data.sources.fetch import fetch_file
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.recipe import BackboneSettings, Recipe

_MAX_BYTES = 20 * 10**9
_FILE = "model.safetensors"


def weights_file(recipe: BackboneSettings, store: Store) -> Path | None:
    """The local path of the recipe's pretrained weights, or None for random initialisation."""
    if not recipe.pretrained:
        return None
    if recipe.weights is None:
        stored_folder = store.find_folder(f"weights/{recipe.backbone}")
        return stored_folder / _FILE if stored_folder else _from_hub(recipe.backbone)
    if not recipe.weights.endswith(".safetensors"):
        raise OncoflowError(f"The weights {recipe.weights} are not a .safetensors file. Convert them to one.")
    return fetch_file(recipe.weights, _MAX_BYTES)


def weights_digests(recipe: Recipe, store: Store) -> list[str]:
    """The digest of every weights file that the recipe or its search can start from."""
    files = {weights_file(settings, store) for settings in recipe.backbones()}
    return sorted(file_digest(file) for file in files if file)


def store_weights(recipe: Recipe, store: Store) -> list[str]:
    """Copy the hub's weights for a recipe and its search into the store, and return the backbones' names."""
    names = sorted(
        {settings.backbone for settings in recipe.backbones() if settings.pretrained and not settings.weights}
    )
    for name in names:
        store.build(f"weights/{name}", partial(_copy_from_hub, name))
    return names


def _copy_from_hub(backbone: str, folder: Path) -> None:
    shutil.copyfile(_from_hub(backbone), folder / _FILE)


@cache
def _from_hub(backbone: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    repository = f"timm/{backbone}"
    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # A huge HF_HUB_ETAG_TIMEOUT, meant as no limit, overflows the HTTP client's wait for a connection.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception:  # The hub's client passes on the errors of whichever HTTP library it uses.
        raise OncoflowError(
            f"Could not download the pretrained weights of {backbone} from huggingface.co/{repository}. Check the "
            "name and the connection, run `oncoflow weights` where there is one, or give a .safetensors file as "
            "the candidate's `weights`."
        ) from None
