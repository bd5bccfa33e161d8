"""Finds an exam's files, and writes its results into a folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from oncoflow.api.arguments import Location
from oncoflow.artifacts.names import REPORT
from oncoflow.artifacts.outputs import without_results
from oncoflow.bundle.manifest import Manifest
from oncoflow.data.sources.tree import walk
from oncoflow.errors import OncoflowError
from oncoflow.exams.assess import Exam
from oncoflow.exams.files import ExamFile

EXAM_FILE = "exam.json"
EXAM_RESULTS = (EXAM_FILE, REPORT, "dicom", "exam-[1-9]*")


def exam_files(sources: Iterable[Location | bytes]) -> tuple[list[ExamFile], list[Path]]:
    """The files among some paths, folders and bytes, each once, and the paths of those that are on disk."""
    files, paths = list[ExamFile](), dict[str, Path]()
    for source in sources:
        if isinstance(source, bytes):
            files.append(ExamFile.of_bytes(source, f"file {len(files) + 1}"))
            continue
        path = Path(source).expanduser()
        if not path.exists():
            raise OncoflowError("There is no file or folder at a given path. Check it.", private=f"It is {path}.")
        # A folder's name is kept, since it may say left or right.
        name = os.fsencode(path).decode(errors="replace")
        # `without_results` skips the files that earlier oncoflow commands wrote into the folder.
        for file_name, file in (without_results(walk(path, name)) if path.is_dir() else {name: path}).items():
            if paths.setdefault(os.path.realpath(file), file) is file:
                files.append(ExamFile.of_path(file, file_name))
    if not files:
        raise OncoflowError("There are no files to assess. Check the path.")
    return files, list(paths.values())


def write_exams(root: Path, exams: Sequence[Exam], manifest: Manifest) -> None:
    """Write the results of one exam into a folder, or those of each of several into `exam-1`, `exam-2` and so on."""
    from oncoflow.reports.exam import exam_page

    for number, exam in enumerate(exams, 1):
        folder = root / f"exam-{number}" if exams[1:] else root
        folder.mkdir(exist_ok=True)
        (folder / EXAM_FILE).write_text(exam.result.model_dump_json(indent=1), encoding="utf-8")
        (folder / REPORT).write_text(exam_page(exam, manifest), encoding="utf-8")
        if any(image.dicom and image.relevant for image in exam.result.images):
            from oncoflow.pacs.objects.build import file_bytes, result_objects  # highdicom is slow to import.

            (folder / "dicom").mkdir()
            for kind, dataset in result_objects(exam, manifest.modality).items():
                (folder / "dicom" / f"{kind}.dcm").write_bytes(file_bytes(dataset))
