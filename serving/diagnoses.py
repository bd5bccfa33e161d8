"""The `:diagnosis` route, by which a clinician records the final diagnosis of a result."""

import logging

from anyio import to_thread
from fastapi import FastAPI, Request
from pydantic import BaseModel, Field, ValidationError

from oncoflow.audit.diagnoses import Diagnosis, DiagnosisLog
from oncoflow.audit.streams import NotRecorded
from oncoflow.bundle.manifest import Manifest
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.serving.protocol import RequestError
from oncoflow.serving.recording import caller_of
from oncoflow.store import Store
from oncoflow.store.chain import StoreDamaged


class DiagnosisRequest(BaseModel):
    """The id of a result, and the class that proved to be true."""

    id: str = Field(max_length=200)
    diagnosis: str = Field(max_length=200)


def add_diagnosis_route(app: FastAPI, manifest: Manifest, store: Store) -> None:
    """Add the route."""
    log = DiagnosisLog(store, manifest.name, manifest.classes)
    body = {"required": True, "content": {"application/json": {"schema": DiagnosisRequest.model_json_schema()}}}

    @app.post(
        f"/v1/models/{manifest.name}:diagnosis",
        summary="Record the final diagnosis of a result",
        openapi_extra={"requestBody": body},
    )
    async def diagnosis(request: Request) -> Diagnosis:
        def record(given: DiagnosisRequest) -> Diagnosis:
            log.record([line := log.checked(given.id, given.diagnosis, caller_of(request.headers))])
            return line

        try:
            return await to_thread.run_sync(record, DiagnosisRequest.model_validate_json(await request.body()))
        except ValidationError:
            raise RequestError(400, 'Send JSON such as {"id": "RESULT_ID", "diagnosis": "CLASS"}.') from None
        except (NotRecorded, Unavailable, StoreDamaged) as error:
            logging.getLogger("oncoflow.serving").error("%s", error)
            raise RequestError(503, "The diagnosis could not be recorded in the store. Try again.") from None
        except OncoflowError as error:
            raise RequestError(400, str(error)) from None
