"""How well near-duplicates are told from unrelated scans.

python -m benchmarks.quality.duplicates DATA
"""

import argparse
import csv
import io
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.data.dedup.fingerprint import compute_fingerprint
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.parallel import thread_map

_RANDOM = np.random.default_rng(0)


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def _cropped(image: Image.Image, most: float) -> Image.Image:
    left, top, right, bottom = _RANDOM.uniform(0, most, 4)
    return image.crop((image.width * left, image.height * top, image.width * (1 - right), image.height * (1 - bottom)))


def framed(image: Image.Image, box: tuple[int, int, int, int], number: int = 0) -> Image.Image:
    """A scan inside a box of a scanner's screen, with its banner, settings, depth scale and grey bar."""
    screen = Image.new("L", (800, 600))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 800, 50), fill=70)
    draw.text((10, 4), f"GENERAL HOSPITAL   BREAST   L12-5   MI 0.9  TIS 0.1\nID {number:06}", fill=255, font_size=18)
    for line in range(20):
        draw.text((4, 60 + 26 * line), f"Gn {line * 7 % 60} DR {40 + line}", fill=230, font_size=15)
        draw.text((720, 60 + 26 * line), f"- {line / 4}", fill=230, font_size=15)
    draw.text((10, 578), "Freeze   Store   Measure   Annotate   Body mark   Report   End exam", fill=220, font_size=18)
    screen.paste(Image.linear_gradient("L").resize((16, 300)), (778, 100))
    screen.paste(image.resize((box[2] - box[0], box[3] - box[1])), box[:2])
    return screen


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at 50": lambda image: _jpeg(image, 50),
    "half size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "128 × 128": lambda image: image.resize((128, 128)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "cropped by up to 10% a side": lambda image: _cropped(image, 0.1),
    "cropped by up to 25% a side": lambda image: _cropped(image, 0.25),
    "all at once": lambda image: _jpeg(
        _cropped(image, 0.15).transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((256, 256)), 70
    ),
}
BOXES = {"large": (110, 60, 710, 570), "medium": (170, 90, 650, 480), "small": (260, 70, 600, 330)}


def _fingerprints(images: list[Image.Image]) -> list[np.ndarray]:
    return list(thread_map(lambda image: compute_fingerprint(np.asarray(image)), images))


def _groups(fingerprints: list[np.ndarray]) -> DisjointSet:
    joined = DisjointSet(range(len(fingerprints)))
    for copy in find_near_duplicates(fingerprints):
        joined.merge(copy.first, copy.second)
    return joined


def main() -> None:
    """Print the share of altered BUSI images that are found, and of unrelated ones taken for near-duplicates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with (data / "busi-reference/folds.csv").open() as file:
        lines = list(csv.DictReader(file))
    images = [Image.open(data / "busi/Dataset_BUSI_with_GT" / line["path"]).convert("L") for line in lines]
    known = _fingerprints(images)
    groups = _groups(known)
    pairs = [(a, b) for a, b in itertools.combinations(range(len(lines)), 2) if lines[a]["group"] == lines[b]["group"]]
    grouped = sum(groups.connected(first, second) for first, second in pairs)
    print(f"Published pairs: {grouped} of {len(pairs)}, in {groups.n_subsets} groups")
    for name, alter in ALTERATIONS.items():
        matched = {
            copy.first for copy in find_near_duplicates(_fingerprints([alter(image) for image in images[::3]]), known)
        }
        print(f"{name}: {len(matched)} of {len(images[::3])} found")
    other = [Image.open(path).convert("L") for path in sorted(data.glob("breast-usg/*/case???.png"))]
    taken = {copy.first for copy in find_near_duplicates(_fingerprints(other), known)}
    print(f"BrEaST: {len(taken)} of {len(other)} taken for BUSI")
    unrelated = [images[min(group)] for group in groups.subsets()][:400]
    for name, box in BOXES.items():
        screens = [framed(image, box, number) for number, image in enumerate(unrelated)]
        fingerprints = _fingerprints(screens)
        matched = {
            c.first
            for c in find_near_duplicates(_fingerprints([_jpeg(s, 60) for s in screens[:100]]), fingerprints)
            if c.first == c.second
        }
        print(
            f"400 scans in a {name} frame: {_groups(fingerprints).n_subsets} groups; {len(matched)} of 100 copies found"
        )


if __name__ == "__main__":
    main()
