"""Checks whether a run's pods fit a cluster's nodes, by adding up resource requests as the scheduler does.

A study is the configuration of a run, and its `recipes` are the settings of its candidate models.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kubernetes.utils import parse_quantity

from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.kube import KubeObject
from oncoflow.study.cluster import Cluster, StepSettings
from oncoflow.study.schema import Study

Amounts = dict[str, float]

# Katib's suggestion and early-stopping containers, at their default requests.
_KATIB_SERVICES = {"cpu": 0.1, "memory": 20 * 2**20}


@dataclass(frozen=True)
class _Pod:
    title: str
    requests: Amounts
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[dict[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.title} ({_format_amounts(self.requests)})"

    def may_use(self, node: KubeObject) -> bool:
        spec = node.get("spec", {})
        taints = [taint for taint in spec.get("taints", []) if taint["effect"] != "PreferNoSchedule"]
        return (
            not spec.get("unschedulable")
            and self.node_selector.items() <= node["metadata"].get("labels", {}).items()
            and all(any(_tolerates(toleration, taint) for toleration in self.tolerations) for taint in taints)
        )


def unschedulable_pods(study: Study, cluster: Cluster, nodes: list[KubeObject], running: list[KubeObject]) -> list[str]:
    """Describe each pod that would stay pending for ever, given what other applications' pods already request."""
    free = {node["metadata"]["name"]: _parse_amounts(node.get("status", {}).get("allocatable", {})) for node in nodes}
    for pod in running:
        is_ours = pods.LABELS.items() <= pod["metadata"].get("labels", {}).items()
        if not is_ours and (capacity := free.get(pod["spec"].get("nodeName"))):
            for container in pod["spec"]["containers"]:
                _reserve(capacity, _parse_amounts(container.get("resources", {}).get("requests", {})))
    unfit_alone, unfit_together = [], []
    for group in _concurrent_pods(study, cluster):
        if not _can_schedule(group[:1], nodes, free):
            capacities = [free[node["metadata"]["name"]] for node in nodes if group[0].may_use(node)]
            max_free = {
                name: max((capacity.get(name, 0) for capacity in capacities), default=0) for name in group[0].requests
            }
            reason = f"the most that one has free is {_format_amounts(max_free)}" if capacities else "none accepts it"
            unfit_alone.append(f"{group[0]} fits no node: {reason}")
        elif not _can_schedule(group, nodes, free):
            unfit_together.append(f"{group[0]} does not fit beside {' and '.join(dict.fromkeys(map(str, group[1:])))}")
    return unfit_alone or unfit_together


def _concurrent_pods(study: Study, cluster: Cluster) -> Iterator[list[_Pod]]:
    """Yield each pod in a list, followed by the pods that keep their resources until it has run."""

    def step(name: str, settings: StepSettings) -> _Pod:
        requests = _parse_amounts({"cpu": settings.reserved_cpu, "memory": settings.memory})
        gpus = {cluster.gpu_resource: settings.gpus} if settings.gpus else {}
        return _Pod(f"the step {name}", requests | gpus, settings.node_selector, cluster.tolerations(settings))

    serving, steps = cluster.serving, cluster.steps
    containers = [
        _parse_amounts({"cpu": container.reserved_cpu, "memory": container.memory})
        for container in (serving.predictor, serving.explainer)
    ]
    serving_pod = _Pod("a served pod", {name: sum(requests[name] for requests in containers) for name in containers[0]})
    live_pods = [serving_pod] * serving.min_replicas
    for name, settings in steps:  # The `cases` step runs only for a model that classifies tiles of whole slides.
        if name == "train" and steps.train.nodes > 1:
            yield [*[step(name, settings)] * steps.train.nodes, step(name, steps.train.own_pod), *live_pods]
        elif name != "trial" and (name != "cases" or study.bundled_tiles):
            yield [step(name, settings), *live_pods]
    if search_count := sum(bool(recipe.search and study.tuning.trials) for recipe in study.recipes.values()):
        waiting = [step("tune", steps.tune), _Pod("Katib's services", _KATIB_SERVICES)] * search_count
        yield [step("trial", steps.trial_settings), *waiting, *live_pods]
    yield [serving_pod, step("release", steps.release), *live_pods]


def _can_schedule(group: list[_Pod], nodes: list[KubeObject], free: dict[str, Amounts]) -> bool:
    """Whether the pods fit by first-fit bin packing, which places GPU pods first and then the largest CPU requests."""
    free = {name: dict(capacity) for name, capacity in free.items()}
    for pod in sorted(group, key=lambda pod: (len(pod.requests), pod.requests["cpu"]), reverse=True):
        capacities = (free[node["metadata"]["name"]] for node in nodes if pod.may_use(node))
        fitting = (
            capacity
            for capacity in capacities
            if all(capacity.get(resource, 0) >= amount - 1e-9 for resource, amount in pod.requests.items())
        )
        if (capacity := next(fitting, None)) is None:
            return False
        _reserve(capacity, pod.requests)
    return True


def _tolerates(toleration: dict[str, str], taint: KubeObject) -> bool:
    same_value = toleration["operator"] == "Exists" or toleration.get("value") == taint.get("value")
    return same_value and all(toleration[name] == taint[name] for name in ("key", "effect"))


def _parse_amounts(quantities: KubeObject) -> Amounts:
    return {name: float(parse_quantity(quantity)) for name, quantity in quantities.items()}


def _reserve(capacity: Amounts, requests: Amounts) -> None:
    for name, amount in requests.items():
        capacity[name] = capacity.get(name, 0) - amount


def _format_amounts(amounts: Amounts) -> str:
    return ", ".join(
        f"{amount / 2**30:.3g}Gi" if name == "memory" else f"{amount:.3g} {name}" for name, amount in amounts.items()
    )
