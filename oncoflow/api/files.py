"""Copies results from the store into a user's output folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from oncoflow.artifacts.names import IMAGES, LEFT_OUT, METRICS, PREDICTIONS, REPORT, TRAINING_IMAGES
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.files import copy_folder
from oncoflow.registry import Version
from oncoflow.reports.card import CARD, model_card
from oncoflow.store import Store

EVALUATION = (REPORT, PREDICTIONS, TRAINING_IMAGES, LEFT_OUT, IMAGES, METRICS)
"""What users get of an evaluation."""
MODEL = ("model", CARD)


def deliver(out: OutputFolder, files: Mapping[str, Path | str]) -> None:
    """Put files, folders and texts into the output folder: all of them, or none."""
    with out.writing() as staged:
        for name, source in files.items():
            if isinstance(source, str):
                (staged / name).write_text(source, encoding="utf-8")
            else:
                (copy_folder if source.is_dir() else shutil.copyfile)(source, staged / name)


def evaluation_files(evaluation: Path) -> dict[str, Path]:
    """Those of the `EVALUATION` files that an evaluation has."""
    return {name: evaluation / name for name in EVALUATION if (evaluation / name).exists()}


def model_files(store: Store, version: Version) -> dict[str, Path | str]:
    """What users get of a version: its bundle and its card."""
    return {"model": store.folder(f"bundles/{version.digest}"), CARD: model_card(store, version)}
