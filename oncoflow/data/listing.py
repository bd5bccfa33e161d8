"""Gives each image file of a source its label, patient and masks, from sheets or from folders."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from oncoflow.data import sheets
from oncoflow.data.labels import Entry, read_entries
from oncoflow.data.pseudonyms import Pseudonyms
from oncoflow.data.sources import Source
from oncoflow.data.table import Row, Table
from oncoflow.data.tree import Finder, is_image, without_suffix
from oncoflow.errors import OncoflowError
from oncoflow.study.base import label_key
from oncoflow.study.data import Known, Layout, Sheet
from oncoflow.study.schema import Study

_MASK = re.compile(r"(.+?)[_ -]mask([_ -]?\d+)?", re.IGNORECASE)
_UNKNOWN = "?"


@dataclass
class _Labelling:
    entries: dict[str, Entry] = field(default_factory=dict)
    conflicts: set[str] = field(default_factory=set)
    masks: set[str] = field(default_factory=set)
    labels_without_file: set[str] = field(default_factory=set)
    masks_without_file: int = 0


def list_images(source: Source, study: Study, pseudonyms: Pseudonyms) -> Table:
    """One row for each image file, masks aside. `masks` holds paths; no pixel has been read yet."""
    names = [name for name, path in sorted(source.files.items()) if is_image(name, path)]
    if not names:
        raise OncoflowError("The data holds no PNG, JPEG, TIFF, BMP or DICOM file. Check the path in --data.")
    known = _recognise(study.data.known, names)
    own = study.data.layout
    layout = (known.layout if known else own).model_copy(update={key: value for key, value in own if value})
    finder = Finder(names)
    found = _from_sheets(source, study, layout, finder)
    from_folders = found is None
    found = found or _Labelling()
    beside = _masks_beside([name for name in names if name not in found.entries], names)
    masks = found.masks.union(*beside.values())
    rows = []
    for name in names:
        if name in found.entries or not (name in masks or _MASK.fullmatch(without_suffix(name))):
            entry = _from_folder(name, study) if from_folders else found.entries.get(name)
            row = _row(name, entry, study, layout, pseudonyms)
            row.masks = row.masks or beside.get(name, [])
            if name in found.conflicts:
                row.exclude("The sheet gives it two different labels or patients.")
            rows.append(row)
    _check_labels(rows, found, study, from_folders)
    return Table(
        rows=rows,
        known=known,
        labels_without_file=len(found.labels_without_file),
        masks_without_file=found.masks_without_file,
    )


def class_of(label: str, study: Study) -> str | None:
    """The class that a label means: None if the study leaves it out, `?` if the study does not know it."""
    key = label_key(label)
    exact = {label_key(name): name for name in study.classes} | {
        label_key(alias): target for alias, target in study.data.labels.items()
    }
    if key in exact:
        return exact[key]
    matches = {target for alias, target in study.data.labels.items() if fnmatchcase(key, label_key(alias))}
    return matches.pop() if len(matches) == 1 else _UNKNOWN


def _recognise(datasets: list[Known], names: list[str]) -> Known | None:
    """The known dataset that most file names look like. It settles the layout and counts, never privacy."""
    bases = [name.rpartition("/")[2] for name in names]
    for known in datasets:
        if sum(bool(re.match(known.names, base, re.IGNORECASE)) for base in bases) > len(bases) / 2:
            return known
    return None


def _masks_beside(unlabelled: list[str], names: list[str]) -> dict[str, list[str]]:
    images = {without_suffix(name).casefold(): name for name in names}
    masks: dict[str, list[str]] = {}
    for name in unlabelled:
        if (match := _MASK.fullmatch(without_suffix(name))) and (owner := images.get(match[1].casefold())):
            masks.setdefault(owner, []).append(name)
    return masks


def _from_folder(name: str, study: Study) -> Entry | None:
    folders = PurePosixPath(name).parts[-2::-1]
    if folders and folders[0].casefold() in ("mask", "masks"):
        return None
    return next((Entry(0, name, folder) for folder in folders if class_of(folder, study) != _UNKNOWN), None)


def _from_sheets(source: Source, study: Study, layout: Layout, finder: Finder) -> _Labelling | None:
    """The labels in the first kind of sheet that the source has, or None if it has none."""
    everything = [name for name in sorted(source.files) if name.lower().endswith(sheets.SUFFIXES)]
    for sheet in [*layout.sheets, Sheet()]:
        pattern = (sheet.files or "*").casefold()
        chosen = [name for name in everything if fnmatchcase(name.rpartition("/")[2].casefold(), pattern)]
        found = _Labelling()
        for name in [source.sheet] if source.sheet else chosen:
            entries = read_entries(source.files[name], sheet, study.classes, by_patient=bool(study.data.tcia))
            for entry in entries or []:
                _add(found, entry, name.rpartition("/")[0], finder, study)
        if found.entries:
            return found
        if found.labels_without_file and (source.sheet or sheet.files):
            raise OncoflowError("No path in the label sheet leads to an image. Give paths relative to the sheet.")
        if sheet in study.data.layout.sheets[-1:]:
            break
    if source.sheet or study.data.layout.sheets:
        raise OncoflowError(
            "Found no label sheet with a column of paths and a column of labels. Head them `path` and `label`, "
            "or name yours in data.layout.sheets."
        )
    return None


def _add(found: _Labelling, entry: Entry, beside: str, finder: Finder, study: Study) -> None:
    def one(written: str) -> list[str]:
        matches = finder.files(written, beside)
        if len(matches) > 1:
            raise OncoflowError(f"Row {entry.row} of the label sheet fits {len(matches)} files. Give its folder too.")
        return matches

    names = one(entry.path) or finder.inside(entry.path)
    if not names and entry.label and class_of(entry.label, study) != _UNKNOWN:
        found.labels_without_file.add(label_key(without_suffix(entry.path)))
    masks = [name for written in entry.masks for name in one(written)]
    found.masks.update(masks)
    if names:
        found.masks_without_file += len(entry.masks) - len(masks)
    for name in names:
        earlier = found.entries.setdefault(name, replace(entry, masks=tuple(masks)))
        patients = {label_key(patient) for patient in (earlier.patient, entry.patient) if patient}
        if class_of(earlier.label, study) != class_of(entry.label, study) or len(patients) > 1:
            found.conflicts.add(name)
        elif entry.patient and not earlier.patient:
            found.entries[name] = replace(earlier, patient=entry.patient)


def _row(name: str, entry: Entry | None, study: Study, layout: Layout, pseudonyms: Pseudonyms) -> Row:
    base = name.rpartition("/")[2]

    def captured(pattern: str | None) -> str:
        match = re.search(pattern, name, re.IGNORECASE) if pattern else None
        return (match[1] or "") if match else ""

    row = Row(path=name, source=captured(layout.source_pattern).casefold())
    row.patients = pseudonyms.patient((entry and entry.patient) or captured(layout.patient_pattern))
    if original := captured(layout.copy_pattern):
        row.original = pseudonyms.of("original", original)
    if entry is None or not entry.label:
        row.exclude("It has no label.")
        return row
    row.site, row.masks, row.extra = entry.site, list(entry.masks), entry.extra
    row.label = class_of(entry.label, study) or ""
    if not row.label:
        row.exclude("The study leaves its label out (data.labels).")
    elif any(fnmatchcase(base.casefold(), pattern.casefold()) for pattern in layout.exclude):
        row.exclude("The study leaves such files out (layout.exclude).")
    return row


def _check_labels(rows: list[Row], found: _Labelling, study: Study, from_folders: bool) -> None:
    classes = ", ".join(study.classes)
    if unknown := [found.entries[row.path] for row in rows if row.label == _UNKNOWN]:
        values = Counter(entry.label for entry in unknown)
        raise OncoflowError(
            f"{len(unknown)} of the sheet's labels, the first in row {min(entry.row for entry in unknown)}, are "
            f"none of the classes ({classes}). Correct them, or map each with --set data.labels.LABEL=CLASS.",
            private=f"Found: {', '.join(repr(value[:40]) for value, _ in values.most_common(5))}.",
        )
    if from_folders and not any(row.label for row in rows):
        raise OncoflowError(
            f"No image lies in a folder named after a class ({classes}), and no sheet has `path` and `label` "
            "columns. Rename the folders, map them with --set data.labels.FOLDER=CLASS, or add a sheet."
        )
