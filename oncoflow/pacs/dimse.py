"""Receives images and sends results by C-STORE."""

import logging
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, _config, evt
from pynetdicom.events import Event
from pynetdicom.status import code_to_category

from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.pacs import metrics
from oncoflow.pacs.intake import take
from oncoflow.pacs.settings import Destination, GatewaySettings
from oncoflow.pacs.spool import Spool

_VERIFICATION = "1.2.840.10008.1.1"
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLER_NOT_RECOGNISED = (1, 1, 3)
_TIMEOUT_SECONDS = 30
_MAX_PDU_BYTES = 2**20
# A deflated file cannot be read one frame at a time, so its sender is made to inflate it.
_TRANSFER_SYNTAXES = [syntax for syntax in ALL_TRANSFER_SYNTAXES if syntax != DeflatedExplicitVRLittleEndian]

logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)  # It logs UIDs and the text of exceptions.
_config.LOG_HANDLER_LEVEL = "none"
_config.STORE_RECV_CHUNKED_DATASET = True

log = logging.getLogger("oncoflow.pacs")


@contextmanager
def receiving(settings: GatewaySettings, spool: Spool) -> Iterator[int]:
    """Accept C-ECHO and C-STORE from the named callers inside the block. Yields the port."""

    def check_caller(event: Event) -> None:
        requestor = event.assoc.requestor
        title = getattr(requestor.primitive, "calling_ae_title", "")
        if not any(caller.admits(title, requestor.address) for caller in settings.callers):
            metrics.REJECTED_CALLERS.inc()
            log.warning("Rejected the caller %r at %s, which --caller does not name.", title, requestor.address)
            event.assoc.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            event.assoc.kill()

    def store(event: Event) -> int:
        try:
            outcome = take(event.dataset_path, spool, settings)
        except (OSError, sqlite3.Error) as error:
            log.error("An image could not be kept (%s). Check the space for --state.", type(error).__name__)
            return _OUT_OF_RESOURCES
        return {"invalid": _CANNOT_UNDERSTAND, "no_space": _OUT_OF_RESOURCES}.get(outcome, _SUCCESS)

    entity = _entity(settings)
    entity.require_called_aet, entity.require_calling_aet = True, [caller.title for caller in settings.callers]
    entity.add_supported_context(_VERIFICATION)
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), _TRANSFER_SYNTAXES)
    tls, handlers = settings.tls.server_context(), [(evt.EVT_REQUESTED, check_caller), (evt.EVT_C_STORE, store)]
    # pynetdicom streams each object to a temporary file, which must not outlive a crash in a shared folder.
    original_folder, tempfile.tempdir = tempfile.tempdir, str(spool.incoming)
    try:
        try:
            server = entity.start_server((settings.host, settings.port), False, tls, handlers)  # type: ignore[arg-type]
        except OSError:
            raise OncoflowError(
                f"Cannot listen on {settings.host}, port {settings.port}. Check --host and --port."
            ) from None
        assert server
        yield server.server_address[1]
    finally:
        entity.shutdown()
        tempfile.tempdir = original_folder


def send(dataset: Dataset, destination: Destination, settings: GatewaySettings) -> None:
    """Store one object. Raises `Unavailable` if the destination cannot be reached."""
    entity = _entity(settings)
    entity.add_requested_context(dataset.SOPClassUID, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    tls = (settings.tls.client_context(), destination.host) if destination.uses_tls else None
    try:
        association = entity.associate(destination.host, destination.port, ae_title=destination.title, tls_args=tls)
    except OSError:
        raise Unavailable(f"The host of {destination.title} cannot be found.") from None
    if association.rejected_contexts:
        raise OncoflowError(f"{destination.title} takes no {dataset.SOPClassUID.name}. Leave it out with --omit.")
    if not association.is_established:
        problem = "rejects the gateway's AE title" if association.is_rejected else "cannot be reached"
        raise Unavailable(f"{destination.title} {problem}.")
    try:
        status = association.send_c_store(dataset).get("Status")
    finally:
        association.release()
    if status is None:
        raise Unavailable(f"{destination.title} did not answer a C-STORE.")
    if code_to_category(status) not in ("Success", "Warning"):
        raise OncoflowError(f"{destination.title} answered a C-STORE with the status {status:04X}.")


def _entity(settings: GatewaySettings) -> AE:
    entity = AE(settings.title)
    entity.maximum_pdu_size, entity.connection_timeout = _MAX_PDU_BYTES, _TIMEOUT_SECONDS
    return entity
