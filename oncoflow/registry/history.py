"""The promotion history of one model version, and its present status, in words for an auditor."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from oncoflow.registry.records import PIPELINE, Decision, Version, active_promotions

_OWN_EVENTS = {
    "rejected": "It was rejected",
    "held": "It was held back for a person to judge",
    "passed": "It passed the checks, and waits for a person's approval",
    "reverted": "It failed to start, and was withdrawn",
    "promoted": "It was put into use",
}


@dataclass(frozen=True)
class Event:
    """A decision as it concerns one version. `outcome` may also be `rolled back` or `replaced`."""

    outcome: str
    summary: str
    time: datetime
    by: str
    reason: str

    @property
    def decider(self) -> str:
        """Who decided, in words."""
        return "the pipeline's automatic checks" if self.by == PIPELINE else self.by


@dataclass(frozen=True)
class Standing:
    """Whether a version is the champion, and the event that made it so, if there is one."""

    is_live: bool
    event: Event | None
    champion: int | None


def history(version: Version, decisions: Sequence[Decision]) -> list[Event]:
    """A version's events, oldest first. The reason for a rollback belongs to the version that was withdrawn."""
    events = []
    for decision in decisions:
        other, reason = f"{version.name}@{decision.version}", decision.reason
        if decision.version == version.number and decision.outcome == "restored":
            summary = f"It was put back into use, in place of {version.name}@{decision.replaces}"
            events.append(Event("restored", summary, decision.time, decision.by, ""))
        elif decision.version == version.number:
            events.append(Event(decision.outcome, _OWN_EVENTS[decision.outcome], decision.time, decision.by, reason))
        elif decision.replaces == version.number and decision.outcome == "restored":
            summary = f"It was rolled back, and {other} took its place"
            events.append(Event("rolled back", summary, decision.time, decision.by, reason))
        elif decision.replaces == version.number and decision.outcome == "promoted":
            events.append(Event("replaced", f"It was replaced by {other}", decision.time, decision.by, ""))
    return events


def standing(version: Version, decisions: Sequence[Decision]) -> Standing:
    """Where a version stands. A rollback or a replacement outweighs any later verdict of the automatic checks."""
    champion = next((promotion.version for promotion in reversed(active_promotions(list(decisions)))), None)
    is_live, events = champion == version.number, history(version, decisions)
    outcomes = ("promoted", "restored") if is_live else ("rolled back", "replaced", "reverted")
    deciding = [event for event in events if event.outcome in outcomes] or events
    return Standing(is_live, deciding[-1] if deciding else None, champion)
