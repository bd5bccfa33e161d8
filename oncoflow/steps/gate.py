"""The one decision that is made on test groups: whether a registered version should become champion."""

from pathlib import Path
from typing import Any, NamedTuple

from oncoflow import runs
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import Model
from oncoflow.cluster.environment import pod_namespace
from oncoflow.data.cohort import find_cohort, find_overlap
from oncoflow.data.ingest import Ingested
from oncoflow.data.plan import FINAL
from oncoflow.data.table import Record
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.floors import shortfalls
from oncoflow.evaluation.metrics import named
from oncoflow.evaluation.paired import Difference, differences
from oncoflow.evaluation.scoring import Scored, outcomes_of, score_rows
from oncoflow.registry import PIPELINE, Decision, Registry, Version, standing
from oncoflow.reports.tables import read_metrics
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Gate, Study


class Contest(Record):
    """Two models on the test groups that neither has learnt from. Without a cancer among them, it has no figures."""

    images: int
    groups: int
    differences: dict[str, Difference]
    doubts: list[str] = []


class Verdict(NamedTuple):
    outcome: Any
    reason: str
    evidence: dict[str, Any] = {}


def gate(study: Study, store: Store, candidate: str, plan_key: str, evaluation_key: str) -> Decision:
    """The pipeline's decision on the version with a digest. It is not recorded until `promote`."""
    registry = Registry(store, study.name)
    version, decisions = registry.find(candidate), registry.decisions()
    champion = next(reversed(standing(decisions)), None)
    deployment = study.cluster.model_dump() if study.cluster and pod_namespace() else None
    if deployment and not (champion and champion.deployment and champion.digest != candidate):
        deployment["serving"]["canary_percent"] = 100  # No other model could take the rest.
    is_champion = champion is not None and champion.digest == candidate
    own = [found.outcome for found in decisions if found.digest == candidate]

    if champion and is_champion:
        if deployment is None or _serving(deployment) == _serving(champion.deployment):
            return champion
        verdict = Verdict("promoted", "It was the champion already, and its images or serving settings have changed.")
    elif missed := read_metrics(store.folder(evaluation_key))["shortfalls"]:
        verdict = Verdict("rejected", f"Its {'; its '.join(missed)}.")
    elif deployment is None and any(found.deployment for found in decisions):
        verdict = Verdict(
            "held", "It meets the floors. The study runs on a cluster, which a local run does not change."
        )
    elif champion is None:
        verdict = Verdict("promoted", "It is the study's first model to meet the floors.")
    elif own.count("promoted") > own.count("reverted"):
        verdict = Verdict("held", "It has been the champion and was replaced, so only a person can bring it back.")
    else:
        on_test = _contest_on_test(store, plan_key, candidate, champion.digest)
        verdict = against(f"{study.name}@{champion.version}", on_test, study)
    if verdict.outcome == "promoted" and deployment and study.gate.approval:
        verdict = verdict._replace(outcome="passed")
    return registry.unless_repeated(
        Decision(
            **verdict._asdict(),
            version=version.number,
            digest=candidate,
            by=PIPELINE,
            replaces=champion.version if champion else None,
            run=runs.current(),
            deployment=deployment,
        )
    )


def disqualification(registry: Registry, version: Version) -> str:
    """Why a version cannot pass, whatever the champion: it misses the floors, or comes from a rejected version."""
    ancestry = registry.ancestry(version.digest)
    for parent in ancestry[1:]:
        if (decision := registry.last_decision(parent.digest)) and decision.outcome == "rejected":
            return f"It is a recalibration of {parent.reference}, which was rejected. {decision.reason}"
    missed = shortfalls(read_metrics(registry.store.folder(version.evaluation)), Gate(**ancestry[-1].settings["gate"]))
    return f"Its {'; its '.join(missed)}." if missed else ""


def contest(ours: Manifest, first: list[Scored], theirs: Manifest, second: list[Scored]) -> Contest:
    """Two models' results on the same rows."""
    found = {}
    is_comparable = (set(ours.classes), set(ours.cancer)) == (set(theirs.classes), set(theirs.cancer))
    if is_comparable and any(item.row.label in ours.cancer for item in first):
        champion = outcomes_of(second, theirs.classes, ours.cancer).in_order(ours.classes)
        found = differences(outcomes_of(first, ours.classes, ours.cancer), champion)
    return Contest(images=len(first), groups=len({item.row.group for item in first}), differences=found)


def _contest_on_test(store: Store, plan_key: str, candidate: str, champion: str) -> Contest:
    def build(folder: Path) -> None:
        plan = load_plan(store, plan_key)
        ours, theirs = (Model(store.folder(f"bundles/{found}")) for found in (candidate, champion))
        sketches = Ingested(plan.table.key, store.folder(plan.table.key)).sketches
        # The candidate learnt from this plan's other splits, so only the champion can have met its test groups.
        overlap = find_overlap(find_cohort(store, theirs.manifest.name, champion), plan.table, sketches, store, "test")
        rows = [row for at in plan.round(FINAL).held_out if (row := plan.table.rows[at]).path not in overlap.reasons]
        found = contest(ours.manifest, score_rows(ours, rows, store), theirs.manifest, score_rows(theirs, rows, store))
        found.model_copy(update={"doubts": overlap.doubts}).save(folder / "contest.json")

    key = f"work/contests/{digest(plan_key, candidate, champion, code_digest())[:32]}"
    return Contest.load(store.build(key, build) / "contest.json")


def against(champion: str, contest: Contest, study: Study) -> Verdict:
    """The verdict of the champion–challenger test."""
    if contest.doubts:
        said = f"It meets the floors, but {champion} may have learnt from the test images, and stays champion."
        return Verdict("held", " ".join([said, *contest.doubts]))
    margin = study.gate.margin
    if not contest.differences:
        return Verdict(
            "held",
            f"It meets the floors, but there is too little data to tell it from {champion}, which stays champion: "
            "the two share no test cancer that neither has learnt from, or differ in their classes.",
        )
    evidence = contest.model_dump(exclude={"doubts"}) | {"champion": champion, "margin": margin}
    figures = "; ".join(
        f"{named(name)} {found.candidate:.3f} against {found.champion:.3f}, "
        f"difference between {found.lower:+.3f} and {found.upper:+.3f}"
        for name, found in contest.differences.items()
    )
    grounds = f"on {contest.images:,} images that neither has learnt from ({figures})"
    if all(found.lower > -margin for found in contest.differences.values()):
        return Verdict("promoted", f"It is not worse than {champion} by {margin:g} or more, {grounds}.", evidence)
    if any(found.upper < 0 and found.lower <= -margin for found in contest.differences.values()):
        return Verdict("rejected", f"It is worse than {champion}, {grounds}.", evidence)
    said = f"There is too little data to tell whether it is within {margin:g} of {champion}, {grounds}."
    return Verdict("held", f"{said} {champion} stays champion.", evidence)


def _serving(deployment: dict[str, Any] | None) -> object:
    """What a deployment's pods depend on. A person may have changed the canary's share since."""
    unused = {"images": {"components"}, "serving": {"canary_percent", "ready_seconds"}}
    return deployment and Cluster(**deployment).model_dump(include={"images", "pull_secret", "serving"}, exclude=unused)
