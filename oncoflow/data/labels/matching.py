"""Matches the rows of a source's label sheets to its image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial

from oncoflow.artifacts.table import UnusedInput
from oncoflow.data.labels.masks import count_mask_words, masks_of_images
from oncoflow.data.sheets.label_rows import LabelRow, class_of, read_label_rows
from oncoflow.data.sheets.laterality import BOTH, image_laterality
from oncoflow.data.sheets.numbers import parse_number
from oncoflow.data.sheets.reader import SHEET_SUFFIXES
from oncoflow.data.sources.frames import frame_count, frame_name
from oncoflow.data.sources.source import Source
from oncoflow.data.sources.tree import PathFinder, without_suffix
from oncoflow.errors import OncoflowError
from oncoflow.store.pseudonyms import canonical_id
from oncoflow.study.data import Layout, Sheet
from oncoflow.study.schema import Study


@dataclass
class Matches:
    """The sheet row of each file. `named` holds the files that a row names directly, not through their folder."""

    entries: dict[str, LabelRow] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)
    masks: set[str] = field(default_factory=set)
    sheets: set[str] = field(default_factory=set)
    unused: list[UnusedInput] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def match_sheets(
    source: Source, study: Study, layout: Layout, images: Sequence[str], images_by_mask: Mapping[str, list[str]]
) -> Matches | None:
    """The matches from the first sheet layout that fits the source, or None if the source has no label sheet."""
    all_sheets = [name for name in sorted(source.files) if name.lower().endswith(SHEET_SUFFIXES)]
    if not (all_sheets or source.sheet or study.data.layout.sheets):
        return None
    finders = PathFinder(images), PathFinder(source.files.keys() - set(images))
    for sheet in [*layout.sheets, Sheet()]:
        pattern = (sheet.files or "*").casefold()
        matching_sheets = [name for name in all_sheets if fnmatchcase(name.rpartition("/")[2].casefold(), pattern)]
        matcher = _Matcher(source, study, *finders, images_by_mask)
        for name in [source.sheet] if source.sheet else matching_sheets:
            entries = read_label_rows(
                source.files[name], sheet, study.classes, by_patient=bool(source.sheet), path_role=source.path_role
            )
            prefer_folders = _rows_name_folders(entries or [], finders[0], name.rpartition("/")[0])
            for entry in entries or []:
                matcher.add(entry, name, prefer_folders=prefer_folders)
        if matcher.matches.entries:
            return matcher.finished()
        if any(unused.path for unused in matcher.matches.unused) and (source.sheet or sheet.files):
            raise OncoflowError("No path in the label sheet leads to an image. Give paths relative to the sheet.")
        if sheet in study.data.layout.sheets[-1:]:
            break
    if source.sheet or study.data.layout.sheets:
        raise OncoflowError(
            "Found no label sheet with a column of paths and a column of labels. Head them `path` and `label`, "
            "or name yours in data.layout.sheets."
        )
    return None


def _rows_name_folders(entries: Sequence[LabelRow], images: PathFinder, sheet_folder: str) -> bool:
    """Whether a name such as `2`, which fits both the folder `2/` and the file `1/2.png`, means the folder.

    It does if the file lies in the folder of another row, or if the name is a patient's and the file is in its folder.
    """
    folders = {path: set(images.files_under(path)) for path in {entry.path for entry in entries}}
    in_any_folder = set().union(*folders.values())
    return any(
        name in in_any_folder and (entry.path == entry.patient or name not in folders[entry.path])
        for entry in entries
        if folders[entry.path]
        for name in images.files(entry.path, sheet_folder)
    )


class _Matcher:
    def __init__(
        self,
        source: Source,
        study: Study,
        images: PathFinder,
        others: PathFinder,
        images_by_mask: Mapping[str, list[str]],
    ) -> None:
        self._images_by_mask, self._masks_by_image = images_by_mask, masks_of_images(images_by_mask)
        self._source, self._study, self._images, self._other_files = source, study, images, others
        self._unlabelled: dict[str, str] = {}
        self.matches = Matches()

    def add(self, entry: LabelRow, sheet: str, *, prefer_folders: bool) -> None:
        """Give a row's label to the file that it names, or to those in the folder that it names."""
        matches, sheet_folder = self.matches, sheet.rpartition("/")[0]
        matches.sheets.add(sheet)
        if not entry.path:
            return self._unused(entry, sheet, "", "The sheet's row names no file.")
        # A patient whose folder is missing must not take another patient's file of that name.
        is_folder = prefer_folders and without_suffix(entry.path) == entry.path
        if self._source.path_role == "accession":  # These are matched exactly, since 007 and 7 may be two exams.
            return self._add_files(entry, sheet, [], self._files_by_accession.get(entry.path, []))
        named = [] if is_folder else self._find_file(entry, entry.path, sheet_folder, is_mask=False)
        in_folder = [] if named else self._images.files_under(entry.path)
        return self._add_files(entry, sheet, named, in_folder)

    @cached_property
    def _files_by_accession(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for name in sorted(self._source.files):
            files.setdefault(name.rpartition("/")[0], []).append(name)
        return files

    def _unused(self, entry: LabelRow, sheet: str, path: str, reason: str) -> None:
        self.matches.unused.append(UnusedInput(path=path, sheet=sheet, row=entry.row, reason=reason))

    def _add_files(self, entry: LabelRow, sheet: str, named: list[str], in_folder: list[str]) -> None:
        matches, sheet_folder, unused = self.matches, sheet.rpartition("/")[0], partial(self._unused, entry, sheet)
        names = named or self._filter_by_laterality(entry, in_folder)
        matches.named.update(named)
        if not names:
            if in_folder:
                return unused(entry.path, "The sheet's row is for a side of which its folder holds no image.")
            if self._other_files.files(entry.path, sheet_folder):
                return unused(entry.path, "The sheet's row names a file that is not an image of a known format.")
            return unused(entry.path, "The sheet's row names a file that is missing.")
        masks = {mask_path: self._find_file(entry, mask_path, sheet_folder, is_mask=True) for mask_path in entry.masks}
        for mask_path in (mask_path for mask_path, mask_files in masks.items() if not mask_files):
            unused(mask_path, "The sheet's row names a mask that is missing.")
        entry = replace(entry, masks=tuple(name for mask_files in masks.values() for name in mask_files))
        matches.masks.update(entry.masks)
        for name in names:
            # Stills that were cut from a cine loop may be listed with their frame too, which then chooses nothing.
            count = frame_count(self._source.files[name]) if entry.frame else 0
            frame = parse_number(entry.frame) if count > 1 else 0
            if count > 1 and not (1 <= frame <= count and frame % 1 == 0):
                unused(entry.path, "The sheet's row names a frame that its loop lacks. Frames are numbered from 1.")
            else:
                self._assign_label(frame_name(name, int(frame)) if frame else name, entry)
        return None

    def finished(self) -> Matches:
        """The matches, once every row has been added."""
        matches = self.matches
        matches.problems |= {name: reason for name, reason in self._unlabelled.items() if name not in matches.entries}
        if headings := sorted({entry.guessed_heading for entry in matches.entries.values()} - {""}):
            matches.findings.append(
                f"The sheet has no patient heading, but its column {headings[0][:40]!r} looks like patient ids and is "
                "used as them. To use another, name it in data.layout.sheets."
            )
        return matches

    def _find_file(self, entry: LabelRow, path: str, sheet_folder: str, *, is_mask: bool) -> list[str]:
        # Parallel folders of images and masks hold the same names, and the sheet's suffix may be that of either.
        found: set[str] = set()
        for match in self._images.files(path, sheet_folder):
            paired = (self._masks_by_image if is_mask else self._images_by_mask).get(match, [])
            found.update(PathFinder(paired).files(path, sheet_folder) or (is_mask and paired) or [match])
        candidates = sorted(found)
        if len(candidates) > 1:
            best = (max if is_mask else min)(map(count_mask_words, candidates))
            candidates = [name for name in candidates if count_mask_words(name) == best]
        if len(candidates) > 1:
            raise OncoflowError(
                f"Row {entry.row} of the label sheet fits {len(candidates)} files. Give its folder too."
            )
        return candidates

    def _filter_by_laterality(self, entry: LabelRow, names: list[str]) -> list[str]:
        """The images of a folder that have the row's laterality. A cancer in one breast does not label the other."""
        is_cancer = class_of(entry.label, self._study) in self._study.cancer
        if entry.laterality == BOTH or not (entry.laterality or is_cancer):
            return names
        lateralities = {name: image_laterality(name, self._source.files[name]) for name in names}
        if not entry.laterality:
            if {"L", "R"} <= set(lateralities.values()):
                raise OncoflowError(
                    f"Row {entry.row} of the label sheet gives a cancer to a folder with images of both sides of the "
                    "body. Add a `laterality` column that says L, R or both."
                )
            return names
        if not any(lateralities.values()):
            return names
        for name, laterality in lateralities.items():
            self._unlabelled[name] = (
                "The sheet labels only the other side of the body."
                if laterality
                else "Its side of the body is not recorded."
            )
        return [name for name in names if lateralities[name] == entry.laterality]

    def _assign_label(self, name: str, entry: LabelRow) -> None:
        earlier = self.matches.entries.setdefault(name, entry)
        patients = {canonical_id(patient) for patient in (earlier.patient, entry.patient)} - {""}
        if class_of(earlier.label, self._study) != class_of(entry.label, self._study) or len(patients) > 1:
            self.matches.problems[name] = "The sheet gives it two different labels or patients."
        elif earlier is not entry:
            masks = tuple(dict.fromkeys(earlier.masks + entry.masks))
            self.matches.entries[name] = replace(earlier, patient=earlier.patient or entry.patient, masks=masks)
