"""An exam's files, and their grouping by patient and DICOM study."""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, Self

from oncoflow.bundle.manifest import Manifest
from oncoflow.data.labels.modalities import UNSPECIFIC_CODES, described_codes
from oncoflow.data.sheets.laterality import parse_laterality
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.exams.results import Instance, Laterality
from oncoflow.images.decode import SUFFIXES
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.header import is_dicom

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_FILES = 1000
BREAST_PARTS = r"|.*(BREAST|MAMM|AXILLA).*"
"""The values of Body Part Examined that name a breast exam. The tag is often empty."""

_POSSIBLE_PARTS = BREAST_PARTS + "|CHEST|THORAX"  # Some scanners have no entry for the breast.
_LATERALITIES: dict[str, Laterality] = {"L": "left", "R": "right"}


@dataclass(frozen=True)
class ExamFile:
    """A file's name for reports, and a function that opens it."""

    name: str
    open: Callable[[], AbstractContextManager[BinaryIO]]

    @classmethod
    def of_path(cls, path: Path, name: str) -> Self:
        """A file on disk."""
        return cls(name, partial(_open_path, path))

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> Self:
        """A file in memory."""
        return cls(name, partial(io.BytesIO, data))

    @classmethod
    def of_stream(cls, stream: BinaryIO, name: str) -> Self:
        """An open file, which stays open."""
        return cls(name, lambda: nullcontext(stream))


@dataclass(frozen=True)
class Listed:
    """A file and what its header or its name says. One with a `problem` is left out without being decoded.

    A file that is not `relevant`, such as another modality, does not count as a missing part of the exam.
    """

    file: ExamFile
    exam: str = ""
    laterality: Laterality = "unknown"
    dicom: Instance | None = None
    problem: str = ""
    relevant: bool = True


def group_files(files: Sequence[ExamFile], manifest: Manifest) -> dict[str, list[Listed]]:
    """The files of each exam, by its key. Files that name no patient or study are one exam, if no other file does."""
    if len(files) > MAX_FILES:
        raise OncoflowError(f"There are {len(files):,} files, and the limit is {MAX_FILES:,}. Give one exam at a time.")
    listed = [_list(file, manifest) for file in files]
    keys = list(dict.fromkeys(entry.exam for entry in listed if entry.exam and entry.relevant))
    if not keys:
        named = {entry.exam for entry in listed}
        return {named.pop() if len(named) == 1 else "": listed}
    exams: dict[str, list[Listed]] = {key: [] for key in keys}
    for entry in listed:
        if entry.exam in exams:
            exams[entry.exam].append(entry)
            continue
        problem = entry.problem or "It names no patient or study, so it is not pooled with the DICOM images."
        for key in keys:
            exams[key].append(replace(entry, problem=problem, dicom=None))
    return exams


def exam_key(dataset: "Dataset") -> str:
    """A digest of the patient's id and the study's UID, or an empty string if the file names nobody.

    The name counts only if one of those is absent, since a PACS can correct it between two images of a study.
    """
    from oncoflow.images.dicom_tags import tag_text

    name = re.sub(r"[\W_]", "", tag_text(dataset, "PatientName")).casefold()
    identity = [tag_text(dataset, "PatientID"), tag_text(dataset, "StudyInstanceUID")]
    if not all(identity):
        identity.append(name)
    return digest(identity)[:32] if any(identity) else ""


def _open_path(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UnreadableImage(f"The file cannot be opened ({error.strerror}). Check its path.") from None


def _list(file: ExamFile, manifest: Manifest) -> Listed:
    path = PurePosixPath(file.name.replace("\\", "/"))
    entry = Listed(file, laterality=_named_laterality(path.stem, path.parent.name))
    try:
        with file.open() as stream:
            stream.seek(0)
            if is_dicom(stream.read(132)):
                return _list_dicom(entry, stream, manifest)
    except UnreadableImage as error:
        return replace(entry, problem=str(error))
    if re.fullmatch(r"\.(mp4|m4v|mov|avi|wmv|mpe?g|mkv|webm|gif)", path.suffix.lower()):
        return replace(entry, problem="Video files cannot be read. Export the loop as DICOM.")
    if re.fullmatch(r"\.[a-z]{2,4}", path.suffix.lower()) and path.suffix.lower() not in SUFFIXES:
        return replace(entry, problem="It is not a PNG, JPEG, TIFF, BMP or DICOM file.", relevant=False)
    return entry


def _list_dicom(entry: Listed, stream: BinaryIO, manifest: Manifest) -> Listed:
    from oncoflow.images.dicom import scan_header
    from oncoflow.images.dicom_tags import header_of, read_tags, tag_text

    try:
        dataset = read_tags(stream)
        header, text = header_of(dataset), partial(tag_text, dataset)
        uids = [text(keyword) for keyword in ("SOPClassUID", "SeriesInstanceUID", "SOPInstanceUID")]
        described = _named_laterality(*map(text, ("ImageComments", "SeriesDescription")))
        entry = replace(
            entry,
            exam=exam_key(dataset),
            laterality=_LATERALITIES.get(header.laterality, entry.laterality if described == "unknown" else described),
            dicom=Instance(sop_class=uids[0], series=uids[1], uid=uids[2]) if all(uids) and header.exam else None,
        )
        codes, part = described_codes(manifest.modality), text("BodyPartExamined")
        is_image = "Rows" in dataset or "Image Storage" in getattr(dataset.get("SOPClassUID"), "name", "")
    except Exception:  # pydicom raises every kind of error on damaged input.
        return replace(entry, problem="The DICOM file is damaged or cut short. Export or copy it again.")
    try:
        scan_header(dataset)
    except UnreadableImage as error:
        return replace(entry, problem=str(error), relevant=is_image and error.is_bad_file)
    if codes and header.modality not in codes | UNSPECIFIC_CODES:
        return replace(entry, problem=f"It is of another modality than {manifest.modality}.", relevant=False)
    if "breast" in manifest.modality.casefold() and not re.fullmatch(_POSSIBLE_PARTS, part, re.IGNORECASE):
        return replace(entry, problem="Its header names another part of the body than the breast.", relevant=False)
    return entry


def _named_laterality(*texts: str) -> Laterality:
    """The side of the body that the first of these texts to name one gives."""
    sides = (parse_laterality(_without_stray_letters(text)) for text in texts)
    return _LATERALITIES.get(next(filter(None, sides), ""), "unknown")


def _without_stray_letters(text: str) -> str:
    """A single letter is a side only alone or beside "breast". Elsewhere it may be an initial or an abbreviation."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"\br/o\b", "", text.casefold()))
    return " ".join(
        word
        for index, word in enumerate(words)
        if len(word) > 1 or len(words) == 1 or "breast" in words[max(0, index - 1) : index + 2]
    )
