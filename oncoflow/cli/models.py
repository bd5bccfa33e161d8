"""The commands that list and change a study's models.

A study is the configuration that trains a model, and its champion is the version that is served. The gate is the
automatic check before a promotion. A version that it has `held` or `passed` waits for a person to promote it.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import DataOption, ModelName, OptionalHost, Overrides, Person, Reason, StoreAddress
from oncoflow.errors import OncoflowError


def models(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One study's name, or any of its models.")] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """List model versions with their metrics, and who decided what about each."""
    from oncoflow.artifacts.evaluation import EvaluationResult
    from oncoflow.artifacts.names import METRICS
    from oncoflow.audit.shadow import current_shadow
    from oncoflow.cli.results import metrics_line
    from oncoflow.registry import Registry, find_version, is_study_name
    from oncoflow.registry.history import history
    from oncoflow.store import open_store

    opened_store = open_store(store)
    if name and not is_study_name(name):
        name = find_version(name, opened_store).name
    names = [study_name for study_name in opened_store.names("models") if name in (None, study_name)]
    if not names:
        print(f"The store {opened_store.address} has no models{f' of {name}' if name else ''}.")
    for registry in (Registry(opened_store, study_name) for study_name in names):
        decisions, champion = registry.decisions(), registry.champion()
        shadow = current_shadow(opened_store, registry.name)
        for version in registry.versions():
            is_shadow = shadow and shadow.digest == version.digest
            mark = "  champion" if version == champion else "  shadow" if is_shadow else ""
            print(f"{version.reference}  {version.digest[:12]}  {version.time:%Y-%m-%d %H:%M} UTC{mark}")
            if metrics := opened_store.read_from(version.evaluation, METRICS):
                print(f"  {metrics_line(EvaluationResult.model_validate_json(metrics))}")
            for event in history(version, decisions):
                print(f"  {event.time:%Y-%m-%d %H:%M} {event.outcome} by {event.by}: {event.reason or event.summary}")


def promote(
    model: Annotated[str, Argument(metavar="MODEL", help="The version to make champion, such as busi@2.")],
    reason: Reason,
    by: Person = None,
    host: OptionalHost = None,
    canary: Annotated[int, Option(min=1, max=100, metavar="PERCENT", help="Its share of requests (Knative).")] = 100,
    overrule: Annotated[bool, Option("--overrule", help="Promote a version that the gate rejected.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Verify a version and make it its study's champion, and record who did and why."""
    from oncoflow.cli.promotion import change_champion
    from oncoflow.registry import Registry, find_version, is_study_name
    from oncoflow.steps.gate import disqualification
    from oncoflow.store import open_store

    if is_study_name(model):
        raise OncoflowError("Name a version, as in: oncoflow promote busi@2 --reason 'More data'")
    opened_store = open_store(store)
    version = find_version(model, opened_store)
    registry = Registry(opened_store, version.name)
    if decision := registry.gate_decision(version.digest):
        rejection = decision.reason if decision.outcome == "rejected" else ""
    else:  # Its run ended before the gate, or it is a recalibration by 0.2.0 or earlier.
        rejection = disqualification(registry, version)
    if rejection:
        if not overrule:
            raise OncoflowError(f"The gate rejected {version.reference}. {rejection} To go on anyway, add --overrule.")
        reason = reason.strip() and f"{reason} (This overrules the gate.)"
    change_champion(opened_store, version, None, reason, by, host, canary)


def rollback(
    name: Annotated[str, Argument(metavar="NAME", help="The study's name, or any of its models.")],
    reason: Reason,
    by: Person = None,
    host: OptionalHost = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Bring back the champion before this one, as it was served, and record who did and why."""
    from oncoflow.cli.promotion import change_champion
    from oncoflow.registry import Registry, active_promotions, find_version
    from oncoflow.store import open_store

    opened_store = open_store(store)
    registry = Registry(opened_store, find_version(name, opened_store).name)
    champion = registry.find(None)
    earlier = [
        promotion for promotion in active_promotions(registry.decisions()) if promotion.version != champion.number
    ]
    if not earlier:
        raise OncoflowError(f"{champion.reference} has no earlier champion. Choose one with `oncoflow promote`.")
    change_champion(opened_store, registry.find(earlier[-1].digest), earlier[-1], reason, by, host, 100)


def recalibrate(
    model: ModelName,
    study: Annotated[
        str | None, Argument(metavar="[STUDY]", help="The study that describes the site's data, if it needs one.")
    ] = None,
    data: DataOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A folder for the report and the new bundle.")] = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Fit a new version's calibration and thresholds to a site's own labelled images."""
    from oncoflow.api import files
    from oncoflow.api.display import show_progress
    from oncoflow.artifacts.evaluation import read_evaluation
    from oncoflow.artifacts.names import EVALUATION_FILES, REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.audit.runs import new_run
    from oncoflow.bundle.model import BundleModel
    from oncoflow.cli import results
    from oncoflow.evaluation.metrics import HEADLINE_METRICS, metric_title
    from oncoflow.registry import find_bundle
    from oncoflow.reports.decision import report_with_decision
    from oncoflow.steps import external, recalibration
    from oncoflow.store import open_store
    from oncoflow.store.pins import pinning
    from oncoflow.study.load import load_study

    opened_store, bundle = open_store(store), BundleModel(find_bundle(model, store))
    settings = load_study(
        study or external.study_fields_from_manifest(bundle.manifest), data=data, overrides=overrides or ()
    )
    output = out and OutputFolder(
        out, "recalibrate", [*EVALUATION_FILES, *files.MODEL], [bundle.folder, *settings.data.locations]
    )
    # `pinning` keeps `oncoflow gc` from deleting the cache entries that the recalibration uses.
    with show_progress(), pinning(opened_store, new_run(settings.name)):
        version, decision = recalibration.recalibrate(bundle, settings, opened_store)
    evaluation = opened_store.folder(version.evaluation)
    metrics = read_evaluation(evaluation)
    assert metrics.before
    results.print_data_use(evaluation)
    # `ok` is the share of confident predictions, and `cancers_missed_as_ok` that of cancers confidently missed.
    for name in (*HEADLINE_METRICS, "calibration_error", "ok", "cancers_missed_as_ok"):
        print(f"  {metric_title(name):<22} {metrics.before[name]:.3f} before, {metrics[name]:.3f} after")
    results.print_decision(version.name, decision)
    if output:
        report = {REPORT: report_with_decision(opened_store, version, version.evaluation, None)}
        files.deliver(output, files.evaluation_files(evaluation) | files.model_files(opened_store, version) | report)
        print(f"Report: {output.folder / REPORT}")
    if decision.outcome in ("held", "passed"):
        arguments = "promote", version.reference, "--reason", "Recalibrated to our site"
        print(f"To make it the champion: {results.command_line(*arguments, store=store)}")
