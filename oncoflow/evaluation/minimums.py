"""Whether a model's held-out metrics reach its study's minimum metrics."""

from oncoflow.artifacts.evaluation import Metrics
from oncoflow.evaluation.metrics import metric_title
from oncoflow.study.schema import Gate


def shortfalls(metrics: Metrics, gate: Gate) -> list[str]:
    """A message for each minimum that is missed. A metric that could not be measured misses its minimum."""
    missed = []
    for name, minimum in gate.floors.items():
        title = metric_title(name)
        if metrics[name] is None:
            missed.append(f"{title} could not be measured, since the held-out images lack a class")
        elif metrics[name] < minimum:
            missed.append(f"{title} is {metrics[name]:.3f}, below the minimum of {minimum:g}")
    return missed
