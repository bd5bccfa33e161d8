"""Resolves the ways in which users name a model.

A study is the configuration that trains a model, and gives it its name. A bundle is a model's folder, and an export is
a signed archive of one. The gate is the automatic check before a promotion.
"""

import re
from pathlib import Path

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.bundle.manifest import read_bundle
from oncoflow.errors import Denied, OncoflowError
from oncoflow.registry.records import Version
from oncoflow.registry.registry import Registry
from oncoflow.store import Store, open_store

_REFERENCE = re.compile(r"([a-z][a-z0-9-]*)(?:@([0-9a-f]+))?")


def find_version(model: str, store: Store) -> Version:
    """The registered version that a model means, in any of the forms that `find_bundle` takes."""
    if is_location(model):
        manifest, digest = read_bundle(find_bundle(model, store.address))
        if versions := Registry(store, manifest.name).ancestry(digest):
            return versions[0]
        raise OncoflowError(
            f"The store {store.address} has not registered that model. Give the --store that has, or import its export."
        )
    match = _REFERENCE.fullmatch(model)
    if match is None:
        raise OncoflowError(f"{model} is not a bundle's folder, an export, a study's name or name@version. Check it.")
    return Registry(store, match[1]).find(match[2])


def rejection_notice(store: Store, name: str, digest: str) -> str:
    """A warning for users of a bundle that the gate rejected or may have rejected, and otherwise an empty string."""
    try:
        decision = Registry(store, name).rejection(digest)
    except Denied:
        return "These credentials cannot read the registry, so it is not known whether the gate rejected this model."
    if decision is None:
        return ""
    return f"The gate rejected {name}@{decision.version}, so its results should not be relied on. {decision.reason}"


def is_location(model: str) -> bool:
    """Whether a model is given by where it is, and not by its name in a store."""
    return "://" in model or _bundle_folder(model) is not None or _is_export(model)


def is_study_name(model: str) -> bool:
    """Whether a model is given as a study's name alone, which means its champion."""
    return "@" not in model and bool(_REFERENCE.fullmatch(model)) and not is_location(model)


def find_bundle(model: str, store: str) -> Path:
    """The local folder of a model: a study's name, `name@version`, a bundle's folder or address, or an export."""
    if "://" in model:
        from oncoflow.bundle.remote import fetch_bundle

        return fetch_bundle(model)
    if folder := _bundle_folder(model):
        return folder
    if _is_export(model):
        from oncoflow.registry.signed_file import BUNDLE_FOLDER, open_signed

        return open_signed(Path(model))[0] / BUNDLE_FOLDER
    opened = open_store(store)
    return opened.folder(f"bundles/{find_version(model, opened).digest}")


def _bundle_folder(model: str) -> Path | None:
    # A bare name means the champion, even beside a run's --out folder of the same name.
    folders = [Path(model)] if _REFERENCE.fullmatch(model) else [Path(model), Path(model) / "model"]
    return next((folder for folder in folders if (folder / BUNDLE_MANIFEST).is_file()), None)


def _is_export(model: str) -> bool:
    return Path(model).is_file() and not _REFERENCE.fullmatch(model)
