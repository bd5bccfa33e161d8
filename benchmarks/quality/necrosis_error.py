"""The error of percent necrosis on a mosaic of each patient's tiles, by the model that never saw that patient.

    python benchmarks/quality/necrosis_error.py out/osteosarcoma OSTEOSARCOMA STORE

STORE is that of the run, whose `work/` still holds the model of each fold.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pyvips

from oncoflow.bundle.model import BundleModel
from oncoflow.digests import file_digest
from oncoflow.slides.case import scale_of, scanned_slides, summarise_case


def assess(model, path, rows):
    def classify(tile):
        return (assessment := model.assess(tile)).status, assessment.probabilities

    with scanned_slides([(path, 1.0)], scale_of(model.manifest, None), classify) as parts:
        areas = dict.fromkeys(model.manifest.classes, 0.0)
        for tile in parts[0].scan.tiles:
            areas[rows[tile.box[0] // 1024]["label"]] += tile.area
        dead, live = areas[model.manifest.tiles.necrotic], areas[model.manifest.tiles.viable]
        return 100 * dead / (dead + live) if dead + live else None, summarise_case(parts, model.manifest)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("out", "data", "store"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    bundles = {file_digest(path): path.parent for path in arguments.store.glob("work/selections/*/*/bundle.json")}
    with (arguments.out / "predictions.csv").open(newline="") as file:
        everything, errors = list(csv.DictReader(file)), []
    for fold, digest in json.loads((arguments.out / "metrics.json").read_text())["models"].items():
        if rows := [row for row in everything if row["split"] == fold]:
            with tempfile.TemporaryDirectory() as folder:
                tiles = [pyvips.Image.new_from_file(str(arguments.data / row["path"])) for row in rows]
                pyvips.Image.arrayjoin(tiles).tiffsave(str(path := Path(folder, "mosaic.tif")), tile=True)
                truth, case = assess(BundleModel(bundles[digest], throughput=True), path, rows)
            print(
                f"{Path(rows[0]['path']).name[:7]}, {len(rows)} tiles: truly {truth}. {case['reason']} {case['tiles']}"
            )
            if truth is not None and case["grade"]:
                errors.append(abs(case["necrosis_percent"] - truth))
    print(f"mean absolute error: {np.mean(errors):.1f} points, over {len(errors)} patients")


if __name__ == "__main__":
    main()
