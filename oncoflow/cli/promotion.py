"""A person's change of champion, on this machine or through the cluster that serves the study."""

from oncoflow.bundle.manifest import read_bundle
from oncoflow.cli.answers import this_user
from oncoflow.cli.results import print_decision
from oncoflow.errors import OncoflowError
from oncoflow.registry import PIPELINE, Decision, Registry, Version
from oncoflow.steps import release
from oncoflow.store import Store
from oncoflow.study.load import load_study


def change_champion(
    store: Store, version: Version, restored: Decision | None, reason: str, by: str | None, host: str | None, share: int
) -> None:
    """Promote a version or, given its earlier promotion, restore it."""
    reason, by = " ".join(reason.split()), " ".join((this_user().name if by is None else by).split())
    if not reason or by in ("", PIPELINE):
        raise OncoflowError("A change of champion needs a --reason, and a person's name in --by.")
    registry = Registry(store, version.name)
    champion, deployed = registry.promotion(), [found for found in registry.decisions() if found.deployment]
    if deployed and host is None:
        raise OncoflowError(
            f"{version.name} runs on a cluster. Add --host KFP_URL, so that the live model changes too."
        )
    if host is None and share < 100:
        raise OncoflowError("A canary needs a cluster. Add --host KFP_URL, or leave --canary out.")
    manifest, _ = read_bundle(store.folder(f"bundles/{version.digest}"))
    # The settings that this version last ran with, or else those of the study's last run.
    settings = [restored, *reversed([d for d in deployed if d.digest == version.digest]), *reversed(deployed)]
    study = load_study(
        manifest.model_dump(include={"name", "classes", "cancer"})
        | {"cluster": next((found.deployment for found in settings if found and found.deployment), None)},
        changes=[f"cluster.serving.canary_percent={share}"] if host is not None else [],
    )
    decision = Decision(
        outcome="restored" if restored else "promoted",
        version=version.number,
        digest=version.digest,
        by=by,
        reason=reason,
        replaces=champion.version if champion else None,
    )
    if host is None:
        release.stage(study, store, decision)
        decision = release.promote(study, store, decision)
    else:
        from oncoflow.cli.cluster import connect, run_to_end
        from oncoflow.pipelines.definition import build_promotion

        study, _, kubeflow = connect(study, store.address, host)
        decision.deployment = study.model_dump()["cluster"]
        decision = run_to_end(kubeflow, build_promotion(study, store.address, decision), store).decision or decision
    if decision.outcome == "held":
        raise OncoflowError(f"{version.reference} was not promoted: {decision.reason} Look at it, and try again.")
    print_decision(version.name, decision)
    if host is None:
        print("A running server keeps its model until it is restarted.")
