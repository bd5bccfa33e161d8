"""The commands for a platform team: schedules, cluster checks and pretrained weights.

A study is the configuration of a run, and its `recipes` are the settings of its candidate models.
"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import DataOption, Host, MonitorFlag, Overrides, StoreAddress, StudyName
from oncoflow.errors import OncoflowError

if TYPE_CHECKING:
    from oncoflow.pipelines.remote import PipelinesClient

Profile = Annotated[str, Option(metavar="NAME", help="Your profile's namespace, on a multi-user Kubeflow.")]

schedule = Typer(help="Create, list and stop recurring runs.", no_args_is_help=True, rich_markup_mode=None)


@schedule.command()
def create(
    study: StudyName,
    cron: Annotated[str, Option(metavar="LINE", help="Five fields, as in '0 2 * * mon', in the server's time zone.")],
    host: Host,
    now: Annotated[bool, Option("--now", help="Also run once now, and follow that run.")] = False,
    monitor: MonitorFlag = False,
    data: DataOption = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run a study on a schedule, in place of any earlier schedule of that study."""
    from oncoflow.api.cluster import connect, run_to_end
    from oncoflow.cli.results import print_decision
    from oncoflow.pipelines.cron import kfp_cron
    from oncoflow.pipelines.definition import build_monitor, build_pipeline
    from oncoflow.study.load import load_study

    cron_expression = kfp_cron(cron)
    settings, opened_store, kubeflow = connect(load_study(study, data=data, overrides=overrides or ()), store, host)
    pipeline = (build_monitor if monitor else build_pipeline)(settings, store)
    print(
        f"{pipeline.name.removeprefix('oncoflow-')} is scheduled for '{cron}', "
        f"as {kubeflow.schedule(pipeline, cron_expression)}.",
        flush=True,
    )
    if now and (decision := run_to_end(kubeflow, pipeline, opened_store).decision):
        print_decision(settings.name, decision)


@schedule.command("list")
def list_(host: Host, namespace: Profile = "kubeflow") -> None:
    """List the schedules that are switched on."""
    schedules = _kubeflow(host, namespace).schedules()
    for item in schedules:
        cron = item.trigger.cron_schedule.cron.partition(" ")[2] if item.trigger.cron_schedule else "periodic"
        print(f"{item.display_name.removeprefix('oncoflow-')}  '{cron}'  {item.recurring_run_id}")
    if not schedules:
        print("Nothing is scheduled.")


@schedule.command()
def stop(
    name: Annotated[str, Argument(metavar="NAME", help="A study's name, or a schedule's id.")],
    host: Host,
    namespace: Profile = "kubeflow",
) -> None:
    """Stop a schedule. A run in progress finishes, and the live model stays."""
    kubeflow = _kubeflow(host, namespace)
    matches = [
        item
        for item in kubeflow.schedules()
        if f"oncoflow-{name}" == item.display_name or name == item.recurring_run_id
    ]
    if not matches:
        raise OncoflowError(f"There is no schedule {name}. `oncoflow schedule list` shows them.")
    for item in matches:
        kubeflow.stop(item.recurring_run_id)
        print(f"Stopped {item.recurring_run_id}.")


def doctor(
    context: Annotated[str, Option(metavar="NAME", help="The cluster's context in your kubeconfig.")],
    study: Annotated[str, Argument(metavar="[STUDY]", help="The study whose cluster settings to check.")] = "demo",
    host: Annotated[str | None, Option(metavar="KFP_URL", help="Check this Kubeflow Pipelines server too.")] = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Check a cluster before a run, and give the fix for each failure."""
    from itertools import chain

    from oncoflow.backends.kubeflow.doctor import run_check, run_checks
    from oncoflow.backends.kubeflow.kube import Kube
    from oncoflow.backends.kubeflow.settings import with_container_images
    from oncoflow.study.load import load_study

    settings = with_container_images(load_study(study, overrides=overrides or ()))

    def check_pipelines() -> str:
        assert host and settings.cluster
        _kubeflow(host, settings.cluster.namespace).schedules()
        return ""

    kube, failures = Kube.from_context(context), 0
    for finding in chain(
        [run_check("Kubeflow Pipelines", check_pipelines)] if host else [], run_checks(kube, settings, store)
    ):
        failures += finding.verdict == "FAIL"
        print(f"{finding.verdict:<5} {finding.title}{finding.problem and ': '}{finding.problem}", flush=True)
    if failures:
        raise OncoflowError(f"{failures} check(s) failed.")


def weights(study: StudyName, overrides: Overrides = None, store: StoreAddress = DEFAULT_STORE) -> None:
    """Copy a study's pretrained weights into the store, for clusters with no internet."""
    from oncoflow.store import open_store
    from oncoflow.study.load import load_study
    from oncoflow.training.weights import store_weights

    recipes, opened_store = load_study(study, overrides=overrides or ()).recipes.values(), open_store(store)
    for name in sorted({name for recipe in recipes for name in store_weights(recipe, opened_store)}):
        print(f"{name} is in {opened_store.address}.")


def _kubeflow(host: str, namespace: str) -> "PipelinesClient":
    from oncoflow.pipelines.remote import PipelinesClient
    from oncoflow.study.cluster import Cluster

    return PipelinesClient(host, Cluster.model_construct(namespace=namespace))
