"""A hospital's store after two runs, between which a reviewer corrected some labels."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import oncoflow as api
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.pipelines.workers import steps_in_workers
from oncoflow.store import open_store
from tests.support import PROCESSES, read_csv

STUDY = {
    "name": "ward",
    "modality": "breast ultrasound phantoms",
    "classes": ["benign", "malignant", "normal"],
    "cancer": ["malignant"],
    "split": {"folds": 3, "validation": 0.25},
    "preprocess": {"size": 48, "grey": True},
    "candidates": {"svm": {"family": "hand-made", "features": ["moments", "glcm"]}},
    "explanations": {"methods": []},
    "evaluation": {"robustness": {"sample": 0}},
    "gate": {"floors": {"accuracy": 0.4, "balanced_accuracy": 0, "sensitivity": 0}},
}


@dataclass
class Ward:
    root: Path
    rows: list
    flipped: dict
    runs: list
    review: object = None

    @property
    def store(self):
        return self.root / "store"

    def copy(self, folder):
        return open_store(str(shutil.copytree(self.store, folder / "store")))

    def files_of(self, patient):
        return [self.root / "data" / row["path"] for row in self.rows if row["patient"] == patient]

    def write_labels(self):
        lines = [",".join(row.values()) for row in self.rows]
        (self.root / "data/labels.csv").write_text("\n".join(["path,label,patient", *lines]))


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    with steps_in_workers():
        return _run_twice(tmp_path_factory.mktemp("ward"))


def _run_twice(root):
    write_phantoms(root / "drawn", 120)
    ward = Ward(root, [], {}, [])
    for number, image in enumerate(sorted(root.glob("drawn/*/*[0-9].png"))):
        patient = f"MRN-{48200 + number // 2}"
        (folder := root / "data" / patient).mkdir(parents=True, exist_ok=True)
        for file in image.parent.glob(f"{image.stem}*"):
            file.rename(folder / file.name.replace(image.stem, str(number)))
        ward.rows.append({"path": f"{patient}/{number}.png", "label": image.parent.name, "patient": patient})
    for row in ward.rows[-40::8]:
        ward.flipped[row["path"]], row["label"] = row["label"], "benign"
    ward.write_labels()
    options = {"data": root / "data", "store": ward.store}
    ward.runs.append(api.run(STUDY, out=root / "first", **options))
    ward.review = api.review(STUDY, out=root / "review", **options)

    lines = [line for line in read_csv(ward.review.corrections_csv) if line["path"] in ward.flipped]
    text = "".join(f"{line['path']};{line['image']};Benign;{ward.flipped[line['path']].upper()};\n" for line in lines)
    (root / "back.csv").write_text(f"Reviewed\n\nPath;Image;Label;Corrected label;Author\n{text[:-1]}the reviewer\n")
    tested = next(line["path"] for line in read_csv(root / "first/predictions.csv") if line["label"] == "benign")
    next(row for row in ward.rows if row["path"] == tested)["label"] = "malignant"
    ward.write_labels()
    ward.runs.append(api.run(STUDY, out=root / "second", overrides={"data.corrections": root / "back.csv"}, **options))
    return ward


def _until_killed(work, arguments, variables, pipe):
    os.environ.update(variables)
    pipe.send("started")
    work(*arguments)


def run_and_kill(work, arguments, seconds):
    """Run a function in a process, and kill that after some time. Returns how long it ran, and whether it finished."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_until_killed, args=(work, arguments, dict(os.environ), sender))
    process.start()
    receiver.recv()
    start = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return time.monotonic() - start, process.exitcode == 0


def upload(folder, store):
    """Copy a store in a folder to S3, where published folders have another layout."""
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        is_published = parts[0] in ("bundles", "evaluations", "tables") or parts[:2] == ("work", "ingested")
        if is_published and len(parts) == 2 + (parts[0] == "work"):
            store.publish("/".join(parts), shutil.copytree(path, store.local / "upload"))
        elif path.is_file() and not is_published and parts[:2] != ("work", "pipelines"):
            store.create("/".join(parts), path.read_bytes())
    return store
