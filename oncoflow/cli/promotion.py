"""Manual promotion and rollback of a model version, locally or through the cluster that serves it.

A `Decision` is the registry's record of such a change, and a study is the configuration that trained the model.
"""

from oncoflow.api.arguments import person
from oncoflow.backends.kubeflow.settings import recorded_study
from oncoflow.backends.local.deployer import LocalDeployer
from oncoflow.bundle.manifest import read_bundle
from oncoflow.cli.results import print_decision
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Registry, Version
from oncoflow.steps import release
from oncoflow.store import Store


def change_champion(
    store: Store,
    version: Version,
    restored: Decision | None,
    reason: str,
    by: str | None,
    host: str | None,
    canary_percent: int,
) -> None:
    """Promote a version or, given its earlier promotion, restore it."""
    reason, by = person(reason, by, "A change of champion")
    registry = Registry(store, version.name)
    champion, deployed = registry.promotion(), [earlier for earlier in registry.decisions() if earlier.deployment]
    if deployed and host is None:
        raise OncoflowError(
            f"{version.name} runs on a cluster. Add --host KFP_URL, so that the live model changes too."
        )
    if host is None and canary_percent < 100:
        raise OncoflowError("A canary needs a cluster. Add --host KFP_URL, or leave --canary out.")
    manifest, _ = read_bundle(store.folder(f"bundles/{version.digest}"))
    # The settings that this version last ran with, or else those of the study's last run.
    version_decisions = [
        *(earlier for earlier in deployed if earlier.digest == version.digest),
        *([restored] if restored else []),
    ]
    overrides = [f"cluster.serving.canary_percent={canary_percent}"] if host is not None else []
    study = recorded_study(manifest, reversed([*deployed, *version_decisions]), overrides)
    decision = Decision(
        outcome="restored" if restored else "promoted",
        version=version.number,
        digest=version.digest,
        by=by,
        reason=reason,
        replaces=champion.version if champion else None,
    )
    if host is None:
        deployer = LocalDeployer(study, store)
        release.stage(study, store, deployer, decision)
        decision = deployer.deploy(decision)
    else:
        from oncoflow.api.cluster import connect, follow
        from oncoflow.pipelines.definition import build_promotion, escape_argument

        study, _, kubeflow = connect(study, store.address, host)
        decision.deployment = study.model_dump()["cluster"]
        title = f"{'roll back to' if restored else 'promote'} {version.reference}"
        parameters = {"decision": escape_argument(decision.model_dump_json())}
        run = kubeflow.submit(build_promotion(study, store.address), title, parameters)
        decision = follow(kubeflow, run, store).decision or decision
    if decision.outcome == "held":  # Another version became the champion meanwhile.
        raise OncoflowError(f"{version.reference} was not promoted: {decision.reason} Look at it, and try again.")
    print_decision(version.name, decision)
    if host is None:
        print(f"A server that was started as `oncoflow serve {version.name}` now answers with it.")
