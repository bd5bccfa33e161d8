"""Checks every digest and hash chain in a store. Only `work/`, whose contents can be recomputed, is skipped.

A bundle is an exported model, and a decision records whether one was promoted. An erasure is the deletion of a
patient's data on request. A stream is one process's prediction log, whose entries are loose until they are archived.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from oncoflow.artifacts.names import BUNDLE_MANIFEST, TRAINING_HASHES
from oncoflow.audit import runs
from oncoflow.audit.chains import log_findings, stream_findings
from oncoflow.audit.lineage import read_step
from oncoflow.audit.trace import training_images
from oncoflow.bundle.manifest import Manifest
from oncoflow.data.erasures import ErasureLog
from oncoflow.images.decode import decode, is_whole_png
from oncoflow.images.errors import UnreadableImage
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.registry import Registry
from oncoflow.store import Store
from oncoflow.store.chain import CHECKSUM_MANIFEST, StoreDamaged, checksum_manifest
from oncoflow.store.packs import Streams, stream_logs
from oncoflow.store.pseudonyms import key_is_intact

_LOG_AREAS = ("models", "splits", "runs", "monitoring", "erasures", "archives")
_READ_THREADS = 8


class Verification:
    """`findings` names each thing that changed; `counts` says how many things of each kind were checked."""

    def __init__(self, store: Store) -> None:
        self._store, self._loose = store, dict[str, list[str]]()
        self.counts: Counter[str] = Counter()
        self.findings: list[str] = []
        self.erasures: ErasureLog | None = None
        with suppress(StoreDamaged):  # The check of the logs names the damage.
            self.erasures = ErasureLog(store)
        self._check_each("images", store.names("images"), self._check_image)
        self._check_each("bundles", store.names("bundles"), self._check_bundle)
        for area in ("evaluations", "tables", "weights", "cases"):
            self._check_each(area, store.names(area), partial(self._check_folder, area))
        self._check_each("lineage records", store.names("lineage"), self._check_step)
        self._check_each("keys", sorted({name.partition(".")[0] for name in store.names("secrets")}), self._check_key)
        self._check_each("logs", [log for area in _LOG_AREAS for log in self._logs(area)], partial(log_findings, store))
        self._check_each("days of predictions", self._days_of_streams(), self._check_streams)
        self._check_each("studies", store.names("models"), self._check_references)
        self.findings = list(dict.fromkeys(self.findings))

    def _check_each(self, kind: str, names: list[str], check: Callable[[str], Iterator[str]]) -> None:
        def findings(name: str) -> list[str]:
            problems: list[str] = []
            try:
                problems.extend(check(name))
            except StoreDamaged as damage:
                problems.append(damage.finding)
            return problems

        self.counts[kind] = len(names)
        for item_findings in track(thread_map(findings, names, _READ_THREADS), f"Checking {kind}", len(names)):
            self.findings += item_findings

    def _check_image(self, name: str) -> Iterator[str]:
        """An image is named by the digest of its file or, if only its pixels were stored, by that of its pixels."""
        data = self._store.read(f"images/{name}") or b""
        if self.erasures and self.erasures.is_finished and self.erasures.covers(name):
            yield f"images/{name} was erased, and is back. `oncoflow gc` erases it again."
        with suppress(UnreadableImage):
            if hashlib.sha256(data).hexdigest() == name or (is_whole_png(data) and decode(data).digest == name):
                return
        yield f"images/{name} has changed."

    def _check_bundle(self, name: str) -> Iterator[str]:
        if (actual := self._store.digests(key := f"bundles/{name}")) is None:
            return  # The upload was interrupted. If a version cites it, `_check_references` reports that.
        if actual.pop(BUNDLE_MANIFEST, None) != name:
            yield f"{key}/{BUNDLE_MANIFEST} has changed or is missing."
        else:
            expected = Manifest.model_validate_json(self._store.read_from(key, BUNDLE_MANIFEST))
            is_imported = any(v.origin and v.digest == name for v in Registry(self._store, expected.name).versions())
            if is_imported and TRAINING_HASHES not in actual:
                expected.files.pop(TRAINING_HASHES, None)
            yield from _differences(key, expected.files, actual)

    def _check_folder(self, area: str, name: str) -> Iterator[str]:
        return folder_findings(self._store, f"{area}/{name}", self.erasures)

    def _check_step(self, address: str) -> Iterator[str]:
        for source in read_step(self._store, address).inputs:
            if self._store.read(f"lineage/{source.step}") is None:
                yield f"lineage/{source.step} is missing."

    def _check_key(self, name: str) -> Iterator[str]:
        if not key_is_intact(self._store, name):
            yield f"secrets/{name}.key or its check has changed."

    def _logs(self, area: str) -> list[str]:
        """The logs under a top-level folder of the store, including those of which only anchors remain.

        An anchor is a marker under `witnesses/` that an entry was written, so that its deletion can be detected.
        """
        names = self._store.names
        roots = (area, f"witnesses/{area}")
        return sorted(
            {f"{area}/{owner}/{log}" for root in roots for owner in names(root) for log in names(f"{root}/{owner}")}
        )

    def _days_of_streams(self) -> list[str]:
        """Each log of predictions or diagnoses with each day on which one of its streams began, as `name/day`."""
        days = []
        for name in stream_logs(self._store):
            streams = Streams(self._store, name)
            loose = streams.loose_by_day()
            self._loose |= {f"{name}/{day}": names for day, names in loose.items()}
            days += [f"{name}/{day}" for day in sorted({*loose, *streams.days()})]
        return days

    def _check_streams(self, name_and_day: str) -> Iterator[str]:
        name, _, day = name_and_day.rpartition("/")
        return stream_findings(Streams(self._store, name), day, self._loose.get(name_and_day, []))

    def _check_references(self, name: str) -> Iterator[str]:
        store, registry = self._store, Registry(self._store, name)
        decisions, versions, images = registry.decisions(), registry.versions(), set(store.names("images"))
        for version in versions:
            for key, file, expected in (
                (f"bundles/{version.digest}", BUNDLE_MANIFEST, version.digest),
                (version.evaluation, CHECKSUM_MANIFEST, version.evaluation_digest),
            ):
                if hashlib.sha256(store.read_from(key, file)).hexdigest() != expected:
                    yield f"{key}/{file} has changed or is missing."
            if not any(finding.startswith(version.evaluation) for finding in self.findings) and (
                evaluation := store.find_folder(version.evaluation)
            ):
                rows = training_images(evaluation)
                cited = {image for row in rows for image in (row.get("stored", row["sha256"]), *row["masks"].split())}
                yield from (f"images/{lost} is missing." for lost in sorted(cited - images))
            outcome = runs.find_outcome(store, version.run)
            for address in filter(None, (version.lineage, outcome.lineage if outcome else "")):
                read_step(store, address)
        for decision in decisions:
            if decision.digest not in [version.digest for version in versions]:
                yield f"models/{name}/versions lacks version {decision.version}, which a decision cites."


def folder_findings(
    store: Store, key: str, erasures: ErasureLog | None, *, is_redacting: bool = False
) -> Iterator[str]:
    """How a folder differs from its checksum manifest, other than by the redactions that erasures recorded.

    While an erasure is under way, a file may also be as it was before a redaction.
    """
    if (actual := store.digests(key)) is None:
        return
    manifest = store.read_from(key, CHECKSUM_MANIFEST)
    written = dict(re.findall(r'"([^"]+)":"([0-9a-f]{64})"', manifest.decode(errors="replace")))
    for name, digests in erasures.rewrites(key).items() if erasures else ():
        is_settled = erasures and erasures.is_finished and not is_redacting
        allowed = digests[-1:] if is_settled else [written.get(name, ""), *digests]
        if name in actual:
            actual[name] = written.get(name, "") if actual[name] in allowed else ""
    if manifest != checksum_manifest(actual):
        actual.pop(CHECKSUM_MANIFEST, None)
        yield from list(_differences(key, written, actual)) or [f"{key}/{CHECKSUM_MANIFEST} has changed."]


def _differences(key: str, expected: dict[str, str], actual: dict[str, str]) -> Iterator[str]:
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) != actual.get(name):
            problem = "is missing" if name not in actual else "has changed" if name in expected else "was added"
            yield f"{key}/{name} {problem}."
