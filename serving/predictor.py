"""The predictor: answers `:predict` itself, with no torch, and hands `:explain` to its sidecar."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kserve
from fastapi import FastAPI, Response

from oncoflow.bundle.answers import Prediction
from oncoflow.bundle.model import Model
from oncoflow.serving import clinician, metrics, protocol
from oncoflow.serving.batches import answer_each
from oncoflow.serving.limits import Limits
from oncoflow.serving.openapi import describe
from oncoflow.serving.server import create_app
from oncoflow.serving.sidecar import Sidecar

# One picture can be decoded while another is in the network.
_WORKERS = 2


class Predictor(kserve.Model):
    """A bundle as a KServe model. Work runs on other threads, so that health checks never wait for it."""

    def __init__(self, model: Model, sidecar: Sidecar, limits: Limits) -> None:
        super().__init__(model.manifest.name)
        self._model, self._sidecar, self._limits = model, sidecar, limits
        self._workers = ThreadPoolExecutor(_WORKERS)
        metrics.MODEL.labels(self.name, model.digest).set(1)
        self.ready = True

    async def predict(self, payload: Any, headers: Any = None) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._workers, self._predict, payload)

    async def explain(self, payload: Any, headers: Any = None) -> bytes:
        return await self._sidecar.explain(payload, headers[protocol.QUERY_HEADER])

    async def get_input_types(self) -> list[dict[str, Any]]:
        return [{"name": protocol.V2_INPUT, "datatype": "BYTES", "shape": [-1]}]

    async def get_output_types(self) -> list[dict[str, Any]]:
        return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in protocol.V2_OUTPUTS]

    def _predict(self, payload: bytes | kserve.InferRequest) -> Any:
        if isinstance(payload, kserve.InferRequest):
            return protocol.reply_v2(payload, self.name, self._answers(protocol.parse_v2(payload, self._limits.batch)))
        _, files = protocol.parse_v1(payload, protocol.PredictRequest, {}, self._limits.batch)
        return {"predictions": [answer.model_dump() for answer in self._answers(files)]}

    def _answers(self, files: list[bytes | None]) -> list[Prediction]:
        model = self._model
        answers = answer_each(files, lambda pixels: model.answer(model.assess(pixels)), model.refuse)
        for answer in answers:
            metrics.PREDICTIONS.labels(answer.status, answer.label or "").inc()
        return answers


def predictor_app(
    model: Model, token: str | None, limits: Limits, explainer_port: int, explainer_token: str | None
) -> FastAPI:
    """The application that callers reach."""
    sidecar = Sidecar(explainer_port, model.manifest.name, model.digest, explainer_token, limits)
    app = create_app(Predictor(model, sidecar, limits), limits, token, (*clinician.PATHS, "/health/explainer"))
    clinician.add_page(app, model, limits)
    describe(app)

    @app.get("/health/explainer", summary="Whether the explainer is up, with the predictor's bundle")
    async def explainer_health(response: Response) -> dict[str, bool | str]:
        ready = await sidecar.is_ready()
        response.status_code = 200 if ready else 503
        return {"ready": ready, "digest": model.digest}

    return app
