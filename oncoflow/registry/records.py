"""The records of the model registry: versions, and the decisions on whether to promote them."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

PIPELINE = "pipeline"


class RegistryRecord(BaseModel):
    """A write-once record of the registry."""

    format: int = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Origin(BaseModel):
    """Where an imported version comes from: its name, status and history there, and its `signer`'s fingerprint."""

    reference: str
    exported: datetime
    exported_by: str
    outcome: str
    events: list[str]
    signer: str = ""


class Version(RegistryRecord):
    """A registered bundle (an exported model), its evaluation, and the study (run configuration) that made it.

    Versions with the same `test_set` were tested on the same test split. `lineage` is the address of the evaluation
    step's lineage record. A recalibration has neither, and has the digest of its `parent`.
    """

    name: str
    number: int
    digest: str
    evaluation: str
    evaluation_digest: str
    settings: dict[str, Any]
    code_version: str
    run: str = ""
    lineage: str = ""
    test_set: str = ""
    parent: str = ""
    origin: Origin | None = Field(default=None, exclude_if=lambda origin: origin is None)

    @property
    def reference(self) -> str:
        """How commands name this version."""
        return f"{self.name}@{self.number}"


class Decision(RegistryRecord):
    """What was decided about a version, by whom and why.

    `promoted` and `restored` make it the champion in place of `replaces`; `reverted` undoes a promotion that
    did not go live. `passed` waits for a person's approval, and `held` for a person's judgement. `deployment`
    holds the study's `cluster` section if the decision was made on one. A change of champion has `predictions`: the
    length, at that moment, of each stream of the prediction log that had grown since the previous change. Each
    serving process writes its own stream.
    """

    outcome: Literal["promoted", "restored", "reverted", "passed", "rejected", "held"]
    version: int
    digest: str
    by: str
    reason: str
    replaces: int | None = None
    run: str = ""
    evidence: dict[str, Any] = {}
    deployment: dict[str, Any] | None = None
    predictions: dict[str, int] | None = None


def active_promotions(decisions: list[Decision]) -> list[Decision]:
    """The promotions that have not been undone, oldest first. The last one is that of the champion."""
    promotions: list[Decision] = []
    for decision in decisions:
        indices = [index for index, promotion in enumerate(promotions) if promotion.version == decision.version]
        if decision.outcome == "promoted":
            promotions.append(decision)
        elif decision.outcome == "restored" and indices:
            promotions[indices[-1] :] = [decision]
        elif decision.outcome == "reverted" and indices:
            del promotions[indices[-1]]
    return promotions
