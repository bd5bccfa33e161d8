"""Resolves the ways in which users name a model."""

import re
from pathlib import Path

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.errors import Denied, OncoflowError
from oncoflow.registry.records import Version
from oncoflow.registry.registry import Registry
from oncoflow.store import Store, open_store

_REFERENCE = re.compile(r"([a-z][a-z0-9-]*)(?:@([0-9a-f]+))?")


def find_version(reference: str, store: Store) -> Version:
    """The version that `name`, `name@number` or `name@digest` means."""
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise OncoflowError(f"{reference} is not a bundle's folder, a study's name or name@version. Check it.")
    return Registry(store, match[1]).find(match[2])


def rejection_notice(store: Store, name: str, digest: str) -> str:
    """A warning for users of a bundle that the gate rejected or may have rejected, and otherwise an empty string."""
    try:
        decision = Registry(store, name).last_decision(digest)
    except Denied:
        return "These credentials cannot read the registry, so it is not known whether the gate rejected this model."
    if decision is None or decision.outcome != "rejected":
        return ""
    return f"The gate rejected {name}@{decision.version}, so its results should not be relied on. {decision.reason}"


def is_study_name(model: str) -> bool:
    """Whether a model is given as a study's name alone, which means its champion."""
    return "@" not in model and bool(_REFERENCE.fullmatch(model)) and not (Path(model) / BUNDLE_MANIFEST).is_file()


def find_bundle(model: str, store: str) -> Path:
    """The local folder of a model given as a study's name, `name@version`, or a bundle's folder or address."""
    if "://" in model:
        from oncoflow.bundle.remote import fetch_bundle

        return fetch_bundle(model)
    for folder in (Path(model), Path(model) / "model"):
        # A bare name means the champion, even beside a run's --out folder of the same name.
        if (folder / BUNDLE_MANIFEST).is_file() and (folder == Path(model) or not _REFERENCE.fullmatch(model)):
            return folder
    opened = open_store(store)
    return opened.folder(f"bundles/{find_version(model, opened).digest}")
