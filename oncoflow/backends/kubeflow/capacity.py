"""Whether a study's pods fit a cluster's nodes, by the scheduler's own sums."""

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
        return f"{self.title} ({_described(self.requests)})"

    def may_use(self, node: KubeObject) -> bool:
        spec = node.get("spec", {})
        taints = [taint for taint in spec.get("taints", []) if taint["effect"] != "PreferNoSchedule"]
        return (
            not spec.get("unschedulable")
            and self.node_selector.items() <= node["metadata"].get("labels", {}).items()
            and all(any(_tolerates(toleration, taint) for toleration in self.tolerations) for taint in taints)
        )


def unschedulable_pods(study: Study, cluster: Cluster, nodes: list[KubeObject], running: list[KubeObject]) -> list[str]:
    """What would wait for ever, beside the pods that are not oncoflow's."""
    free = {node["metadata"]["name"]: _amounts(node.get("status", {}).get("allocatable", {})) for node in nodes}
    for pod in running:
        is_ours = pods.LABELS.items() <= pod["metadata"].get("labels", {}).items()
        if not is_ours and (room := free.get(pod["spec"].get("nodeName"))):
            for container in pod["spec"]["containers"]:
                _take(room, _amounts(container.get("resources", {}).get("requests", {})))
    alone, together = [], []
    for group in _groups(study, cluster):
        if not _fit(group[:1], nodes, free):
            rooms = [free[node["metadata"]["name"]] for node in nodes if group[0].may_use(node)]
            most = {name: max((room.get(name, 0) for room in rooms), default=0) for name in group[0].requests}
            offer = f"the most that one has free is {_described(most)}" if rooms else "none accepts it"
            alone.append(f"{group[0]} fits no node: {offer}")
        elif not _fit(group, nodes, free):
            together.append(f"{group[0]} does not fit beside {' and '.join(dict.fromkeys(map(str, group[1:])))}")
    return alone or together


def _groups(study: Study, cluster: Cluster) -> Iterator[list[_Pod]]:
    """Each pod, followed by those that hold their place until it has run."""

    def step(name: str, settings: StepSettings) -> _Pod:
        requests = _amounts({"cpu": settings.reserved_cpu, "memory": settings.memory})
        gpus = {cluster.gpu_resource: settings.gpus} if settings.gpus else {}
        return _Pod(f"the step {name}", requests | gpus, settings.node_selector, cluster.tolerations(settings))

    serving, steps = cluster.serving, cluster.steps
    containers = [_amounts({"cpu": c.reserved_cpu, "memory": c.memory}) for c in (serving.predictor, serving.explainer)]
    served = _Pod("a served pod", {name: sum(found[name] for found in containers) for name in containers[0]})
    live = [served] * serving.min_replicas
    for name, settings in steps:
        if name != "trial" and (name != "cases" or study.bundled_tiles):
            yield [step(name, settings), *live]
    if searches := sum(bool(recipe.search and study.tuning.trials) for recipe in study.recipes.values()):
        waiting = [step("tune", steps.tune), _Pod("Katib's services", _KATIB_SERVICES)] * searches
        yield [step("trial", steps.of_trials), *waiting, *live]
    yield [served, step("release", steps.release), *live]


def _fit(group: list[_Pod], nodes: list[KubeObject], free: dict[str, Amounts]) -> bool:
    """First fit, with the pods that need a GPU first, and then the largest."""
    free = {name: dict(room) for name, room in free.items()}
    for pod in sorted(group, key=lambda pod: (len(pod.requests), pod.requests["cpu"]), reverse=True):
        rooms = (free[node["metadata"]["name"]] for node in nodes if pod.may_use(node))
        fitting = (room for room in rooms if all(room.get(n, 0) >= need - 1e-9 for n, need in pod.requests.items()))
        if (room := next(fitting, None)) is None:
            return False
        _take(room, pod.requests)
    return True


def _tolerates(toleration: dict[str, str], taint: KubeObject) -> bool:
    same_value = toleration["operator"] == "Exists" or toleration.get("value") == taint.get("value")
    return same_value and all(toleration[name] == taint[name] for name in ("key", "effect"))


def _amounts(quantities: KubeObject) -> Amounts:
    return {name: float(parse_quantity(quantity)) for name, quantity in quantities.items()}


def _take(room: Amounts, requests: Amounts) -> None:
    for name, amount in requests.items():
        room[name] = room.get(name, 0) - amount


def _described(amounts: Amounts) -> str:
    return ", ".join(
        f"{amount / 2**30:.3g}Gi" if name == "memory" else f"{amount:.3g} {name}" for name, amount in amounts.items()
    )
