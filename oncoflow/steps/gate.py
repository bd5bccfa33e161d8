"""The promotion gate: whether a registered version should become champion. No other decision uses the test set."""

from pathlib import Path
from typing import Any, NamedTuple

from oncoflow.artifacts.evaluation import Difference, read_evaluation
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
from oncoflow.evaluation.paired import differences
from oncoflow.evaluation.scoring import ScoredImage, labelled_predictions, score_rows
from oncoflow.registry import PIPELINE, Decision, Registry, Version, active_promotions
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.schema import Gate, Study


class ChallengerTest(Record):
    """Two models compared on test groups (a patient's images and their near-duplicates) that neither was trained on.

    `differences` is empty if those groups have no cancer, or if the models' classes differ. `overlap_warnings`
    says why the champion's training images could not all be compared with the test images.
    """

    images: int
    groups: int
    differences: dict[str, Difference]
    overlap_warnings: list[str] = []


class Verdict(NamedTuple):
    """`outcome` is `promoted`, `rejected`, `passed` (it awaits approval) or `held` (a person must judge it)."""

    outcome: Any
    reason: str
    evidence: dict[str, Any] = {}


def gate(
    study: Study, store: Store, deployer: Deployer, challenger: str, plan_key: str, evaluation_key: str
) -> Decision:
    """The pipeline's decision on the version whose digest is `challenger`. The promote step records it.

    `plan_key` is where the store has the run's table of images and its splits.
    """
    registry = Registry(store, study.name)
    version, decisions = registry.find(challenger), registry.decisions()
    champion = next(reversed(active_promotions(decisions)), None)
    earlier_outcomes = [decision.outcome for decision in decisions if decision.digest == challenger]
    if champion and champion.digest == challenger:
        if deployer.is_up_to_date(champion):
            return champion
        verdict = Verdict(
            "promoted", "It was the champion already, and its container images or serving settings have changed."
        )
    elif missed := read_evaluation(store.folder(evaluation_key)).shortfalls:
        verdict = Verdict("rejected", f"Its {'; its '.join(missed)}.")
    elif blocking_reason := deployer.blocking_reason(decisions):
        verdict = Verdict("held", f"It meets the minimum metrics. {blocking_reason}")
    elif champion is None:
        verdict = Verdict("promoted", "It is the study's first model to meet the minimum metrics.")
    elif earlier_outcomes.count("promoted") > earlier_outcomes.count("reverted"):
        verdict = Verdict("held", "It has been the champion and was replaced, so only a person can bring it back.")
    else:
        test = _run_challenger_test(store, plan_key, challenger, champion.digest)
        verdict = challenger_verdict(f"{study.name}@{champion.version}", test, study.gate.margin)
    if verdict.outcome == "promoted" and deployer.requires_approval:
        verdict = verdict._replace(outcome="passed")
    return registry.unless_repeated(
        Decision(
            **verdict._asdict(),
            version=version.number,
            digest=challenger,
            by=PIPELINE,
            replaces=champion.version if champion else None,
            run=runs.current_run(),
            deployment=deployer.deployment(challenger, champion),
        )
    )


def rules_of(registry: Registry, version: Version) -> Gate:
    """The gate's settings in the study that trained a version's weights."""
    return Gate(**registry.ancestry(version.digest)[-1].settings["gate"])


def disqualification(registry: Registry, version: Version) -> str:
    """Why a version cannot pass against any champion: it misses the minimum metrics, or has a rejected ancestor."""
    ancestry = registry.ancestry(version.digest)  # The version, then those that it is a recalibration of.
    for parent in ancestry[1:]:
        if decision := registry.rejection(parent.digest):
            return f"It is a recalibration of {parent.reference}, which was rejected. {decision.reason}"
    missed = shortfalls(read_evaluation(registry.store.folder(version.evaluation)), rules_of(registry, version))
    return f"Its {'; its '.join(missed)}." if missed else ""


def challenger_test(
    challenger: Manifest, challenger_scored: list[ScoredImage], champion: Manifest, champion_scored: list[ScoredImage]
) -> ChallengerTest:
    """Compare the challenger's and the champion's predictions on the same rows."""
    metric_differences = {}
    is_comparable = (set(challenger.classes), set(challenger.cancer)) == (set(champion.classes), set(champion.cancer))
    if is_comparable and any(item.row.label in challenger.cancer for item in challenger_scored):
        champion_predictions = labelled_predictions(champion_scored, champion.classes, challenger.cancer).in_order(
            challenger.classes
        )
        metric_differences = differences(
            labelled_predictions(challenger_scored, challenger.classes, challenger.cancer), champion_predictions
        )
    return ChallengerTest(
        images=len(challenger_scored),
        groups=len({item.row.group for item in challenger_scored}),
        differences=metric_differences,
    )


def _run_challenger_test(store: Store, plan_key: str, challenger: str, champion: str) -> ChallengerTest:
    def build(folder: Path) -> None:
        plan = load_plan(store, plan_key)
        challenger_model, champion_model = (
            BundleModel(store.folder(f"bundles/{bundle}")) for bundle in (challenger, champion)
        )
        fingerprints = Ingested(plan.table.key, store).fingerprints
        # The challenger was trained on this plan's other splits, so only the champion can overlap with the test set.
        overlap = find_overlap(
            find_cohort(store, champion_model.manifest.name, champion), plan.table, fingerprints, store, "test"
        )
        test_rows = [
            row
            for index in plan.outer_fold(FINAL).held_out
            if (row := plan.table.rows[index]).path not in overlap.reasons
        ]
        test = challenger_test(
            challenger_model.manifest,
            score_rows(challenger_model, test_rows, store),
            champion_model.manifest,
            score_rows(champion_model, test_rows, store),
        )
        test.model_copy(update={"overlap_warnings": overlap.warnings}).save(folder / "challenger-test.json")

    key = f"work/challenger-tests/{digest(plan_key, challenger, champion, code_digest())[:32]}"
    return ChallengerTest.load(store.build(key, build) / "challenger-test.json")


def challenger_verdict(
    champion: str, test: ChallengerTest, margin: float, cases: str = "images that neither was trained on"
) -> Verdict:
    """The verdict of the champion–challenger test. `cases` says what it was made on."""
    if test.overlap_warnings:
        reason = (
            f"It meets the minimum metrics, but {champion} may have been trained on the test images, "
            "and stays champion."
        )
        return Verdict("held", " ".join([reason, *test.overlap_warnings]))
    if not test.differences:
        return Verdict(
            "held",
            f"It meets the minimum metrics, but there is too little data to tell it from {champion}, which stays "
            "champion: the two share no test cancer that neither was trained on, or differ in their classes.",
        )
    evidence = test.model_dump(exclude={"overlap_warnings"}) | {"champion": champion, "margin": margin}
    metrics = "; ".join(
        f"{metric_title(name)} {difference.candidate:.3f} against {difference.champion:.3f}, "
        f"difference between {difference.lower:+.3f} and {difference.upper:+.3f}"
        for name, difference in test.differences.items()
    )
    basis = f"on {test.images:,} {cases} ({metrics})"
    if all(difference.lower > -margin for difference in test.differences.values()):
        return Verdict("promoted", f"It is not worse than {champion} by {margin:g} or more, {basis}.", evidence)
    if any(difference.upper < 0 and difference.lower <= -margin for difference in test.differences.values()):
        return Verdict("rejected", f"It is worse than {champion}, {basis}.", evidence)
    reason = f"There is too little data to tell whether it is within {margin:g} of {champion}, {basis}."
    return Verdict("held", f"{reason} {champion} stays champion.", evidence)
