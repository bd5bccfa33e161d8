"""What all suites share: their inputs, a way to time a process, and the rows that they report."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

HEADER = "| Measure | oncoflow | Peer | Times better | Target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Setting:
    data: Path
    scratch: Path

    @property
    def busi(self):
        return self.data / "busi"

    @property
    def store(self):
        return self.scratch / "busi/store"

    @property
    def model(self):
        return self.scratch / "busi/out/model"

    def images(self, count):
        """BUSI's images in a seeded order, repeated as needed."""
        paths = sorted(self.busi.rglob("*).png"))
        random.Random(0).shuffle(paths)
        return [paths[index % len(paths)] for index in range(count)]

    def large_image(self):
        """One of them at 12 million pixels."""
        if not (path := self.scratch / "large.jpg").exists():
            Image.open(self.images(1)[0]).convert("RGB").resize((4000, 3000)).save(path, quality=95)
        return path


@dataclass(frozen=True)
class Cost:
    """Seconds, and the peak memory of the largest process in GB."""

    seconds: float
    gigabytes: float = 0
    output: str = ""

    def per(self, count):
        return Cost(self.seconds / count, self.gigabytes)

    def __str__(self):
        taken = f"{1000 * self.seconds:.3g} ms" if self.seconds < 1 else f"{self.seconds:.3g} s"
        return taken + (f", {self.gigabytes:.2f} GB" if self.gigabytes else "")


def row(measure, ours, peer=None, target=""):
    """A line of the table."""
    ratio = f"{peer.seconds / ours.seconds:.2f}" if peer else ""
    return f"| {measure} | {ours} | {peer or ''} | {ratio} | {target} |"


def python(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def timed(module, *arguments, repeats=1, env=None):
    """The median cost of a Python module as a command."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("w+") as usage:
            # GNU time, since a child's own peak starts from that of this process.
            command = ["time", "--format=%M", f"--output={usage.name}", *python(module, *arguments)]
            start = time.perf_counter()
            done = subprocess.run(command, stdout=output, stderr=output, env=os.environ | (env or {}))
            seconds = time.perf_counter() - start
            output.seek(0)
            if done.returncode:
                sys.exit(output.read())
            costs.append(Cost(seconds, int(usage.read()) * 1024 / 1e9, output.read()))
    return sorted(costs, key=lambda cost: cost.seconds)[repeats // 2]


def median_seconds(function, items):
    """The median time of a function over items, after one call to warm it."""
    function(items[0])
    return statistics.median(each_seconds(function, items))


def each_seconds(function, items):
    for item in items:
        start = time.perf_counter()
        function(item)
        yield time.perf_counter() - start
