"""How `oncoflow inspect` grows from 1,000 to 10,000 images of 560 × 480 pixels, a tenth of them cropped copies.

    python benchmarks/inspect_scale.py SCRATCH_FOLDER

The images take about 2 GB, and are kept for the next run.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from oncoflow.data.phantoms import draw_phantom
from oncoflow.parallel import thread_map

LABELS = ("benign", "malignant", "normal")


def write_image(folder, number):
    original = number - (number % 10 == 9)
    path = folder / LABELS[original % 3] / f"{number}.png"
    if not path.exists():
        picture = cv2.resize(draw_phantom(path.parent.name, np.random.default_rng(original))[0], (560, 480))
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), picture if original == number else picture[30:-20, 40:])


def measure(scratch, count):
    data = scratch / str(count)
    list(thread_map(lambda number: write_image(data, number), range(count)))
    with tempfile.TemporaryDirectory(dir=scratch) as work:
        command = [sys.executable, "-m", "oncoflow", "inspect", "demo", "--data", data, "--out", f"{work}/out"]
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--store", f"{work}/store"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        with Path(work, "out/images.csv").open(newline="") as file:
            groups = Counter(row["group"] for row in csv.DictReader(file))
    print(f"{count:,} images: {seconds:.0f} s, largest process {usage.ru_maxrss / 1e6:.2f} GB, ", end="")
    print(f"{len(groups):,} groups of {count * 9 // 10:,} true ones, the largest of {max(groups.values())}")
    return seconds


if __name__ == "__main__":
    small, large = (measure(Path(sys.argv[1]), count) for count in (1_000, 10_000))
    print(f"ratio: {large / small:.1f}; target at most 12")
