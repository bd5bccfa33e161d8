"""Predictions and explanations as the terminal and the disk get them."""

import getpass
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from oncoflow import NOTICE
from oncoflow.bundle.answers import Prediction
from oncoflow.bundle.model import Model
from oncoflow.images.decode import decode, read_file
from oncoflow.images.faults import UnreadableImage
from oncoflow.outputs import Output
from oncoflow.parallel import thread_map
from oncoflow.records.predictions import Caller, PredictionLog
from oncoflow.registry import rejection_notice
from oncoflow.store import open_store

_RECORDED_TOGETHER = 16
_ID_WIDTH = 28


def open_log(store: str, model: Model) -> PredictionLog:
    """The log of a model's answers in a store. If the gate rejected the model, standard error says so."""
    opened = open_store(store)
    if notice := rejection_notice(opened, model.manifest.name, model.digest):
        print(notice, file=sys.stderr)
    return PredictionLog(opened, model.manifest.name, model.digest)


def predictions(model: Model, log: PredictionLog, files: Sequence[Path], unreadable: list[str]) -> Iterator[Prediction]:
    """Each file's answer, once it is in the log. A message for each file that cannot be read joins `unreadable`."""

    def answer(path: Path) -> tuple[Prediction, str]:
        data = None
        try:
            found = model.answer(model.assess(decode(data := read_file(path)).pixels))
        except UnreadableImage as error:
            if error.is_fault:
                unreadable.append(f"{path}: {error}")
            found = model.refuse(str(error))
        return found, log.hash_of(data)

    answered = thread_map(answer, files)
    while batch := list(islice(answered, _RECORDED_TOGETHER)):
        log.record(batch, this_user(), "predict")
        yield from (found for found, _ in batch)


def print_table(files: Sequence[Path], answers: Iterable[tuple[Path, Prediction]], model: Model) -> None:
    """Print a row for each file as its answer arrives. Only an answer that is not `ok` shows its reason."""
    classes = model.manifest.classes
    header = ["file", "status", "label", *classes, "id", "reason"]
    widths = [max(len(_name(path)) for path in files), len("uncertain"), max(map(len, classes)), *[5] * len(classes)]
    widths += [len(model.manifest.name) + _ID_WIDTH, 0]
    widths = [max(width, len(title)) for width, title in zip(widths, header, strict=True)]

    def row(cells: list[str]) -> None:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())

    row(header)
    for path, answer in answers:
        chances = [f"{answer.probabilities[name]:.3f}" if answer.probabilities else "-" for name in classes]
        reason = "" if answer.status == "ok" else answer.reason
        row([_name(path), answer.status, answer.label or "-", *chances, answer.id, reason])
    print(f"\n{model.version}. {NOTICE}")


def write_explanations(
    model: Model, log: PredictionLog, files: Sequence[Path], method: str, target: str | None, out: Output
) -> list[str]:
    """Explain each file into `out`, and return a message for each that could not be read."""
    from oncoflow.cli.display import displayed
    from oncoflow.explain.explainer import Explainer
    from oncoflow.explain.overlay import png
    from oncoflow.progress import track

    explainer = Explainer(model)
    lines: list[str] = []
    unreadable: list[str] = []
    with displayed(), out.writing() as staged:
        for path in track(files, "Explaining"):
            try:
                found = explainer.explain(decode(data := read_file(path)).pixels, method, target)
            except UnreadableImage as error:
                (unreadable if error.is_fault else lines).append(f"{_name(path)}: {error}")
                continue
            answer = found.prediction
            log.record([(answer, log.hash_of(data))], this_user(), "explain")
            if found.map is None or found.overlay is None or answer.probabilities is None:
                lines.append(f"{_name(path)}: refused, so there is nothing to explain. {answer.reason}")
                continue
            (staged / f"{path.stem}.png").write_bytes(png(found.overlay))
            np.save(staged / f"{path.stem}.npy", found.map)
            said = f"{answer.status}, {answer.label} ({max(answer.probabilities.values()):.3f}), id {answer.id}"
            lines.append(f"{_name(path)}: {said}; {found.target} is explained in {_name(out.folder / path.stem)}.png")
    for line in lines:
        print(line)
    return unreadable


def this_user() -> Caller:
    """Whoever runs this command."""
    try:
        return Caller(name=getpass.getuser())
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return Caller(name=f"user {os.getuid()}")


def _name(path: Path) -> str:
    return "".join(char if char.isprintable() else "?" for char in str(path))
