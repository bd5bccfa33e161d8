"""How `oncoflow inspect` grows from 1,000 to 10,000 images of 560 × 480 pixels, a tenth of them cropped copies.

The images take about 2 GB, and are kept for the next run.
"""

import csv
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import row, timed
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.parallel import thread_map

LABELS = ("benign", "malignant", "normal")


def write_image(folder, number):
    original = number - (number % 10 == 9)
    path = folder / LABELS[original % 3] / f"{number}.png"
    if not path.exists():
        image = cv2.resize(draw_phantom(path.parent.name, np.random.default_rng(original))[0], (560, 480))
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image if original == number else image[30:-20, 40:])


def measure(setting):
    for count in (1_000, 10_000):
        data = setting.scratch / f"phantoms-{count}"
        list(thread_map(partial(write_image, data), range(count)))
        with tempfile.TemporaryDirectory(dir=setting.scratch) as work:
            cost = timed(
                "oncoflow", "inspect", "demo", "--data", data, "--out", f"{work}/out", "--store", f"{work}/store"
            )
            with Path(work, "out/images.csv").open(newline="") as file:
                groups = {record["group"] for record in csv.DictReader(file)}
        yield row(f"`inspect`, {count:,} images; {len(groups):,} groups found of {count * 9 // 10:,}", cost)
