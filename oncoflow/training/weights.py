"""Finds a backbone's pretrained weights, always as safetensors. This module imports no torch.

A recipe holds one model's settings, and its search is its hyperparameter search space.
"""

import logging
import re
import shutil
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from oncoflow.data.sources.fetch import fetch_file
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.recipe import BackboneSettings, Recipe

_MAX_BYTES = 20 * 10**9
_FILE, _CARD = "model.safetensors", "README.md"
_HUB_SCHEME = "hf://"


class _HubFile(NamedTuple):
    """A file on the Hugging Face hub, and the name of its copy under the store's `weights/`."""

    repository: str
    path: str
    name: str


def weights_file(recipe: BackboneSettings, store: Store) -> Path | None:
    """The local path of the recipe's pretrained weights, or None for random initialisation."""
    if not recipe.pretrained:
        return None
    hub_file = _hub_file(recipe)
    if not (hub_file.path if hub_file else str(recipe.weights)).endswith(".safetensors"):
        raise OncoflowError(f"The weights {recipe.weights} are not a .safetensors file. Convert them to one.")
    if hub_file is None:
        return fetch_file(str(recipe.weights), _MAX_BYTES)
    stored_folder = store.find_folder(f"weights/{hub_file.name}")
    return stored_folder / _FILE if stored_folder else _download(hub_file.repository, hub_file.path)


def weights_licence(recipe: BackboneSettings, store: Store) -> str:
    """The licence that the recipe states, or else the one on the model's card on the hub."""
    if recipe.licence or (hub_file := _hub_file(recipe)) is None:
        return recipe.licence or "not stated"
    with suppress(OncoflowError, FileNotFoundError):
        stored_folder = store.find_folder(f"weights/{hub_file.name}")
        card = stored_folder / _CARD if stored_folder else _download(hub_file.repository, _CARD)
        if match := re.search(rb"^license: *([\w.+-]+)", card.read_bytes(), re.MULTILINE):
            return match[1].decode()
    return "not stated"


def weights_digests(recipe: Recipe, store: Store) -> list[str]:
    """The digest of every weights file that the recipe or its search can start from."""
    files = {weights_file(settings, store) for settings in recipe.backbones()}
    return sorted(file_digest(file) for file in files if file)


def store_weights(recipe: Recipe, store: Store) -> list[str]:
    """Copy the hub's weights for a recipe and its search into the store, and return their names."""
    files = sorted({file for settings in recipe.backbones() if settings.pretrained and (file := _hub_file(settings))})
    for file in files:
        store.build(f"weights/{file.name}", partial(_copy_from_hub, file))
    return [file.name for file in files]


def _hub_file(recipe: BackboneSettings) -> _HubFile | None:
    if recipe.weights is None:
        return _HubFile(f"timm/{recipe.backbone}", _FILE, recipe.backbone)
    if not recipe.weights.startswith(_HUB_SCHEME):
        return None
    address = recipe.weights.removeprefix(_HUB_SCHEME)
    if not (match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)", address)):
        raise OncoflowError(f"Write the weights {recipe.weights} as hf://OWNER/NAME, or add /FILE.safetensors to that.")
    return _HubFile(match[1], match[2].lstrip("/") or _FILE, address.replace("/", "--"))


def _copy_from_hub(file: _HubFile, folder: Path) -> None:
    shutil.copyfile(_download(file.repository, file.path), folder / _FILE)
    if not file.repository.startswith("timm/"):
        with suppress(OncoflowError):  # A model need not have a card.
            shutil.copyfile(_download(file.repository, _CARD), folder / _CARD)


@cache
def _download(repository: str, path: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, path), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # A huge HF_HUB_ETAG_TIMEOUT, meant as no limit, overflows the HTTP client's wait for a connection.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)
    try:
        return Path(hf_hub_download(repository, path))
    except Exception:  # The hub's client passes on the errors of whichever HTTP library it uses.
        raise OncoflowError(
            f"Could not download the pretrained weights from huggingface.co/{repository}. Check the name and the "
            "connection, run `oncoflow weights` where there is one, or give a .safetensors file as the candidate's "
            "`weights`."
        ) from None
