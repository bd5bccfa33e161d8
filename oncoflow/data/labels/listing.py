"""Gives each image file of a source its label, patient id and masks, from sheets or from folders."""

import os
import re
from collections import Counter
from collections.abc import Container
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from oncoflow.artifacts.credit import Credit
from oncoflow.artifacts.table import UNNAMED_SOURCE, Row, SourceInfo, Table, UnusedInput
from oncoflow.data.labels.masks import masks_of_images, pair_masks
from oncoflow.data.labels.matching import Matches, match_sheets
from oncoflow.data.sheets.label_rows import UNKNOWN, LabelRow, class_of
from oncoflow.data.sheets.laterality import parse_laterality
from oncoflow.data.sheets.reader import SHEET_SUFFIXES
from oncoflow.data.sources.frames import split_frame
from oncoflow.data.sources.source import Source
from oncoflow.data.sources.tree import is_image
from oncoflow.errors import OncoflowError
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id
from oncoflow.study.base import label_key
from oncoflow.study.data import KnownDataset, Layout
from oncoflow.study.schema import Study


def list_images(
    source: Source, study: Study, pseudonyms: Pseudonyms, known_images: Container[Path] = ()
) -> tuple[Table, dict[str, str]]:
    """A table with one row for each image file that is not a mask, and each row's raw patient id by path.

    A row's `masks` holds paths. Every other file, and each sheet row that cannot be used, is in `unused`.
    Files among `known_images` are not opened to find out whether they are images.
    """
    names = [name for name, path in sorted(source.files.items()) if path in known_images or is_image(name, path)]
    if not names:
        raise OncoflowError("The data holds no PNG, JPEG, TIFF, BMP or DICOM file. Check the path in --data.")
    known = _recognise(study.data.known, names)
    study_layout = study.data.layout
    layout = (known.layout if known else study_layout).model_copy(
        update={key: value for key, value in study_layout if value}
    )
    pairs = pair_masks(source.files, names)
    matches = match_sheets(source, study, layout, names, pairs)
    from_folders = matches is None
    matches = matches or Matches()
    listed_masks = matches.masks - matches.named
    images_by_mask = {
        mask: images for mask, images in pairs.items() if mask not in matches.named and mask not in listed_masks
    }
    masks_by_image = masks_of_images(images_by_mask)
    # The frames that a sheet chooses become files of the source, in place of their cine loop.
    frames = {name: split_frame(name)[0] for name in matches.entries if name not in source.files}
    source.files.update({name: source.files[loop] for name, loop in frames.items()})
    loops = set(frames.values())
    rows, patients = [], {}
    for name in sorted({*names, *frames} - loops):
        if name not in images_by_mask and name not in listed_masks:
            entry = _from_folder(name, study) if from_folders else matches.entries.get(name)
            row = _row(name, entry, matches.problems.get(name, ""), study, layout)
            row.source, row.masks = UNNAMED_SOURCE, row.masks or masks_by_image.get(name, [])
            if original := _captured_text(layout.copy_pattern, name) or frames.get(name):
                row.original = pseudonyms.of("original", original)
            patients[name] = (entry and entry.patient) or _captured_text(layout.patient_pattern, frames.get(name, name))
            rows.append(row)
    _check_labels(rows, matches, study, from_folders)
    _exclude_second_paths(rows, source)
    _name_sites(rows)
    used = matches.sheets.union(loops, *({row.path, *row.masks} for row in rows))
    masks = listed_masks | images_by_mask.keys()
    unused_files = [
        UnusedInput(path=name, reason=_why_unused(path, name in masks))
        for name, path in sorted(source.files.items())
        if name not in used
    ]
    namespace = study.data.namespace or (known.title if known else "")
    credit = Credit(
        title=known.title if known else "",
        licence=study.data.licence or (known.licence if known else ""),
        citation=study.data.citation or (known.citation if known else ""),
    )
    info = SourceInfo(known=known, credit=credit, public=study.data.public or source.published, namespace=namespace)
    table = Table(
        rows=rows, sources={UNNAMED_SOURCE: info}, unused=matches.unused + unused_files, findings=matches.findings
    )
    return table, patients


