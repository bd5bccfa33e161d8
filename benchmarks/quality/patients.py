"""False alarms for each patient, when any view may raise one and when the views are pooled as in an exam.

python -m benchmarks.quality.patients PREDICTIONS.csv SITE [--missed N]

Give the predictions of `crossval --by site`. The files of one patient must share the start of their name, up to `_`.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from oncoflow.bundle.pooling import pool_probabilities

MODEL = SimpleNamespace(classes=["benign", "malignant", "normal"], is_cancer=np.arange(3) == 1, normal=["normal"])


def flagged_at_sensitivity(scores, has_cancer, missed):
    """Whether each patient reaches the threshold that misses only `missed` of the other patients' cancers."""
    others = (np.delete(scores, index)[np.delete(has_cancer, index)] for index in range(len(scores)))
    return scores >= [np.sort(cancers)[missed] for cancers in others]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("site")
    parser.add_argument("--missed", type=int, default=0)
    arguments, patients = parser.parse_args(), defaultdict(list)
    with arguments.predictions.open(newline="") as file:
        for line in (line for line in csv.DictReader(file) if line["site"] == arguments.site):
            patients[Path(line["path"]).name.partition("_")[0]].append(line)
    has_cancer = np.array([any(line["label"] == "malignant" for line in lines) for lines in patients.values()])
    views = [np.array([[float(line[f"p_{name}"]) for name in MODEL.classes] for line in p]) for p in patients.values()]
    pooled = np.array([pool_probabilities(probabilities, MODEL) for probabilities in views])
    highest = np.array([probabilities[:, 1].max() for probabilities in views])
    rules = {
        "any view is labelled malignant": np.array([(view.argmax(1) == 1).any() for view in views]),
        "the pooled label is malignant": pooled.argmax(1) == 1,
        "the highest view, at the others' threshold": flagged_at_sensitivity(highest, has_cancer, arguments.missed),
        "the pooled views, at the others' threshold": flagged_at_sensitivity(
            pooled[:, 1], has_cancer, arguments.missed
        ),
    }
    for rule, flagged in rules.items():
        found, alarms = flagged[has_cancer], flagged[~has_cancer]
        print(f"{rule}: finds {found.sum()} of {len(found)}, alarms {alarms.sum()} of {len(alarms)}")


if __name__ == "__main__":
    main()
