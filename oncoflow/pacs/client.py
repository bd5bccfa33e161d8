"""The PACS gateway's client for a served model."""

import json
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import httpx

from oncoflow.audit.predictions import CALLER_HEADER
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.exams.files import ExamFile
from oncoflow.exams.results import ExamResult, ImageResult

CALLER = "oncoflow-pacs"
"""The caller's name in the prediction log."""

_TIMEOUT = httpx.Timeout(600, connect=10)


class ExamModel(Protocol):
    """A model as the gateway uses it."""

    def modality(self) -> str:
        """The images that the model reads, in words."""

    def assess(self, files: Sequence[ExamFile], earlier: Sequence[ImageResult]) -> ExamResult:
        """The result of one DICOM study. `earlier` holds the results for its images that were assessed before."""


class ServedModel:
    """A model behind `oncoflow serve` or an InferenceService."""

    def __init__(self, address: str, name: str, token: str | None, tls: ssl.SSLContext) -> None:
        if not address.startswith(("http://", "https://")):
            raise OncoflowError("Give --server as http://HOST:PORT or https://HOST.")
        headers = {CALLER_HEADER: CALLER} | ({"Authorization": f"Bearer {token.strip()}"} if token else {})
        self._name = name
        self._client = httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT, trust_env=False, verify=tls)

    def modality(self) -> str:
        return self._request("GET", "/model")["modality"]

    def assess(self, files: Sequence[ExamFile], earlier: Sequence[ImageResult]) -> ExamResult:
        with ExitStack() as stack:
            parts: list[tuple[str, Any]] = [("file", (file.name, stack.enter_context(file.open()))) for file in files]
            results = json.dumps([image.model_dump(mode="json") for image in earlier]).encode()
            parts.append(("earlier", ("earlier.json", results)))
            (exam,) = self._request("POST", f"/v1/models/{self._name}:exam", files=parts)["exams"]
        return ExamResult.model_validate(exam)

    def _request(self, method: str, path: str, **content: Any) -> dict[str, Any]:
        try:
            reply = self._client.request(method, path, **content)
        except httpx.TransportError:
            raise Unavailable("The model's server cannot be reached.") from None
        if reply.status_code != 200:
            raise OncoflowError(f"The model's server answered HTTP {reply.status_code}: {reply.text[:200]}")
        return reply.json()