def _recognise(datasets: list[KnownDataset], names: list[str]) -> KnownDataset | None:
    """The published dataset that most file names match. A match gives a layout, but does not make the data public."""
    file_names = [name.rpartition("/")[2] for name in names]
    for known in datasets:
        if sum(bool(re.match(known.names, file_name, re.IGNORECASE)) for file_name in file_names) > len(file_names) / 2:
            return known
    return None


def _from_folder(name: str, study: Study) -> LabelRow | None:
    folders = PurePosixPath(name).parts[-2::-1]
    return next((LabelRow(0, name, folder) for folder in folders if class_of(folder, study) != UNKNOWN), None)


def _captured_text(pattern: str | None, name: str) -> str:
    match = re.search(pattern, name, re.IGNORECASE) if pattern else None
    return (match[1] or "") if match else ""


def _row(name: str, entry: LabelRow | None, problem: str, study: Study, layout: Layout) -> Row:
    row = Row(path=name, origin=_captured_text(layout.source_pattern, name).casefold())
    if entry is None or not entry.label:
        row.exclude(problem or "It has no label.")
        return row
    row.site, row.masks, row.extra = entry.site, list(entry.masks), entry.extra
    row.categories = entry.categories
    row.label = class_of(entry.label, study) or ""
    if problem:
        row.exclude(problem)
    elif not row.label:
        row.exclude("The study leaves its label out (data.labels).")
    elif any(fnmatchcase(name.rpartition("/")[2].casefold(), pattern.casefold()) for pattern in layout.exclude):
        row.exclude("The study leaves such files out (layout.exclude).")
    return row


def _exclude_second_paths(rows: list[Row], source: Source) -> None:
    """Keep one row for a file that appears under several paths through links, unless its labels differ."""
    first_rows: dict[tuple[str, int, str], Row] = {}
    for row in sorted(rows, key=lambda row: not row.usable):
        real_path = os.path.realpath(str(source.files[row.path]))  # As text, a file in S3 is not downloaded.
        if row.usable and first_rows.setdefault((real_path, split_frame(row.path)[1], row.label), row) is not row:
            row.exclude("It is a second path to a file that is in use.")


def _name_sites(rows: list[Row]) -> None:
    """Give each site its commonest spelling. A column headed `site` may instead say left or right, or hold `n/a`."""
    names: dict[str, str] = {}
    sites = [site for site, _ in Counter(row.site for row in rows).most_common() if canonical_id(site)]
    for site in [] if all(map(parse_laterality, sites)) else sites:
        names.setdefault(label_key(site), site)
    for row in rows:
        row.site_name = names.get(label_key(row.site), "")


def _why_unused(path: Path, is_mask: bool) -> str:
    if is_mask:
        return "It is a mask, and no image belongs to it."
    if not path.exists():
        return "It is a link that leads nowhere, or a link inside an archive."
    if path.suffix.lower() in SHEET_SUFFIXES:
        return "It is a sheet or a text from which no label was taken."
    return "It is not a PNG, JPEG, TIFF, BMP or DICOM file."


def _check_labels(rows: list[Row], matches: Matches, study: Study, from_folders: bool) -> None:
    classes = ", ".join(study.classes)
    if unknown := [matches.entries[row.path] for row in rows if row.label == UNKNOWN]:
        label_counts = Counter(entry.label for entry in unknown)
        raise OncoflowError(
            f"{len(unknown)} of the sheet's labels, the first in row {min(entry.row for entry in unknown)}, are "
            f"none of the classes ({classes}). Correct them, or map each with --set data.labels.LABEL=CLASS.",
            private=f"Found: {', '.join(repr(value[:40]) for value, _ in label_counts.most_common(5))}.",
        )
    if from_folders and not any(row.label for row in rows):
        raise OncoflowError(
            f"No image lies in a folder named after a class ({classes}), and no sheet has `path` and `label` "
            "columns. Rename the folders, map them with --set data.labels.FOLDER=CLASS, or add a sheet."
        )
