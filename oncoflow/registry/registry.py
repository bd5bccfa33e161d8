"""Model versions, and the decisions that make one of them a study's champion.

A study is the configuration that trains a model, and its champion is the version that is served. A bundle is a
version's exported files.
"""

import hashlib
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from oncoflow.bundle.manifest import link_or_copy, read_bundle
from oncoflow.code_version import code_version
from oncoflow.errors import OncoflowError
from oncoflow.files import copy_folder
from oncoflow.registry.log_lengths import grown_stream_lengths
from oncoflow.registry.records import PIPELINE, Decision, Version, active_promotions
from oncoflow.store import Store
from oncoflow.store.chain import CHECKSUM_MANIFEST

_MIN_DIGEST_DIGITS = 8
_PROMOTING_OUTCOMES = ("promoted", "restored")


class Registry:
    """The versions and decisions of one study. Both are logs that concurrent writers can append to."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._versions, self._decisions = f"models/{name}/versions", f"models/{name}/decisions"

    def versions(self) -> list[Version]:
        """Every version, oldest first."""
        return [Version.model_validate_json(entry) for entry in self.store.entries(self._versions)]

    def decisions(self) -> list[Decision]:
        """Every decision, oldest first."""
        return [Decision.model_validate_json(entry) for entry in self.store.entries(self._decisions)]

    def has_more_decisions(self, count: int) -> bool:
        """Whether there are more decisions than this, at the cost of one read."""
        return self.store.entry(self._decisions, count + 1) is not None

    def ancestry(self, digest: str) -> list[Version]:
        """The version with a digest and, if it is a recalibration, its ancestors. Empty if there is no such version."""
        by_digest, versions = {version.digest: version for version in self.versions()}, []
        while version := by_digest.pop(digest, None):
            versions.append(version)
            digest = version.parent
        return versions

    def last_decision(self, digest: str) -> Decision | None:
        """The newest decision on the version with a digest."""
        return next((decision for decision in reversed(self.decisions()) if decision.digest == digest), None)

    def gate_decision(self, digest: str) -> Decision | None:
        """The gate's newest decision on a version. A person who overrules it does not replace it."""
        decisions = (one for one in reversed(self.decisions()) if one.digest == digest and one.outcome != "reverted")
        return next((one for one in decisions if one.by == PIPELINE or one.outcome == "rejected"), None)

    def rejection(self, digest: str) -> Decision | None:
        """The gate's rejection of a version, except while a person has overruled it and the version is in use."""
        if (decision := self.gate_decision(digest)) is None or decision.outcome != "rejected":
            return None
        is_in_use = (promotion := self.promotion()) is not None and promotion.digest == digest
        return None if is_in_use and self.last_decision(digest) != decision else decision

    def champion(self) -> Version | None:
        """The version that was promoted last."""
        promotion = self.promotion()
        return self.versions()[promotion.version - 1] if promotion else None

    def promotion(self) -> Decision | None:
        """The decision that promoted the champion."""
        return next(reversed(active_promotions(self.decisions())), None)

    def find(self, version: str | None) -> Version:
        """A version by number or by the start of its digest or, given None, the champion."""
        versions = self.versions()
        if not versions:
            raise OncoflowError(
                f"The store {self.store.address} has no model {self.name}. Train one with `oncoflow run {self.name}`, "
                "or give the right --store or a bundle's folder."
            )
        if version is None:
            if champion := self.champion():
                return champion
            raise OncoflowError(
                f"No version of {self.name} has been promoted; `oncoflow models {self.name}` says why. "
                f"To use one anyway, name it, as in {versions[-1].reference}."
            )
        for registered in versions:
            if version == str(registered.number) or (
                len(version) >= _MIN_DIGEST_DIGITS and registered.digest.startswith(version)
            ):
                return registered
        raise OncoflowError(f"There is no {self.name}@{version}. `oncoflow models {self.name}` lists the versions.")

    def register(self, bundle: Path, evaluation: str, settings: dict[str, Any], **source: Any) -> Version:
        """Store a bundle permanently as the next version. A bundle that is already registered keeps its number."""
        _, digest = read_bundle(bundle)
        self.store.build(f"bundles/{digest}", partial(copy_folder, bundle, copy=link_or_copy))
        evaluation_digest = hashlib.sha256(self.store.read_from(evaluation, CHECKSUM_MANIFEST)).hexdigest()
        fields = {"name": self.name, "digest": digest, "evaluation": evaluation, "evaluation_digest": evaluation_digest}
        fields |= {"code_version": code_version(), **source}
        while True:
            versions = self.versions()
            if existing := next((version for version in versions if version.digest == digest), None):
                return existing
            version = Version.model_validate(fields | {"number": len(versions) + 1, "settings": settings})
            if self.store.append(self._versions, len(versions), version.model_dump_json().encode()):
                return version

    def decide(self, decision: Decision) -> Decision:
        """Record a decision, unless it repeats the latest one. Returns the decision as it is recorded.

        A promotion is valid only against the champion that it was compared with. If another version has become the
        champion meanwhile, it is recorded as `held`.
        """
        while True:
            decisions = self.decisions()
            champion = next(reversed(active_promotions(decisions)), None)
            if repeated := _repeated(decisions, decision):
                return repeated
            entry = decision.model_copy(update={"time": datetime.now(UTC)})
            if (
                decision.outcome in _PROMOTING_OUTCOMES
                and champion
                and champion.version not in (decision.replaces, decision.version)
            ):
                reason = f"{self.name}@{champion.version} became the champion meanwhile."
                entry = entry.model_copy(update={"outcome": "held", "reason": reason})
            if entry.outcome in (*_PROMOTING_OUTCOMES, "reverted"):
                known_lengths = {
                    stream: count for earlier in decisions for stream, count in (earlier.predictions or {}).items()
                }
                entry.predictions = grown_stream_lengths(self.store, self.name, known_lengths)
            if self.store.append(self._decisions, len(decisions), entry.model_dump_json().encode()):
                return entry

    def unless_repeated(self, decision: Decision) -> Decision:
        """The recorded decision that `decision` repeats or, if there is none, `decision` itself."""
        return _repeated(self.decisions(), decision) or decision

    def revert(self, promotion: Decision, reason: str) -> None:
        """Undo a promotion that did not go live."""
        fields = promotion.model_dump(include={"version", "digest", "run"})
        self.decide(Decision(outcome="reverted", by=PIPELINE, reason=reason, **fields))


def _repeated(decisions: list[Decision], decision: Decision) -> Decision | None:
    is_promotion = decision.outcome in _PROMOTING_OUTCOMES
    earlier = (
        active_promotions(decisions)
        if is_promotion
        else [recorded for recorded in decisions if recorded.digest == decision.digest]
    )
    ignored = {"time", "run", "predictions", *(["replaces"] if is_promotion else [])}
    is_repeat = earlier and earlier[-1].model_dump(exclude=ignored) == decision.model_dump(exclude=ignored)
    return earlier[-1] if is_repeat else None
