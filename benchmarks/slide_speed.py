"""A 50,000 × 50,000 pixel slide: oncoflow against a plain OpenSlide and PyTorch loop over the same tiles and model.

    python benchmarks/slide_speed.py out/osteosarcoma/model OSTEOSARCOMA SCRATCH_FOLDER

The slide is a JPEG pyramid at 0.5 µm a pixel, with a disc of real tiles on glass. The plain loop is told where the
tissue is, reads the best level, and runs batches of 8. oncoflow's time includes finding the tissue.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openslide
import pyvips
import torch
from PIL import Image

from oncoflow.bundle.model import Model
from oncoflow.models.network import load_network
from oncoflow.slides.case import scale_of
from oncoflow.slides.reader import Slide
from oncoflow.slides.survey import Survey

SIDE, CELLS = 50_000, 25


def generate(path, data):
    tiles = [pyvips.Image.new_from_file(str(file)) for file in sorted(data.rglob("*.jpg"))]
    glass = (pyvips.Image.black(1024, 1024, bands=3) + 242).cast("uchar")
    cells = [
        tiles[at % len(tiles)] if np.hypot(at // CELLS - 12, at % CELLS - 12) < 9 else glass for at in range(CELLS**2)
    ]
    image = pyvips.Image.arrayjoin(cells, across=CELLS).zoom(2, 2).crop(0, 0, SIDE, SIDE)
    image = image.copy(interpretation="srgb", xres=2000, yres=2000)
    image.tiffsave(str(path), tile=True, tile_width=256, tile_height=256, pyramid=True, compression="jpeg")


def plain(model, path, boxes):
    manifest, slide, size = model.manifest, openslide.OpenSlide(path), model.manifest.preprocess.size
    networks = [load_network(model.folder / m.name, m.architecture, len(manifest.classes)) for m in manifest.members]
    level = slide.get_best_level_for_downsample(1.02 * (boxes[0][2] - boxes[0][0]) / size)
    start, calls = time.perf_counter(), []
    for at in range(0, len(boxes), 8):
        batch = []
        for left, top, right, _ in boxes[at : at + 8]:
            side = round((right - left) / slide.level_downsamples[level])
            region = slide.read_region((left, top), level, (side, side)).convert("RGB")
            batch.append(np.asarray(region.resize((size, size), Image.Resampling.BILINEAR)))
        with torch.inference_mode():
            calls.append(sum(network(torch.from_numpy(np.stack(batch)))[0] for network in networks))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "scratch"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    if not (path := arguments.scratch / "slide.tif").exists():
        generate(path, arguments.data)
    places = ["--out", arguments.scratch / "out", "--store", arguments.scratch / "store"]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "oncoflow", "slide", arguments.model, path, *places], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"the whole command: {time.perf_counter() - start:.0f} s, {peak:.2f} GB; target under 2 GB")

    model = Model(arguments.model, throughput=True)
    start = time.perf_counter()
    survey = Survey(
        Slide(path),
        scale_of(model.manifest, None),
        lambda tile: ((found := model.assess(tile)).status, found.probabilities),
    )
    ours, count = time.perf_counter() - start, len(survey.tiles)
    theirs = plain(model, path, [tile.box for tile in survey.tiles])
    print(f"{count} tissue tiles: {count / ours:.1f} a second against {count / theirs:.1f}")
    print(f"ratio {theirs / ours:.2f}; target 2")


if __name__ == "__main__":
    main()
