"""Whether a model's held-out metrics reach its study's minimum metrics and limits on label changes.

The promotion gate sets both. A label change is a prediction that flips when the image is perturbed.
"""

from oncoflow.artifacts.evaluation import EvaluationResult
from oncoflow.evaluation.metrics import metric_title
from oncoflow.study.schema import Gate


def shortfalls(metrics: EvaluationResult, gate: Gate) -> list[str]:
    """A message for each requirement that is missed. A metric that could not be measured misses its requirement."""
    missed = []
    for name, minimum in gate.floors.items():
        title = metric_title(name)
        if metrics[name] is None:
            missed.append(f"{title} could not be measured, since the held-out images lack a class")
        elif metrics[name] < minimum:
            missed.append(f"{title} is {metrics[name]:.3f}, below the minimum of {minimum:g}")
    for perturbation, maximum in gate.max_changed.items():
        if perturbation not in metrics.robustness:
            missed.append(f"robustness to the {perturbation} was not measured")
            continue
        shares = {label: share.value or 0 for label, share in metrics.robustness[perturbation].per_class.items()}
        if shares[label := max(shares, key=shares.__getitem__)] > maximum:
            missed.append(
                f"label changes with the {perturbation} for {shares[label]:.1%} of {label} images, above the maximum "
                f"of {100 * maximum:g}%"
            )
    return missed
