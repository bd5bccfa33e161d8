"""How often the monitor alerts on windows of 100 images: a run's own test images, and another hospital's.

    python benchmarks/quality/monitor.py out/busi BUSI BREAST_USG

Windows are drawn without repeats from each set, so they overlap one another.
"""

import argparse
import csv
import random
import re
from collections import Counter
from pathlib import Path

from oncoflow.bundle.model import BundleModel
from oncoflow.images.decode import decode
from oncoflow.monitoring.drift import drift

WINDOWS = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("out", "own", "other"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    model = BundleModel(arguments.out / "model")
    with (arguments.out / "predictions.csv").open(newline="") as file:
        unseen = [arguments.own / row["path"] for row in csv.DictReader(file)]
    other = sorted(path for path in arguments.other.rglob("*.png") if re.fullmatch(r"case\d+", path.stem))
    for title, paths in (("unseen images", unseen), ("the other hospital", other)):
        predictions, rng = (
            [model.prediction(model.assess(decode(path.read_bytes()).pixels)) for path in paths],
            random.Random(0),
        )
        windows = [drift(rng.sample(predictions, 100), model.manifest.reference) for _ in range(WINDOWS)]
        alerts = [[name for name, check in checks.items() if check.alert] for checks in windows]
        causes = Counter(name for names in alerts for name in names)
        print(f"{title} ({len(paths)}): {sum(map(bool, alerts)) / WINDOWS:.1%} of windows alert", dict(causes))


if __name__ == "__main__":
    main()
