"""A model in the PACS gateway's own process, for a gateway that is given no server."""

from collections.abc import Sequence

from oncoflow.api.model import Model
from oncoflow.audit.predictions import Caller
from oncoflow.exams.files import ExamFile
from oncoflow.exams.results import ExamResult, ImageResult
from oncoflow.pacs.client import CALLER
from oncoflow.registry import find_bundle


class LocalModel:
    """Given a model's name without a version, it follows the promoted version, as a local server does."""

    def __init__(self, reference: str, store: str) -> None:
        self._reference, self._store = reference, store
        self.model = Model(reference, store)

    def modality(self) -> str:
        return self.model.bundle.manifest.modality

    def assess(self, files: Sequence[ExamFile], earlier: Sequence[ImageResult]) -> ExamResult:
        if find_bundle(self._reference, self._store) != self.model.bundle.folder:
            self.model = Model(self._reference, self._store)
        (exam,) = self.model.assessor(Caller(name=CALLER)).assess(files, earlier)
        return exam.result
