"""Finds new images on a DICOMweb server, and fetches them into the spool, the PACS gateway's queue on disk."""

import logging
import tempfile
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian

from oncoflow.data.sources.dicomweb import DicomWeb
from oncoflow.errors import Denied, OncoflowError, Unavailable
from oncoflow.exams.files import exam_key
from oncoflow.images.dicom_tags import tag_text
from oncoflow.pacs import metrics
from oncoflow.pacs.intake import take
from oncoflow.pacs.settings import GatewaySettings
from oncoflow.pacs.spool import Spool

_TRIES, _TRIES_IF_UNAVAILABLE = 3, 100

log = logging.getLogger("oncoflow.pacs")


class StudySearch:
    """Lists a study's instances only when the server's count of them has changed, or is not given."""

    def __init__(self, server: DicomWeb, spool: Spool, settings: GatewaySettings) -> None:
        self._server, self._spool, self._settings = server, spool, settings
        self._counts: dict[str, str] = {}
        self._failures: Counter[str] = Counter()

    def run(self) -> None:
        """Fetch what is new in the recent studies. One that fails gets no result yet, and is tried again."""
        first_day = date.today() - timedelta(self._settings.search_days)
        filters = {"StudyDate": f"{first_day:%Y%m%d}-"}
        if (modality := self._settings.selection.patterns["Modality"].pattern).isalpha():
            filters["ModalitiesInStudy"] = modality.upper()
        studies = {tag_text(study, "StudyInstanceUID"): study for study in self._server.studies(filters)}
        self._counts = {uid: count for uid, count in self._counts.items() if uid in studies}
        for uid, study in studies.items():
            count = tag_text(study, "NumberOfStudyRelatedInstances")
            try:
                if not count or count != self._counts.get(uid):
                    self._fetch(uid, study)
                    self._counts[uid] = count
            except OncoflowError as error:
                self._spool.keep_waiting(uid)
                metrics.FAILURES.labels("fetch").inc()
                log.warning("A study could not be fetched. %s", error)

    def _fetch(self, study_uid: str, study: Dataset) -> None:
        selection, failure = self._settings.selection, None
        for instance in self._server.instances(study_uid, ["Manufacturer", *selection.patterns]):
            uid = tag_text(instance, "SOPInstanceUID")
            if self._spool.knows(study_uid, uid) or not selection.selects(instance, is_partial=True):
                continue
            with tempfile.NamedTemporaryFile(dir=self._spool.incoming) as file:
                try:
                    self._server.download(study_uid, instance, Path(file.name))
                    if (outcome := take(Path(file.name), self._spool, self._settings)) == "invalid":
                        raise OncoflowError("An image is damaged, or too large.")
                except Denied:
                    raise
                except OncoflowError as error:
                    self._failures[uid] += 1
                    if self._failures[uid] < (_TRIES_IF_UNAVAILABLE if isinstance(error, Unavailable) else _TRIES):
                        failure = error
                        continue
                    log.warning("An image counts as missing from its study. %s", error)
                    self._keep_as_missing(study, instance, Path(file.name))
                else:
                    if outcome == "no_space":
                        raise OncoflowError("The waiting images have reached --max-gigabytes.")
            self._failures.pop(uid, None)
        if failure:
            raise failure

    def _keep_as_missing(self, study: Dataset, instance: Dataset, path: Path) -> None:
        """Keep the tags from the search. Without pixels, the model lists the image as one that it could not assess."""
        header = Dataset({element.tag: element for element in (*study, *instance)})
        header.SpecificCharacterSet, header.file_meta = "ISO_IR 192", FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.save_as(path, enforce_file_format=True)
        self._spool.add(exam_key(header), header.StudyInstanceUID, header.SOPInstanceUID, path)
