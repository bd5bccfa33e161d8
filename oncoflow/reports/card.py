"""The model card of a version, written from the store's records as they stand."""

import re
from collections.abc import Sequence
from typing import Any

from oncoflow.artifacts.credit import Credit
from oncoflow.artifacts.evaluation import DataSummary, read_evaluation
from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.audit.catalogue import external_validations
from oncoflow.audit.changes import changes_of_version
from oncoflow.bundle.manifest import Manifest
from oncoflow.data.erasures import ErasureLog
from oncoflow.explain.methods import TITLES
from oncoflow.registry import Registry, Version
from oncoflow.registry.history import history, standing
from oncoflow.reports.pages import render
from oncoflow.store import Store

CARD = "model-card.md"


def model_card(store: Store, version: Version, *, hide_private: bool = False, alerts: Sequence[str] = ()) -> str:
    """The card in Markdown. With `hide_private`, a card of private data omits the subgroups, which name sites."""
    registry, metrics = Registry(store, version.name), read_evaluation(store.folder(version.evaluation))
    test_set_uses = [other.number for other in registry.versions() if other.test_set == version.test_set]
    manifest = Manifest.model_validate_json(store.read_from(f"bundles/{version.digest}", BUNDLE_MANIFEST))
    # A bundle of 0.2.0 or earlier does not cite its datasets, but the evaluations of its parent versions do.
    ancestor_credits: list[DataSummary | dict[str, Any]] = [
        read_evaluation(store.folder(ancestor.evaluation)).data for ancestor in registry.ancestry(version.parent)
    ]
    if version.parent and not ancestor_credits:
        ancestor_credits = [
            dict(Credit(**manifest.provenance.get("data") or {})) | {"sources": manifest.provenance.get("sources")}
        ]
    # `standing` is the version's promotion status, and `erasures` are deletions of patients that it was trained on.
    return render(
        "card.md",
        v=version,
        manifest=manifest,
        ancestor_credits=ancestor_credits[::-1],
        m=metrics,
        alerts=alerts,
        events=history(version, decisions := registry.decisions()),
        standing=standing(version, decisions),
        validations=external_validations(store, version.digest).values(),
        changes=changes_of_version(store, version),
        erasures=[one for one in ErasureLog(store).erasures if version.reference in one.versions],
        test_set_uses=test_set_uses,
        titles=TITLES,
        show_private=metrics.data.public or not hide_private,
        text=_escape_markdown,
    )


def _escape_markdown(value: object) -> str:
    """User-supplied text on one line, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(str(value).split()))
