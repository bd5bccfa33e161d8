"""The share of each kind of image that a breast ultrasound model refuses.

python benchmarks/quality/refusals.py out/busi/model "$ONCOFLOW_TEST_DATA"
"""

import sys
from pathlib import Path

import numpy as np

from oncoflow.bundle.model import BundleModel
from oncoflow.images.decode import decode
from oncoflow.parallel import thread_map

SETS = {
    "BrEaST (should be answered)": "breast-usg/*/case???.png",
    "bone X-rays": "bone-xray/*/*.jpg",
    "oral histology": "oral/**/*.jpg",
    "osteosarcoma tiles": "osteosarcoma/**/*.jpg",
}


def main():
    model = BundleModel(Path(sys.argv[1]), throughput=True)

    def assess(path):
        assessment = model.assess(decode(path.read_bytes()).pixels)
        return assessment.status == "refused", assessment.ood_score

    print(f"The model refuses beyond a distance of {model.manifest.thresholds.novelty:.2f}.")
    for name, pattern in SETS.items():
        refused, distances = np.array(list(thread_map(assess, sorted(Path(sys.argv[2]).glob(pattern))))).T
        spread = " ".join(f"{value:.2f}" for value in np.percentile(distances, (0, 1, 50, 95, 100)))
        print(f"{name}: {refused.sum():.0f} of {len(refused)} refused; distances (least, 1%, half, 95%, most) {spread}")


if __name__ == "__main__":
    main()
