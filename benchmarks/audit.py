"""How `oncoflow inspect` grows with ten times the images, and what it costs again once 1% more have arrived.

The images are phantoms of 320 × 272 pixels, a tenth of them cropped copies. They are kept for the next run. With their
fingerprints they take 0.1 MB each. `ONCOFLOW_BENCH_IMAGES` sets the larger count.
"""

import csv
import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import row, timed
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.parallel import thread_map

LABELS = ("benign", "malignant", "normal")
IMAGES = int(os.environ.get("ONCOFLOW_BENCH_IMAGES", 200_000))


def link_image(drawn, data, number):
    """Draw an image unless it has been drawn, and put it into a folder of data."""
    original = number - (number % 10 == 9)
    name = f"{LABELS[original % 3]}/{number}.jpg"
    for folder in (drawn, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if not (drawn / name).exists():
        image = cv2.resize(draw_phantom(LABELS[original % 3], np.random.default_rng(original))[0], (320, 272))
        cv2.imwrite(str(drawn / name), image if original == number else image[18:-12, 24:])
    (data / name).hardlink_to(drawn / name)


def add_images(setting, data, numbers):
    for _ in thread_map(partial(link_image, setting.scratch / "phantoms", data), numbers):
        pass


def inspect(work):
    """The cost of the command, and the number of groups that it finds."""
    cost = timed(
        "oncoflow", "inspect", "demo", "--data", work / "data", "--out", work / "out", "--store", work / "store"
    )
    with (work / "out/images.csv").open(newline="") as file:
        return cost, len({record["group"] for record in csv.DictReader(file)})


def measure(setting):
    for count, target in ((IMAGES // 10, ""), (IMAGES, "4 GB, and 12 times the smaller")):
        with tempfile.TemporaryDirectory(dir=setting.scratch) as folder:
            add_images(setting, (work := Path(folder)) / "data", range(count))
            cold, groups = inspect(work)
            yield row(
                f"`inspect`, {count:,} images; {groups:,} groups found of {count * 9 // 10:,}", cold, None, target
            )
            add_images(setting, work / "data", range(count, count + count // 100))
            yield row("The same with 1% more; the peer is the first time", inspect(work)[0], cold)
