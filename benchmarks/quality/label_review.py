"""python -m benchmarks.quality.label_review BUSI SCRATCH [SEED]: how many flipped labels `oncoflow review` finds.

A random 5% of the images get a random other class. Their masks stay as they are.
"""

import csv
import math
import sys
from pathlib import Path

import numpy as np

import oncoflow

CLASSES, FLIPPED_SHARE, READ_SHARE = ("benign", "malignant", "normal"), 0.05, 0.1


def main(busi, scratch, seed="0"):
    rng, data = np.random.default_rng(int(seed)), Path(scratch, f"flipped-{seed}")
    images = sorted(path for path in Path(busi).resolve().rglob("*.*") if path.stem.endswith(")"))
    flipped = set(rng.choice(len(images), round(FLIPPED_SHARE * len(images)), replace=False).tolist())
    paths = set()
    for number, image in enumerate(images):
        label = image.stem.split()[0]
        if number in flipped:
            label = rng.choice([other for other in CLASSES if other != label])
            paths.add(f"{label}/{number}{image.suffix}")
        (data / label).mkdir(parents=True, exist_ok=True)
        for source in (image, *image.parent.glob(f"{image.stem}_mask*")):
            if not (link := data / label / source.name.replace(image.stem, str(number))).exists():
                link.write_bytes(source.read_bytes())
    result = oncoflow.review("busi", data=data, out=Path(scratch, f"review-{seed}"), store=Path(scratch, "store"))
    with result.corrections_csv.open(newline="", encoding="utf-8") as file:
        is_flipped = [row["path"] in paths for row in csv.DictReader(file)]
    read = math.ceil(READ_SHARE * len(is_flipped))
    print(f"The first {read} of {len(is_flipped)} hold {sum(is_flipped[:read])} of their {sum(is_flipped)} flips.")


if __name__ == "__main__":
    main(*sys.argv[1:])
