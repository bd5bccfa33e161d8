"""Labels changed by calipers and frames, and pictures refused, in styles that the preprocessing was not designed on.

python -m benchmarks.quality.screens MODEL STUDY DATA [--sample N]

Give a model that was not trained on DATA. Each image gets one style of each kind, in turn.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.quality.screen_styles import CALIPERS, FRAMES, PHOTOS
from oncoflow.bundle.model import BundleModel
from oncoflow.data.ingest import ingest
from oncoflow.data.stored_images import lesion_mask, stored_pixels
from oncoflow.evaluation.robustness import is_label_changed
from oncoflow.evaluation.sampling import sample_paths
from oncoflow.parallel import thread_map
from oncoflow.store import open_store
from oncoflow.study.load import load_study

PHOTO_INTERVAL = 4


def outcomes(model, store, number, row):
    """For each alteration of one image: its kind, its style, and whether the label changed or it was refused."""
    pixels, mask, rng = stored_pixels(store, row.stored), lesion_mask(store, row), np.random.default_rng(number)
    original = model.assess(pixels)

    def style(styles):
        return list(styles.items())[number % len(styles)]

    def is_changed(altered):
        return is_label_changed(original, model.assess(altered))

    name, draw = style(CALIPERS)
    yield "changed by calipers", name, is_changed(draw(pixels, rng, mask if mask is not None and mask.any() else None))
    name, draw = style(FRAMES)
    yield "changed by a frame", name, is_changed(draw(pixels, rng))
    if number % PHOTO_INTERVAL == 0:
        name, draw = style(PHOTOS)
        yield "photographs refused", name, model.assess(draw(pixels, rng)).status == "refused"
        yield "negatives refused", "negative", model.assess(255 - pixels).status == "refused"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("model", "study", "data"):
        parser.add_argument(name)
    parser.add_argument("--sample", type=int, default=180)
    arguments = parser.parse_args()
    model, results = BundleModel(Path(arguments.model), throughput=True), defaultdict(lambda: defaultdict(list))
    study = load_study(arguments.study, data=arguments.data, overrides=["data.partial=true"])
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(folder)
        rows = [row for row in ingest(study, store).table.rows if row.usable]
        sample = sample_paths(rows, arguments.sample, 0)
        rows = [row for row in rows if row.path in sample]
        each = thread_map(lambda item: list(outcomes(model, store, *item)), enumerate(rows))
        for row, row_outcomes in zip(rows, each, strict=True):
            for kind, style, outcome in row_outcomes:
                for key in ("all", f"class {row.label}", f"style {style}"):
                    results[kind][key].append(outcome)
    for kind, by_key in results.items():
        print(f"{kind}: " + "; ".join(f"{key} {sum(values)}/{len(values)}" for key, values in sorted(by_key.items())))


if __name__ == "__main__":
    main()
