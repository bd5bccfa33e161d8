"""`trace`, `verify` and `gc` on a log of a million predictions, one a second and each in an entry of its own.

It works on a copy of the store's records, and takes about 4 GB of disk. The probabilities, hashes and signals are
random, so they compress no better than real ones. The files are written without a flush, which would take an hour.
"""

import random
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.harness import row, timed
from oncoflow.audit.predictions import Caller, LoggedPrediction
from oncoflow.audit.streams import STREAM_ENTRIES
from oncoflow.bundle.manifest import read_bundle
from oncoflow.bundle.prediction import decide_status, result_fields
from oncoflow.registry import find_version
from oncoflow.store import open_store
from oncoflow.store.chain import LogEntry, entry_key

COUNT = 1_000_000


def write_stream(root, manifest, digest, start, rng):
    """A stream's entries and anchors, as a server writes them. Returns one of its ids."""
    stream, previous = f"{start:08x}{rng.bytes(4).hex()}", ""
    log = f"predictions/{manifest.name}/{stream}"
    for folder in (log, f"witnesses/{log}"):
        (root / folder).mkdir(parents=True)
    for number, probabilities in enumerate(rng.dirichlet([0.3] * len(manifest.classes), STREAM_ENTRIES), 1):
        status, reason = decide_status(probabilities, 1, "", manifest)
        line = LoggedPrediction(
            id=f"{manifest.name}-{stream}-{number}-0-{rng.bytes(2).hex()}",
            time=datetime.fromtimestamp(start + number + rng.random(), UTC),
            caller=Caller(name="pacs", address=f"10.0.0.{rng.integers(20)}"),
            verb="predict",
            model=digest,
            image=f"file-{rng.bytes(16).hex()}",
            reason=reason,
            signals=dict(zip(("brightness", "contrast", "novelty"), rng.random(3).round(4), strict=True)),
            **result_fields(status, probabilities, manifest),
        )
        entry = LogEntry(entry_key(log, number), line.model_dump_json().encode(), previous)
        (root / entry.key).write_bytes(entry.to_bytes())
        (root / f"witnesses/{log}/{number:06d}-{(previous := entry.digest)[:16]}").touch()
    return line.id


def measure(setting):
    with tempfile.TemporaryDirectory(dir=setting.scratch) as folder:
        ignored = shutil.ignore_patterns("work", "predictions", "archives", "packs")
        root = shutil.copytree(setting.store, Path(folder, "store"), ignore=ignored)
        store, rng = open_store(str(root)), np.random.default_rng(0)
        manifest, digest = read_bundle(store.folder(f"bundles/{find_version('busi@1', store).digest}"))
        starts = range(int(time.time()) - COUNT, int(time.time()) - STREAM_ENTRIES + 1, STREAM_ENTRIES)
        identifier = random.Random(0).choice([write_stream(root, manifest, digest, start, rng) for start in starts])

        def command(*arguments, **options):
            return timed("oncoflow", *arguments, "--store", root, **options)

        yield row(f"`trace`, among {COUNT:,} predictions", command("trace", identifier, repeats=5), target="1 s")
        yield row("`gc`, which packs them", command("gc"))
        areas = "predictions", "packs", "archives", "witnesses/predictions", "witnesses/archives"
        sizes = [stored.size for area in areas for stored in store.listing(area).values()]
        yield row("The packed log", f"{len(sizes):,} objects, {sum(sizes) / 1e6:.0f} MB", target="1,000 and 200 MB")
        yield row("`trace`, packed", command("trace", identifier, repeats=5), target="1 s")
        yield row("`verify`, packed", command("verify"))
        yield row("`monitor`, packed", command("monitor", "busi@1"))
