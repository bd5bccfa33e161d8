"""The one decision that is made on test groups: whether a registered version should become champion."""

from pathlib import Path
from typing import Any, NamedTuple

from oncoflow import runs
from oncoflow.bundle.model import Model
from oncoflow.cluster.environment import pod_namespace
from oncoflow.data.plan import FINAL
from oncoflow.data.table import Record
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.metrics import named
from oncoflow.evaluation.paired import Difference, differences
from oncoflow.evaluation.scoring import outcomes_of, score_rows
from oncoflow.registry import PIPELINE, Decision, Registry, standing
from oncoflow.reports.tables import read_metrics
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study


class Contest(Record):
    """Two models on the test groups that neither has learnt from. Without a cancer among them, it has no figures."""

    images: int
    groups: int
    differences: dict[str, Difference]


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
    elif shortfalls := read_metrics(store.folder(evaluation_key))["shortfalls"]:
        verdict = Verdict("rejected", f"Its {'; its '.join(shortfalls)}.")
    elif deployment is None and any(found.deployment for found in decisions):
        verdict = Verdict(
            "held", "It meets the floors. The study runs on a cluster, which a local run does not change."
        )
    elif champion is None:
        verdict = Verdict("promoted", "It is the study's first model to meet the floors.")
    elif own.count("promoted") > own.count("reverted"):
        verdict = Verdict("held", "It has been the champion and was replaced, so only a person can bring it back.")
    else:
        verdict = _against(
            f"{study.name}@{champion.version}", _contest(store, plan_key, candidate, champion.digest), study
        )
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


def _contest(store: Store, plan_key: str, *digests: str) -> Contest:
    def build(folder: Path) -> None:
        plan, models = load_plan(store, plan_key), [Model(store.folder(f"bundles/{found}")) for found in digests]
        learnt = set().union(*(model.groups_seen(plan.table.rows) for model in models))
        rows = [row for at in plan.round(FINAL).held_out if (row := plan.table.rows[at]).group not in learnt]
        ours, theirs = (model.manifest for model in models)
        if (set(ours.classes), set(ours.cancer)) != (set(theirs.classes), set(theirs.cancer)):
            rows = []
        found = {}
        if any(row.label in ours.cancer for row in rows):
            first, second = (outcomes_of(score_rows(m, rows, store), m.manifest.classes, ours.cancer) for m in models)
            found = differences(first, second.in_order(ours.classes))
        Contest(images=len(rows), groups=len({row.group for row in rows}), differences=found).save(
            folder / "contest.json"
        )

    return Contest.load(
        store.build(f"work/contests/{digest(plan_key, digests, code_digest())[:32]}", build) / "contest.json"
    )


def _against(champion: str, contest: Contest, study: Study) -> Verdict:
    margin = study.gate.margin
    if not contest.differences:
        return Verdict(
            "held",
            f"It meets the floors, but there is too little data to tell it from {champion}, which stays champion: "
            "the two share no test cancer that neither has learnt from, or differ in their classes.",
        )
    evidence = contest.model_dump() | {"champion": champion, "margin": margin}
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
