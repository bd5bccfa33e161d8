"""Whether a model's held-out figures reach its study's floors."""

from oncoflow.artifacts.evaluation import Metrics
from oncoflow.evaluation.metrics import metric_title
from oncoflow.study.schema import Gate


def shortfalls(metrics: Metrics, gate: Gate) -> list[str]:
    """Each floor that is missed, in words. A figure that could not be measured misses its floor."""
    missed = []
    for name, floor in gate.floors.items():
        title = metric_title(name)
        if metrics[name] is None:
            missed.append(f"{title} could not be measured, since the held-out images lack a class")
        elif metrics[name] < floor:
            missed.append(f"{title} is {metrics[name]:.3f}, below the minimum of {floor:g}")
    return missed
