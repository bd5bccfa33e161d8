"""Copies results from the store into a user's output folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from oncoflow.artifacts.names import EVALUATION_FILES
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.files import copy_folder
from oncoflow.registry import Version
from oncoflow.reports.card import CARD, model_card
from oncoflow.store import Store

MODEL = ("model", CARD)


def deliver(out: OutputFolder, files: Mapping[str, Path | str]) -> None:
    """Write files, folders and texts into the output folder. If one fails, none is written."""
    with out.writing() as staged:
        for name, source in files.items():
            if isinstance(source, str):
                (staged / name).write_text(source, encoding="utf-8", newline="")
            else:
                (copy_folder if source.is_dir() else shutil.copyfile)(source, staged / name)


def evaluation_files(evaluation: Path) -> dict[str, Path]:
    """Those of the `EVALUATION_FILES` that an evaluation has."""
    return {name: evaluation / name for name in EVALUATION_FILES if (evaluation / name).exists()}


def model_files(store: Store, version: Version) -> dict[str, Path | str]:
    """A model version's bundle (its exported files) and model card, by their names in the output folder."""
    return {"model": store.folder(f"bundles/{version.digest}"), CARD: model_card(store, version)}
