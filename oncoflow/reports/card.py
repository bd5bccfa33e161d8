"""The model card of a version, written from the store's records as they stand."""

import re

from oncoflow.artifacts.evaluation import Credit, read_evaluation
from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.bundle.manifest import Manifest
from oncoflow.explain.methods import TITLES
from oncoflow.registry import Registry, Version
from oncoflow.reports.pages import render
from oncoflow.store import Store

CARD = "model-card.md"


def model_card(store: Store, version: Version, *, shared: bool = False) -> str:
    """The card in Markdown. A `shared` one of private data leaves out the subgroups, which name sites."""
    registry, metrics = Registry(store, version.name), read_evaluation(store.folder(version.evaluation))
    uses = [found.number for found in registry.versions() if found.test_set == version.test_set]
    manifest = Manifest.model_validate_json(store.read_from(f"bundles/{version.digest}", BUNDLE_MANIFEST))
    # A bundle of 0.2.0 or earlier does not credit its data itself, but the evaluations of its ancestors do.
    earlier: list[Credit] = [
        read_evaluation(store.folder(found.evaluation)).data for found in registry.ancestry(version.parent)
    ]
    if version.parent and not earlier:
        earlier = [Credit(**manifest.provenance.get("data") or {})]
    return render(
        "card.md",
        v=version,
        manifest=manifest,
        earlier=earlier[::-1],
        m=metrics,
        decisions=[found for found in registry.decisions() if found.version == version.number],
        uses=uses,
        titles=TITLES,
        reveal=metrics.data.public or not shared,
        text=_as_text,
    )


def _as_text(value: object) -> str:
    """Users' words, which Markdown must not read as marks."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(str(value).split()))
