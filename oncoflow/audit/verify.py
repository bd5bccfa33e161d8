"""Checks every digest and hash chain in a store. Only `work/`, whose contents can be recomputed, is skipped."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.audit import runs
from oncoflow.audit.lineage import read_step
from oncoflow.audit.trace import training_images
from oncoflow.bundle.manifest import Manifest
from oncoflow.images.decode import decode, is_whole_png
from oncoflow.images.errors import UnreadableImage
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.registry import Registry
from oncoflow.store import Store
from oncoflow.store.chain import CHECKSUM_MANIFEST, LogEntry, StoreDamaged, checksum_manifest, entry_key
from oncoflow.store.pseudonyms import key_is_intact

_LOG_AREAS = ("models", "splits", "runs", "predictions", "monitoring")
_READ_THREADS = 8


class Verification:
    """`findings` names each thing that changed; `counts` says how many things of each kind were checked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.counts: Counter[str] = Counter()
        self.findings: list[str] = []
        self._check_each("images", store.names("images"), self._check_image)
        self._check_each("bundles", store.names("bundles"), self._check_bundle)
        for area in ("evaluations", "weights", "cases"):
            self._check_each(area, store.names(area), partial(self._check_folder, area))
        self._check_each("lineage records", store.names("lineage"), self._check_step)
        self._check_each("keys", sorted({name.partition(".")[0] for name in store.names("secrets")}), self._check_key)
        self._check_each("logs", [log for area in _LOG_AREAS for log in self._logs(area)], self._check_log)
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
            yield from _differences(
                key, Manifest.model_validate_json(self._store.read_from(key, BUNDLE_MANIFEST)).files, actual
            )

    def _check_folder(self, area: str, name: str) -> Iterator[str]:
        if (actual := self._store.digests(key := f"{area}/{name}")) is None:
            return
        manifest = self._store.read_from(key, CHECKSUM_MANIFEST)
        if manifest != checksum_manifest(actual):
            actual.pop(CHECKSUM_MANIFEST, None)
            expected = dict(re.findall(r'"([^"]+)":"([0-9a-f]{64})"', manifest.decode(errors="replace")))
            yield from list(_differences(key, expected, actual)) or [f"{key}/{CHECKSUM_MANIFEST} has changed."]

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

    def _check_log(self, log: str) -> Iterator[str]:
        anchors = self._store.anchors(log)  # Read before the entries, since a running server may add to both.
        names = self._store.names(log)
        numbers = {int(match[1]) for name in names if (match := re.fullmatch(r"(\d{6})\.jsonl", name))}
        if len(numbers) < len(names):
            yield f"{log} holds {len(names) - len(numbers)} file(s) that are not its entries."
        missing = [n for n in range(1, max({0, *numbers, *(n for n, _ in anchors)}) + 1) if n not in numbers]
        if missing:
            yield f"{entry_key(log, missing[0])} is missing" + (
                f", and {len(missing) - 1} more." if missing[1:] else "."
            )
        digests = {0: ""}
        for number in sorted(numbers):
            key = entry_key(log, number)
            try:
                entry = LogEntry.from_bytes(key, self._store.read(key) or b"")
            except StoreDamaged as damage:
                yield damage.finding
                continue
            if entry.previous != digests.get(number - 1, entry.previous):
                yield f"{entry_key(log, max(number - 1, 1))} was replaced: the next entry follows another."
            digests[number] = entry.digest
        for number, digest_prefix in anchors:
            if not digests.get(number, digest_prefix).startswith(digest_prefix):
                yield f"{entry_key(log, number)} was replaced."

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


def _differences(key: str, expected: dict[str, str], actual: dict[str, str]) -> Iterator[str]:
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) != actual.get(name):
            problem = "is missing" if name not in actual else "has changed" if name in expected else "was added"
            yield f"{key}/{name} {problem}."
