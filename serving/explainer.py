"""The explainer sidecar: a second process that loads the bundle (the exported model) itself and listens on loopback."""

import asyncio
import base64
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any
from urllib.parse import parse_qsl

import kserve
import numpy as np
from fastapi import FastAPI, Header

from oncoflow.audit.predictions import PredictionLog
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import Prediction
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.explain.explainer import Attribution, Explainer
from oncoflow.explain.methods import chosen_method
from oncoflow.explain.overlay import png
from oncoflow.images.decode import DecodedImage
from oncoflow.images.errors import ImageTooLarge
from oncoflow.registry import find_bundle
from oncoflow.serving.batches import process_each
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import TOKEN_VARIABLE
from oncoflow.serving.protocol import QUERY_HEADER, ExplainRequest, RequestError, parse_v1
from oncoflow.serving.recording import record
from oncoflow.serving.server import create_app, run_app
from oncoflow.serving.sidecar import DIGEST_HEADER
from oncoflow.store import open_store

_MAP_SIGNIFICANT_DIGITS = 4


class ExplainerModel(kserve.Model):
    """Explains one request at a time, and only for a predictor that serves the same bundle."""

    def __init__(self, model: BundleModel, log: PredictionLog, limits: Limits) -> None:
        super().__init__(model.manifest.name)
        self._model, self._log, self._explainer, self._limits = model, log, Explainer(model), limits
        self._worker = ThreadPoolExecutor(1)
        self.ready = True

    def check_digest(self, digest: str) -> None:
        """Refuse to explain one model's prediction with another."""
        if digest != self._model.digest:
            raise RequestError(503, "The explainer has a different model from the predictor's. Restart both.")

    async def explain(self, payload: Any, headers: Any = None) -> dict[str, Any]:
        self.check_digest(headers.get(DIGEST_HEADER, ""))
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._explain, payload, headers)

    def _explain(self, body: bytes, headers: dict[str, str]) -> dict[str, Any]:
        query = dict(parse_qsl(headers.get(QUERY_HEADER, "")))
        request, files = parse_v1(body, ExplainRequest, query, self._limits.explain_batch)
        try:
            method = request.method = chosen_method(self._model.manifest, request.method, request.target)
        except OncoflowError as error:
            raise RequestError(400, str(error)) from None
        pixels_left = self._limits.explain_pixels

        def explain_image(image: DecodedImage) -> tuple[Prediction, dict[str, Any]]:
            nonlocal pixels_left
            pixels = image.pixels
            if (count := pixels.shape[0] * pixels.shape[1]) > pixels_left:
                raise ImageTooLarge(
                    f"One request can explain {self._limits.explain_pixels:,} pixels in all. Send less at a time."
                )
            pixels_left -= count
            attribution = self._explainer.explain(pixels, method, request.target, image.header.regions)
            return attribution.prediction, _reply(attribution, request) | (
                {"image_png": _base64_png(pixels)} if request.image_png else {}
            )

        def refuse(reason: str) -> tuple[Prediction, dict[str, Any]]:
            refusal = self._model.refuse(reason)
            return refusal, _reply(Attribution(refusal), request)

        results = process_each(files, explain_image, refuse)
        record(self._log, [prediction for prediction, _ in results], files, headers, "explain")
        return {"explanations": [prediction.model_dump() | explanation for prediction, explanation in results]}


def _reply(attribution: Attribution, request: ExplainRequest) -> dict[str, Any]:
    values = attribution.map if request.map else None
    if values is not None and (peak := float(np.abs(values).max())):
        values = values.astype(np.float64).round(_MAP_SIGNIFICANT_DIGITS - int(np.ceil(np.log10(peak))))
    return {
        "method": request.method,
        "class": attribution.target,
        "overlay_png": None if attribution.overlay is None else _base64_png(attribution.overlay),
        "map": values,
    }


def _base64_png(pixels: np.ndarray) -> str:
    return base64.b64encode(png(pixels)).decode()


def explainer_app(model: BundleModel, log: PredictionLog, token: str | None, limits: Limits) -> FastAPI:
    """The application that the predictor calls."""
    explainer = ExplainerModel(model, log, limits)
    app = create_app(explainer, limits, token, client_facing=False)

    @app.get("/digest")
    async def digest(expected: Annotated[str, Header(alias=DIGEST_HEADER)] = "") -> dict[str, str]:
        explainer.check_digest(expected)
        return {"digest": model.digest}

    return app


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, so this read returns when the parent exits."""
    os.read(0, 1)
    os._exit(0)


def main(bundle: str, store: str, descriptor: str) -> None:
    """Serve on a listening socket inherited from the parent, until a stop signal or until the parent exits."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # So that the log is closed.
    try:
        with user_errors():
            model = BundleModel(find_bundle(bundle, store))
            log = PredictionLog(open_store(store), model.manifest.name, model.digest)
    except OncoflowError as error:
        sys.exit(f"The explainer cannot start: {error}")
    with log:
        app = explainer_app(model, log, os.environ[TOKEN_VARIABLE], Limits.from_environment())
        run_app(app, socket.socket(fileno=int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
