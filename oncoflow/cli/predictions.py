"""The inputs and outputs of the `predict` and `explain` commands.

With `outlines`, each lesion is also segmented and measured.
"""

import csv
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from oncoflow import NOTICE
from oncoflow.api.model import Model
from oncoflow.artifacts.csv_files import as_path_text, as_text
from oncoflow.artifacts.outputs import OutputFolder, without_results
from oncoflow.bundle.prediction import Prediction
from oncoflow.data.sources.tree import is_image, walk
from oncoflow.errors import OncoflowError
from oncoflow.images.errors import UnreadableImage

if TYPE_CHECKING:
    from oncoflow.exams.results import ExamResult

_ID_WIDTH, _SIZE_WIDTH = 28, 16
_SIZE_COLUMNS = ("lesions", "longest_mm", "perpendicular_mm")


def open_model(model: str, store: str, *, throughput: bool = False) -> Model:
    """Load a model. If the promotion gate rejected it, say so on standard error."""
    loaded = Model(model, store, throughput=throughput)
    if loaded.rejection:
        print(loaded.rejection, file=sys.stderr)
    return loaded


def image_files(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder replaced by the image files under it. Skipped files are counted on stderr."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        tree = without_results(walk(path))
        images = [file for name, file in tree.items() if is_image(name, file)]
        if not images:
            raise OncoflowError("A folder holds no PNG, JPEG, TIFF, BMP or DICOM file.", private=f"It is {path}.")
        if skipped := len(tree) - len(images):
            print(f"Skipped {skipped:,} file(s) in {_printable(path)} that are not images.", file=sys.stderr)
        files += images
    return files


def write_csv(
    path: Path, predictions: Iterable[tuple[Path, Prediction]], classes: Sequence[str], *, outlines: bool
) -> None:
    """Write a row for each file. A refused image has no label and no probabilities."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["path", "id", "status", "label", *(f"p_{name}" for name in classes), *_SIZE_COLUMNS * outlines]
        )
        for image, prediction in predictions:
            probabilities = [
                f"{prediction.probabilities[name]:.9f}" if prediction.probabilities else "" for name in classes
            ]
            writer.writerow(
                [
                    as_path_text(str(image)),
                    prediction.id,
                    prediction.status,
                    as_text(prediction.label or ""),
                    *probabilities,
                    *(_size_cells(prediction) if outlines else ()),
                ]
            )


def print_table(
    files: Sequence[Path], predictions: Iterable[tuple[Path, Prediction]], model: Model, *, outlines: bool
) -> None:
    """Print a row for each file as its prediction arrives. The reason is shown unless the status is `ok`."""
    classes = model.bundle.manifest.classes
    header = ["file", "status", "label", *classes, *["lesions"] * outlines, "id", "reason"]
    widths = [
        max(len(_printable(path)) for path in files),
        len("uncertain"),
        max(map(len, classes)),
        *[5] * len(classes),
    ]
    widths += [_SIZE_WIDTH] * outlines + [len(model.bundle.manifest.name) + _ID_WIDTH, 0]
    widths = [max(width, len(title)) for width, title in zip(widths, header, strict=True)]

    def print_row(cells: list[str]) -> None:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())

    print_row(header)
    for path, prediction in predictions:
        probabilities = [
            f"{prediction.probabilities[name]:.3f}" if prediction.probabilities else "-" for name in classes
        ]
        reason = "" if prediction.status == "ok" else prediction.reason
        sizes = ["; ".join(lesion.size for lesion in prediction.lesions or ()) or "-"] * outlines
        label = prediction.label or "-"
        print_row([_printable(path), prediction.status, label, *probabilities, *sizes, prediction.id, reason])
    print(f"\n{model.version}. {NOTICE}")


def result_stem(path: Path) -> str:
    """A file's name without its suffix. The last number of a name that is a DICOM UID is no suffix."""
    return path.name if path.suffix[1:].isdecimal() else path.stem


def write_masks(out: OutputFolder, predictions: Iterable[tuple[Path, Prediction]]) -> None:
    """Write each readable file's lesion segmentation as a mask of 0 and 255."""
    with out.writing() as staged:
        for path, prediction in predictions:
            if (mask := prediction.mask) is not None:
                Image.fromarray(255 * mask.astype(np.uint8)).save(staged / f"{result_stem(path)}.png", compress_level=1)


def print_exam(exam: "ExamResult") -> None:
    """Print an exam's result, then each breast's with its images, and the files that were left out."""
    from oncoflow.exams.results import BREAST_TITLES

    print(f"{exam.headline} ({exam.status}, id {exam.id}). {exam.reason}")
    for breast in exam.breasts:
        print(f"  {BREAST_TITLES[breast.laterality]}: {breast.headline}")
        for image in (exam.images[index] for index in breast.images if exam.images[index].label):
            frames = f", frames {' and '.join(map(str, sorted(image.frames)))}" if image.frames else ""
            sizes = "".join(f", {lesion.size}" for lesion in image.lesions or ())
            print(f"    {_printable(image.file)}: {image.headline}{sizes}{frames}")
    for image in (image for image in exam.images if not image.label):
        print(f"  Left out {_printable(image.file)}: {image.reason}")


def write_explanations(
    model: Model, files: Sequence[Path], method: str, target: str | None, out: OutputFolder
) -> list[str]:
    """Explain each file into `out`, and return a message for each that could not be read."""
    from oncoflow.api.display import show_progress
    from oncoflow.explain.overlay import png
    from oncoflow.progress import track

    lines: list[str] = []
    unreadable: list[str] = []
    with show_progress(), out.writing() as staged:
        for path in track(files, "Explaining"):
            try:
                explanation = model.explain(path, method, target)
            except UnreadableImage as error:
                # `is_bad_file` is false for a valid file of a kind that the model does not take.
                (unreadable if error.is_bad_file else lines).append(f"{_printable(path)}: {error}")
                continue
            prediction = explanation.prediction
            if explanation.map is None or explanation.overlay is None or prediction.probabilities is None:
                lines.append(f"{_printable(path)}: refused, so there is nothing to explain. {prediction.reason}")
                continue
            (staged / f"{result_stem(path)}.png").write_bytes(png(explanation.overlay))
            np.save(staged / f"{result_stem(path)}.npy", explanation.map)
            lines.append(
                f"{_printable(path)}: {prediction.status}, {prediction.label} "
                f"({max(prediction.probabilities.values()):.3f}), id {prediction.id}; "
                f"{explanation.target} is explained in {_printable(out.folder / result_stem(path))}.png"
            )
    for line in lines:
        print(line)
    return unreadable


def _size_cells(prediction: Prediction) -> list[object]:
    """The number of lesions, and the diameters of the longest."""
    if not prediction.lesions:
        return ["" if prediction.status == "refused" else 0, "", ""]
    return [len(prediction.lesions), prediction.lesions[0].longest_mm, prediction.lesions[0].perpendicular_mm]


def _printable(path: Path | str) -> str:
    return "".join(char if char.isprintable() else "?" for char in str(path))
