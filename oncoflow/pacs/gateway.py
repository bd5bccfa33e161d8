"""The PACS gateway's loop: search, assess the DICOM studies that are complete, and deliver their results."""

import io
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from pydicom import Dataset, dcmread

from oncoflow.data.sources.dicomweb import DicomWeb
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.exams.assess import Exam
from oncoflow.exams.files import MAX_FILES, ExamFile
from oncoflow.pacs import dimse, metrics
from oncoflow.pacs.client import ExamModel
from oncoflow.pacs.objects.build import file_bytes, result_objects
from oncoflow.pacs.search import StudySearch
from oncoflow.pacs.settings import GatewaySettings
from oncoflow.pacs.spool import Spool, WaitingStudy

REMEMBERED_DAYS = 90
"""How long after its last image a study is remembered, beyond the days that are searched."""

_BATCH_BYTES = 1 << 30
_IDLE_SECONDS = 0.2
_HOUSEKEEPING_SECONDS = 3600

log = logging.getLogger("oncoflow.pacs")


class Gateway:
    """Works on one study at a time. Whatever fails stays in the spool (the queue on disk) and is tried again."""

    def __init__(self, settings: GatewaySettings, model: ExamModel, spool: Spool) -> None:
        self._settings, self._model, self._spool = settings, model, spool
        self._search: StudySearch | None = None
        self._send: Callable[[Dataset], None]
        if settings.dicomweb:
            tls = settings.tls
            identity = (tls.certificate, tls.key or tls.certificate) if tls.certificate else None
            server = DicomWeb(settings.dicomweb, tls.authority, identity)
            self._search, self._send = StudySearch(server, spool, settings), server.store
        if settings.destination:
            self._send = partial(dimse.send, destination=settings.destination, settings=settings)
        self._started = time.time()
        self._searched = self._next_search = self._next_housekeeping = 0.0

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set."""
        while not stop.is_set():
            self._search_if_due()
            has_worked = self._deliver_next() or self._assess_next()
            with _attempt("housekeeping"):
                metrics.show_backlog(self._spool.backlog())
                if time.time() >= self._next_housekeeping:
                    self._next_housekeeping = time.time() + _HOUSEKEEPING_SECONDS
                    self._spool.forget(time.time() - 86400 * (REMEMBERED_DAYS + self._settings.search_days))
            if not has_worked:
                stop.wait(_IDLE_SECONDS)

    def _search_if_due(self) -> None:
        if self._search and (started := time.time()) >= self._next_search:
            with _attempt("search"):
                self._search.run()
                self._searched = started
            self._next_search = time.time() + self._settings.poll_seconds

    def _assess_next(self) -> bool:
        """A study is complete once nothing has come for `quiet_seconds`, in which the gateway was able to receive."""
        quiet_since = (self._searched if self._search else time.time()) - self._settings.quiet_seconds
        with _attempt("assess"):
            if quiet_since >= self._started and (study := self._spool.next_study(quiet_since)):
                try:
                    self._assess(study)
                except Exception:
                    self._spool.postpone_study(study)
                    raise
                return True
        return False

    def _assess(self, study: WaitingStudy) -> None:
        files: list[ExamFile] = []
        images = study.earlier
        for batch in _batches(study.files):
            result = self._model.assess(batch, images)
            files, images = files + batch, result.images
        exam = Exam(result, [*[None] * len(study.earlier), *files])
        if not (objects := result_objects(exam, self._model.modality(), study.results + 1, study.report_uid)):
            metrics.FAILURES.labels("select").inc()
            log.warning("A selected study gets no result. %s", images[-1].reason)
            damaged = [image for image in images[len(study.earlier) :] if image.relevant]
            self._spool.answer(study, study.earlier + damaged, study.report_uid, [])
            return
        wanted = [file_bytes(dataset) for kind, dataset in objects.items() if kind not in self._settings.omitted]
        self._spool.answer(study, result.images, objects["report"].SOPInstanceUID, wanted)
        metrics.RESULTS.labels(result.concern).inc()
        log.info("Assessed a study of %d files, as %s.", len(result.images), result.id)

    def _deliver_next(self) -> bool:
        with _attempt("deliver"):
            if waiting := self._spool.next_object():
                number, data = waiting
                try:
                    self._send(dcmread(io.BytesIO(data)))
                except Exception as error:
                    self._spool.postpone_object(None if isinstance(error, Unavailable) else number)
                    raise
                self._spool.delivered(number)
                metrics.DELIVERED.inc()
                return True
        return False


def run_gateway(settings: GatewaySettings, model: ExamModel, stop: threading.Event) -> None:
    """Listen, search and answer until `stop` is set."""
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool(settings.state)))
        gateway = Gateway(settings, model, spool)
        if settings.callers:
            port = stack.enter_context(dimse.receiving(settings, spool))
            log.info("Listening as %s on %s, port %d.", settings.title, settings.host, port)
        if settings.dicomweb:
            log.info("Searching the last %d days of studies by DICOMweb.", settings.search_days)
        gateway.run(stop)


def _batches(paths: dict[str, Path]) -> Iterator[list[ExamFile]]:
    """A study's files, named by their UIDs, in groups that are within the limits of one request."""
    batch: list[ExamFile] = []
    size = 0
    for uid, path in paths.items():
        size += path.stat().st_size
        if batch and (len(batch) == MAX_FILES or size > _BATCH_BYTES):
            yield batch
            batch, size = [], path.stat().st_size
        batch.append(ExamFile.of_path(path, uid))
    yield batch


@contextmanager
def _attempt(stage: str) -> Iterator[None]:
    """Log and count a failure, and carry on."""
    try:
        yield
    except Exception as error:
        metrics.FAILURES.labels(stage).inc()
        # Another exception's text can quote a tag. Its type and traceback cannot.
        unexpected = f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"
        log.warning("The %s stage failed. %s", stage, error if isinstance(error, OncoflowError) else unexpected)
