"""The predictor. It handles `:predict` itself, without torch, and forwards `:explain` to its sidecar."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import kserve
from fastapi import FastAPI, Response

from oncoflow.audit.predictions import PredictionLog
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import Prediction
from oncoflow.serving import clinician, metrics, protocol
from oncoflow.serving.batches import process_each
from oncoflow.serving.collector import ModelCollector
from oncoflow.serving.diagnoses import add_diagnosis_route
from oncoflow.serving.exams import add_exam_route
from oncoflow.serving.limits import Limits
from oncoflow.serving.openapi import add_v1_schemas
from oncoflow.serving.recording import caller_of, record
from oncoflow.serving.server import create_app
from oncoflow.serving.shadow import Shadow
from oncoflow.serving.sidecar import Sidecar
from oncoflow.store import Store

# One image can be decoded while the model runs on another.
_WORKERS = 2


class Predictor(kserve.Model):
    """An exported model (a bundle) as a KServe model. Work runs on other threads, so health checks never wait."""

    def __init__(
        self, model: BundleModel, log: PredictionLog, sidecar: Sidecar, shadow: Shadow, limits: Limits
    ) -> None:
        super().__init__(model.manifest.name)
        self._model, self._log, self._sidecar, self._limits = model, log, sidecar, limits
        self._shadow = shadow
        self._workers = ThreadPoolExecutor(_WORKERS)
        self._recorders = ThreadPoolExecutor(limits.queue)  # These only block; concurrent calls share one write.
        self.ready = True

    async def predict(self, payload: Any, headers: Any = None) -> Any:
        loop = asyncio.get_running_loop()
        with self._shadow.paused():
            predictions, files = await loop.run_in_executor(self._workers, self._predict_batch, payload, headers)
            await loop.run_in_executor(self._recorders, record, self._log, predictions, files, headers, "predict")
        for prediction, file in zip(predictions, files, strict=True):
            metrics.PREDICTIONS.labels(prediction.status, prediction.label or "").inc()
            self._shadow.offer(prediction.id, partial(bytes, file or b""), caller_of(headers))
        if isinstance(payload, kserve.InferRequest):
            return protocol.reply_v2(payload, self.name, predictions)
        return {"predictions": [prediction.model_dump() for prediction in predictions]}

    async def explain(self, payload: Any, headers: Any = None) -> bytes:
        with self._shadow.paused():
            return await self._sidecar.explain(payload, headers)

    async def get_input_types(self) -> list[dict[str, Any]]:
        return [{"name": protocol.V2_INPUT, "datatype": "BYTES", "shape": [-1]}]

    async def get_output_types(self) -> list[dict[str, Any]]:
        return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in protocol.V2_OUTPUTS]

    def _predict_batch(
        self, payload: bytes | kserve.InferRequest, headers: dict[str, str]
    ) -> tuple[list[Prediction], list[bytes | None]]:
        model, max_batch, outlines, mm_per_pixel = self._model, self._limits.batch, False, None
        if isinstance(payload, kserve.InferRequest):
            files = protocol.parse_v2(payload, max_batch)
        else:
            query = dict(parse_qsl(headers.get(protocol.QUERY_HEADER, "")))
            request, files = protocol.parse_v1(payload, protocol.PredictRequest, query, max_batch)
            outlines, mm_per_pixel = request.outlines, request.mm_per_pixel
        if outlines and not model.can_outline:
            raise protocol.RequestError(400, "This model did not learn from masks, so it cannot outline lesions.")
        predict = partial(model.predict, outlines=outlines, mm_per_pixel=mm_per_pixel)
        return process_each(files, predict, partial(model.refuse, outlines=outlines)), files


@contextmanager
def predictor_app(
    model: BundleModel, store: Store, token: str | None, limits: Limits, sidecar: tuple[int, str | None]
) -> Iterator[FastAPI]:
    """A model's application, given the explainer's port and token. Its prediction log is open inside the block."""
    name = model.manifest.name
    with PredictionLog(store, name, model.digest) as log, Shadow(store, name, model.digest) as shadow:
        ModelCollector(store, name, model.digest).start()
        yield _app(model, store, log, shadow, token, limits, *sidecar)


def _app(
    model: BundleModel,
    store: Store,
    log: PredictionLog,
    shadow: Shadow,
    token: str | None,
    limits: Limits,
    explainer_port: int,
    explainer_token: str | None,
) -> FastAPI:
    sidecar = Sidecar(explainer_port, model.manifest.name, model.digest, explainer_token, limits)
    predictor = Predictor(model, log, sidecar, shadow, limits)
    app = create_app(predictor, limits, token, (*clinician.PATHS, "/health/explainer"))
    clinician.add_page(app, model, limits)
    add_exam_route(app, model, log, shadow, limits)
    add_diagnosis_route(app, model.manifest, store)
    add_v1_schemas(app)

    @app.get("/health/explainer", summary="Whether the explainer is up, with the predictor's bundle")
    async def explainer_health(response: Response) -> dict[str, bool | str]:
        ready = await sidecar.is_ready()
        response.status_code = 200 if ready else 503
        return {"ready": ready, "digest": model.digest}

    return app
