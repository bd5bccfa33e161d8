"""Exports a model version with its model card, evaluations and lineage, and without any patient data.

A bundle is the model's own folder, and a decision records whether the version was promoted.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel

from oncoflow.artifacts.evaluation import EvaluationResult
from oncoflow.artifacts.names import BUNDLE_MANIFEST, METRICS, REPORT, SHARED_REPORT, TRAINING_HASHES
from oncoflow.audit.catalogue import external_validations
from oncoflow.audit.lineage import upstream_steps
from oncoflow.audit.trace import trace
from oncoflow.audit.verify import folder_findings
from oncoflow.bundle.manifest import read_bundle
from oncoflow.data.erasures import ErasureLog
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Version
from oncoflow.registry.history import history, standing
from oncoflow.registry.records import Origin
from oncoflow.registry.signed_file import write_signed
from oncoflow.reports.card import CARD, model_card
from oncoflow.reports.redaction import without_any_image
from oncoflow.store import Store

EXPORT_FILE, FORMAT = "export.json", 1
_PRIVATE_SETTINGS = ("data", "cluster", "monitor", "weights")


class Export(BaseModel):
    """The exported version, then any that it was recalibrated from. The files of each are in a folder `0`, `1`, ..."""

    format: int = FORMAT
    versions: list[Version]


def export_version(store: Store, version: Version, target: Path, key: Ed25519PrivateKey, by: str) -> None:
    """Write a signed file."""
    chain, files = trace(store, version.reference), dict[str, Path | bytes]()
    exported = []
    for number, one in enumerate(chain.versions):
        files |= {f"{number}/{name}": content for name, content in _files_of(store, one)}
        fields = {"origin": _origin(one, chain.decisions, by), "settings": _without_locations(one.settings)}
        lineage = chain.lineage if one is chain.versions[-1] else ""
        exported.append(one.model_copy(update=fields | {"lineage": lineage, "test_set": ""}))
    for address in upstream_steps(store, chain.lineage) if chain.lineage else ():
        files[f"lineage/{address}"] = store.read(f"lineage/{address}") or b""
    write_signed(target, files | {EXPORT_FILE: Export(versions=exported).model_dump_json(indent=1).encode()}, key)


def _files_of(store: Store, version: Version) -> Iterator[tuple[str, Path | bytes]]:
    manifest, _ = read_bundle(bundle := store.folder(f"bundles/{version.digest}"))
    if finding := next(folder_findings(store, version.evaluation, ErasureLog(store)), ""):
        raise OncoflowError(f"The store's {finding} Restore it from a backup before you export.")
    for name in {BUNDLE_MANIFEST, *manifest.files} - {TRAINING_HASHES}:
        yield f"bundle/{name}", bundle / name
    yield f"evaluation/{CARD}", model_card(store, version, hide_private=True).encode()
    evaluations = {"evaluation": version.evaluation}
    evaluations |= {f"validations/{n}": key for n, key in enumerate(external_validations(store, version.digest))}
    for folder, key in evaluations.items():
        metrics = EvaluationResult.model_validate_json(store.read_from(key, METRICS))
        yield f"{folder}/{METRICS}", _shareable(metrics).model_dump_json(indent=2).encode()
        yield f"{folder}/{REPORT}", without_any_image(store.read_from(key, SHARED_REPORT).decode()).encode()


def _shareable(metrics: EvaluationResult) -> EvaluationResult:
    """The metrics without the subgroups of private data, whose names are cells of its sheet."""
    metrics.data.table = ""
    if not metrics.data.public:
        is_named = metrics.data.public_site_names
        metrics.subgroups = {name: value for name, value in metrics.subgroups.items() if name == "site" and is_named}
        if not is_named:
            metrics.outlines_by_site, metrics.patients_by_site = {}, {}
    return metrics


def _origin(version: Version, decisions: list[Decision], by: str) -> Origin:
    """A version that was imported keeps the events of the stores before this one."""
    state, earlier = standing(version, decisions), version.origin.events if version.origin else []
    return Origin(
        reference=version.reference,
        exported=datetime.now(UTC),
        exported_by=by,
        outcome="in use" if state.is_live else state.event.outcome if state.event else "",
        events=[
            *earlier,
            *(
                f"{event.time:%Y-%m-%d %H:%M} UTC, {event.outcome} by {event.by}: {event.reason or event.summary}"
                for event in history(version, decisions)
            ),
        ],
    )


def _without_locations(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_locations(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in _PRIVATE_SETTINGS
    }
