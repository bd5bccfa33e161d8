"""Takes a received DICOM object into the spool (the PACS gateway's queue on disk), by whichever protocol it came."""

from pathlib import Path
from typing import Literal

from oncoflow.exams.files import exam_key
from oncoflow.images.dicom_tags import read_tags, tag_text
from oncoflow.images.errors import MAX_LOOP_BYTES
from oncoflow.images.header import MANUFACTURER
from oncoflow.pacs import metrics
from oncoflow.pacs.settings import GatewaySettings
from oncoflow.pacs.spool import Spool

Outcome = Literal["kept", "not_selected", "own_result", "repeated", "invalid", "no_space"]


def take(file: Path, spool: Spool, settings: GatewaySettings) -> Outcome:
    """Keep a file of the spool's `incoming` folder if its tags select it. The caller deletes the original."""
    outcome = _take(file, spool, settings)
    metrics.INSTANCES.labels(outcome).inc()
    return outcome


def _take(file: Path, spool: Spool, settings: GatewaySettings) -> Outcome:
    try:
        with file.open("rb") as stream:
            dataset = read_tags(stream)
        keywords = ("StudyInstanceUID", "SOPInstanceUID", "SeriesInstanceUID", "SOPClassUID")
        uids, key = [tag_text(dataset, keyword) for keyword in keywords], exam_key(dataset)
        is_selected, is_own = settings.selection.selects(dataset), tag_text(dataset, "Manufacturer") == MANUFACTURER
    except Exception:  # pydicom raises every kind of error on damaged input.
        return "invalid"
    if not all(uids) or (is_selected and file.stat().st_size > MAX_LOOP_BYTES):
        return "invalid"
    if is_own:
        return "own_result"
    if is_selected and spool.backlog().bytes + file.stat().st_size > settings.max_gigabytes * 1e9:
        spool.keep_waiting(uids[0])
        return "no_space"
    if not spool.add(key, uids[0], uids[1], file if is_selected else None):
        return "repeated"
    return "kept" if is_selected else "not_selected"
