"""How often the 95% intervals hold the true value, on simulated test sets.

python -m benchmarks.quality.coverage [--repeats N] [--sensitivity-only]
"""

import argparse
from itertools import product

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from oncoflow.evaluation.intervals import estimate
from oncoflow.evaluation.metrics import HEADLINE_METRICS, LabelledPredictions, summarise

NAMES = (*HEADLINE_METRICS, "calibration_error")


def simulated(rng: np.random.Generator, cancers: int, sensitivity: float, grouped: bool) -> LabelledPredictions:
    """Patients with cancer and twice as many without. A grouped one has 1 to 8 images that correlate by 0.7."""
    sizes = rng.integers(1, 9, 3 * cancers) if grouped else np.ones(3 * cancers, int)
    groups = np.repeat(np.arange(3 * cancers), sizes)
    labels = (groups < cancers).astype(int)
    noise = np.sqrt(0.7) * rng.normal(size=3 * cancers)[groups] + np.sqrt(0.3) * rng.normal(size=len(groups))
    probability = expit(2 * (noise + np.where(labels, norm.ppf(sensitivity), -norm.ppf(0.9))))
    probabilities = np.stack([1 - probability, probability], 1)
    return LabelledPredictions(
        ("other", "cancer"), ("cancer",), labels, probabilities, np.full(len(groups), "ok"), groups
    )


def sensitivity_interval(predictions: LabelledPredictions) -> dict[str, list[float]]:
    """That one interval of `summarise`, which is quick enough for thousands of repeats."""
    is_cancer = predictions.labels == 1
    is_found = is_cancer & (predictions.predicted == 1)
    estimates = estimate(
        lambda weights: {"sensitivity": weights[is_found].sum() / weights[is_cancer].sum()},
        predictions.groups,
        {"sensitivity": predictions.supports["sensitivity"]},
    )
    return {"sensitivity": estimates["sensitivity"]["interval"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--sensitivity-only", action="store_true")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    names = ["sensitivity"] if arguments.sensitivity_only else NAMES
    measure = sensitivity_interval if arguments.sensitivity_only else lambda sample: summarise(sample)["intervals"]
    print("| Cancers | Grouped | Sensitivity |", " | ".join(names), "|")
    for cancers, grouped, sensitivity in product((5, 30, 200), (False, True), (0.7, 0.97)):
        truth = simulated(rng, 300_000, sensitivity, False).metrics()
        intervals = [measure(simulated(rng, cancers, sensitivity, grouped)) for _ in range(arguments.repeats)]
        shares = [
            np.mean([interval[name][0] <= truth[name] <= interval[name][1] for interval in intervals]) for name in names
        ]
        print(
            f"| {cancers} | {grouped} | {sensitivity} |",
            " | ".join(f"{share:.1%}" for share in shares),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
