"""python -m benchmarks.peers.script MODEL predict|OUT_FOLDER FILE...: predicts in batches, or writes Grad-CAM maps."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.peers.eager import Eager

BATCH = 8

model, task, files = Eager(Path(sys.argv[1])), sys.argv[2], [Path(name) for name in sys.argv[3:]]
if task == "predict":
    for start in range(0, len(files), BATCH):
        print(
            model.probabilities(np.stack([model.prepared(path.read_bytes()) for path in files[start : start + BATCH]]))
        )
else:
    Path(task).mkdir(exist_ok=True)
    for path in files:
        values, overlay_png = model.explained(path.read_bytes())
        np.save(Path(task, path.stem), values)
        Path(task, f"{path.stem}.png").write_bytes(overlay_png)
