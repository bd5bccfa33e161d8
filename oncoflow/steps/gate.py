"""The one decision that is made on test groups: whether a registered version should become champion."""

from pathlib import Path
from typing import Any, NamedTuple

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.plan import FINAL
from oncoflow.artifacts.record import Record
from oncoflow.audit import runs
from oncoflow.audit.cohort import find_cohort, find_overlap
from oncoflow.backends.base import Deployer
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import BundleModel
from oncoflow.data.ingest import Ingested
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.metrics import metric_title
from oncoflow.evaluation.minimums import shortfalls
from oncoflow.evaluation.paired import Difference, differences
from oncoflow.evaluation.scoring import ScoredImage, labelled_predictions, score_rows
from oncoflow.registry import PIPELINE, Decision, Registry, Version, active_promotions
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.schema import Gate, Study


class ChallengerTest(Record):
    """Two models on the test groups that neither has learnt from. Without a cancer among them, it has no figures."""

    images: int
    groups: int
    differences: dict[str, Difference]
    doubts: list[str] = []


class Verdict(NamedTuple):
    outcome: Any
    reason: str
    evidence: dict[str, Any] = {}


def gate(
    study: Study, store: Store, deployer: Deployer, candidate: str, plan_key: str, evaluation_key: str
) -> Decision:
    """The pipeline's decision on the version whose digest is `candidate`. The promote step records it."""
    registry = Registry(store, study.name)
    version, decisions = registry.find(candidate), registry.decisions()
    champion = next(reversed(active_promotions(decisions)), None)
    earlier_outcomes = [decision.outcome for decision in decisions if decision.digest == candidate]
    if champion and champion.digest == candidate:
        if deployer.is_up_to_date(champion):
            return champion
        verdict = Verdict("promoted", "It was the champion already, and its images or serving settings have changed.")
    elif missed := read_evaluation(store.folder(evaluation_key)).shortfalls:
        verdict = Verdict("rejected", f"Its {'; its '.join(missed)}.")
    elif obstacle := deployer.obstacle(decisions):
        verdict = Verdict("held", f"It meets the minimum metrics. {obstacle}")
    elif champion is None:
        verdict = Verdict("promoted", "It is the study's first model to meet the minimum metrics.")
    elif earlier_outcomes.count("promoted") > earlier_outcomes.count("reverted"):
        verdict = Verdict("held", "It has been the champion and was replaced, so only a person can bring it back.")
    else:
        test = _contest_on_test(store, plan_key, candidate, champion.digest)
        verdict = challenger_verdict(f"{study.name}@{champion.version}", test, study)
    if verdict.outcome == "promoted" and deployer.requires_approval:
        verdict = verdict._replace(outcome="passed")
    return registry.unless_repeated(
        Decision(
            **verdict._asdict(),
            version=version.number,
            digest=candidate,
            by=PIPELINE,
            replaces=champion.version if champion else None,
            run=runs.current_run(),
            deployment=deployer.deployment(candidate, champion),
        )
    )


def disqualification(registry: Registry, version: Version) -> str:
    """Why a version cannot pass, whatever the champion: it misses the floors, or comes from a rejected version."""
    ancestry = registry.ancestry(version.digest)
    for parent in ancestry[1:]:
        if (decision := registry.last_decision(parent.digest)) and decision.outcome == "rejected":
            return f"It is a recalibration of {parent.reference}, which was rejected. {decision.reason}"
    missed = shortfalls(
        read_evaluation(registry.store.folder(version.evaluation)), Gate(**ancestry[-1].settings["gate"])
    )
    return f"Its {'; its '.join(missed)}." if missed else ""


def challenger_test(
    ours: Manifest, first: list[ScoredImage], theirs: Manifest, second: list[ScoredImage]
) -> ChallengerTest:
    """Two models' results on the same rows."""
    found = {}
    is_comparable = (set(ours.classes), set(ours.cancer)) == (set(theirs.classes), set(theirs.cancer))
    if is_comparable and any(item.row.label in ours.cancer for item in first):
        champion = labelled_predictions(second, theirs.classes, ours.cancer).in_order(ours.classes)
        found = differences(labelled_predictions(first, ours.classes, ours.cancer), champion)
    return ChallengerTest(images=len(first), groups=len({item.row.group for item in first}), differences=found)


def _contest_on_test(store: Store, plan_key: str, candidate: str, champion: str) -> ChallengerTest:
    def build(folder: Path) -> None:
        plan = load_plan(store, plan_key)
        ours, theirs = (BundleModel(store.folder(f"bundles/{found}")) for found in (candidate, champion))
        fingerprints = Ingested(plan.table.key, store.folder(plan.table.key)).fingerprints
        # The candidate learnt from this plan's other splits, so only the champion can have met its test groups.
        overlap = find_overlap(
            find_cohort(store, theirs.manifest.name, champion), plan.table, fingerprints, store, "test"
        )
        rows = [
            row for at in plan.outer_fold(FINAL).held_out if (row := plan.table.rows[at]).path not in overlap.reasons
        ]
        found = challenger_test(
            ours.manifest, score_rows(ours, rows, store), theirs.manifest, score_rows(theirs, rows, store)
        )
        found.model_copy(update={"doubts": overlap.doubts}).save(folder / "contest.json")

    key = f"work/contests/{digest(plan_key, candidate, champion, code_digest())[:32]}"
    return ChallengerTest.load(store.build(key, build) / "contest.json")


def challenger_verdict(champion: str, challenger_test: ChallengerTest, study: Study) -> Verdict:
    """The verdict of the champion–challenger test."""
    if challenger_test.doubts:
        said = f"It meets the floors, but {champion} may have learnt from the test images, and stays champion."
        return Verdict("held", " ".join([said, *challenger_test.doubts]))
    margin = study.gate.margin
    if not challenger_test.differences:
        return Verdict(
            "held",
            f"It meets the floors, but there is too little data to tell it from {champion}, which stays champion: "
            "the two share no test cancer that neither has learnt from, or differ in their classes.",
        )
    evidence = challenger_test.model_dump(exclude={"doubts"}) | {"champion": champion, "margin": margin}
    figures = "; ".join(
        f"{metric_title(name)} {found.candidate:.3f} against {found.champion:.3f}, "
        f"difference between {found.lower:+.3f} and {found.upper:+.3f}"
        for name, found in challenger_test.differences.items()
    )
    grounds = f"on {challenger_test.images:,} images that neither has learnt from ({figures})"
    if all(found.lower > -margin for found in challenger_test.differences.values()):
        return Verdict("promoted", f"It is not worse than {champion} by {margin:g} or more, {grounds}.", evidence)
    if any(found.upper < 0 and found.lower <= -margin for found in challenger_test.differences.values()):
        return Verdict("rejected", f"It is worse than {champion}, {grounds}.", evidence)
    said = f"There is too little data to tell whether it is within {margin:g} of {champion}, {grounds}."
    return Verdict("held", f"{said} {champion} stays champion.", evidence)
