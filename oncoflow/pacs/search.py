"""Finds new images on a DICOMweb server, and fetches them into the spool."""

import logging
import tempfile
from datetime import date, timedelta
from pathlib import Path

from oncoflow.data.sources.dicomweb import DicomWeb
from oncoflow.errors import OncoflowError
from oncoflow.images.dicom_tags import tag_text
from oncoflow.pacs import metrics
from oncoflow.pacs.intake import take
from oncoflow.pacs.settings import GatewaySettings
from oncoflow.pacs.spool import Spool

log = logging.getLogger("oncoflow.pacs")


class StudySearch:
    """Lists a study's instances only when the server's count of them has changed, or is not given."""

    def __init__(self, server: DicomWeb, spool: Spool, settings: GatewaySettings) -> None:
        self._server, self._spool, self._settings = server, spool, settings
        self._counts: dict[str, str] = {}

    def run(self) -> None:
        """Fetch what is new in the recent studies. One that fails is kept from being answered, and tried again."""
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
                    self._fetch(uid)
                    self._counts[uid] = count
            except OncoflowError as error:
                self._spool.keep_waiting(uid)
                metrics.FAILURES.labels("fetch").inc()
                log.warning("A study could not be fetched. %s", error)

    def _fetch(self, study_uid: str) -> None:
        selection = self._settings.selection
        for instance in self._server.instances(study_uid, ["Manufacturer", *selection.patterns]):
            is_known = self._spool.knows(study_uid, tag_text(instance, "SOPInstanceUID"))
            if not is_known and selection.selects(instance, is_partial=True):
                with tempfile.NamedTemporaryFile(dir=self._spool.incoming) as file:
                    self._server.download(study_uid, instance, Path(file.name))
                    if take(Path(file.name), self._spool, self._settings) == "no_space":
                        raise OncoflowError("The waiting images have reached --max-gigabytes.")
