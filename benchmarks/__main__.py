"""python -m benchmarks DATA SCRATCH [SUITE...]

DATA holds the real datasets, as for the tests. The `pipeline` suite leaves the model that the others time in SCRATCH.
Nothing else should be running on the machine.
"""

import argparse
import platform
from importlib import import_module
from pathlib import Path

from benchmarks.harness import HEADER, Setting
from oncoflow.bundle.graph import has_bfloat16
from oncoflow.parallel import CORES

SUITES = (
    "pipeline",
    "fine_tuning",
    "commands",
    "exams",
    "serving",
    "shapley",
    "slides",
    "audit",
    "training_memory",
    "records",
    "shadow",
)

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("scratch", type=Path)
parser.add_argument("suites", nargs="*", help=f"From {', '.join(SUITES)} and soak; by default all but soak")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - {*SUITES, "soak"}:
    parser.error(f"there is no suite {min(unknown)}")
setting = Setting(arguments.data.resolve(), arguments.scratch.resolve())
setting.scratch.mkdir(parents=True, exist_ok=True)
suites = arguments.suites or SUITES
if suites[0] != "pipeline" and not setting.model.is_dir():
    parser.error("run the pipeline suite first")

print(f"{CORES} {platform.machine()} cores, {'with' if has_bfloat16() else 'without'} bfloat16\n\n{HEADER}")
for suite in suites:
    for row in import_module(f"benchmarks.{suite}").measure(setting):
        print(row, flush=True)
