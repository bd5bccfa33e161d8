"""A 50,000 × 50,000 pixel slide: oncoflow against a plain OpenSlide and PyTorch loop over the same tiles and model.

The slide is a JPEG pyramid at 0.5 µm a pixel, with a disc of real tiles on glass. The plain loop is told where the
tissue is, reads the best level, and runs batches of 8. oncoflow's time is the whole command's.
"""

import time

import numpy as np
import openslide
import pyvips
from PIL import Image

from benchmarks.harness import Cost, row, timed
from benchmarks.peers.eager import Eager
from oncoflow.slides.case import scale_of
from oncoflow.slides.formats import open_slides
from oncoflow.slides.scan import SlideScan

SIDE, CELLS = 50_000, 25
QUICK = ("data.partial=true", "tuning.trials=0", "explanations.methods=[]")


def generate(path, data):
    tiles = [pyvips.Image.new_from_file(str(file)) for file in sorted(data.rglob("*.jpg"))]
    glass = (pyvips.Image.black(1024, 1024, bands=3) + 242).cast("uchar")
    cells = [
        tiles[index % len(tiles)] if np.hypot(index // CELLS - 12, index % CELLS - 12) < 9 else glass
        for index in range(CELLS**2)
    ]
    image = pyvips.Image.arrayjoin(cells, across=CELLS).zoom(2, 2).crop(0, 0, SIDE, SIDE)
    image = image.copy(interpretation="srgb", xres=2000, yres=2000)
    image.tiffsave(str(path), tile=True, tile_width=256, tile_height=256, pyramid=True, compression="jpeg")


def plain(model, path, boxes):
    slide, size = openslide.OpenSlide(path), model.manifest.preprocess.size
    level = slide.get_best_level_for_downsample(1.02 * (boxes[0][2] - boxes[0][0]) / size)
    start, predictions = time.perf_counter(), []
    for offset in range(0, len(boxes), 8):
        batch = []
        for left, top, right, _ in boxes[offset : offset + 8]:
            side = round((right - left) / slide.level_downsamples[level])
            region = slide.read_region((left, top), level, (side, side)).convert("RGB")
            batch.append(np.asarray(region.resize((size, size), Image.Resampling.BILINEAR)))
        predictions.append(model.probabilities(np.stack(batch)))
    return time.perf_counter() - start


def measure(setting):
    data, folder = setting.data / "osteosarcoma", setting.scratch / "osteosarcoma"
    places = ["--out", folder / "out", "--store", folder / "store"]
    if not (path := folder / "slide.tif").exists():
        timed("oncoflow", "run", "osteosarcoma", "--data", data, *(f"--set={change}" for change in QUICK), *places)
        generate(path, data)
    cost = timed(
        "oncoflow", "slide", folder / "out/model", path, "--out", folder / "slide", "--store", folder / "store"
    )
    with open_slides(path) as (slide,):
        manifest = (eager := Eager(folder / "out/model")).manifest
        survey = SlideScan(slide, scale_of(manifest, None), lambda tile: ("refused", None))
    theirs = Cost(plain(eager, path, [tile.box for tile in survey.tiles]))
    yield row(f"`slide`, {SIDE:,} pixels across, {len(survey.tiles)} tiles of tissue", cost, theirs, "2 times")
