"""The explainer sidecar: a second process that loads the bundle itself and answers on loopback."""

import asyncio
import base64
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any
from urllib.parse import parse_qsl

import kserve
import numpy as np
from fastapi import FastAPI, Header

from oncoflow.bundle.model import Model
from oncoflow.errors import OncoflowError
from oncoflow.explain.explainer import Explainer, Explanation
from oncoflow.explain.methods import chosen_method
from oncoflow.explain.overlay import png
from oncoflow.images.faults import ImageTooLarge
from oncoflow.registry import find_bundle
from oncoflow.serving.batches import answer_each
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import TOKEN_VARIABLE
from oncoflow.serving.protocol import QUERY_HEADER, ExplainRequest, Rejection, parse_v1
from oncoflow.serving.server import create_app, run_app
from oncoflow.serving.sidecar import DIGEST_HEADER

_MAP_DIGITS = 4


class ExplainerModel(kserve.Model):
    """Explains one request at a time, and only for a predictor that serves the same bundle."""

    def __init__(self, model: Model, limits: Limits) -> None:
        super().__init__(model.manifest.name)
        self._model, self._explainer, self._limits = model, Explainer(model), limits
        self._worker = ThreadPoolExecutor(1)
        self.ready = True

    def check_digest(self, digest: str) -> None:
        """Refuse to explain one model's prediction with another."""
        if digest != self._model.digest:
            raise Rejection(503, "The explainer has a different model from the predictor's. Restart both.")

    async def explain(self, payload: Any, headers: Any = None) -> dict[str, Any]:
        self.check_digest(headers.get(DIGEST_HEADER, ""))
        query = dict(parse_qsl(headers.get(QUERY_HEADER, "")))
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._explain, payload, query)

    def _explain(self, body: bytes, query: dict[str, str]) -> dict[str, Any]:
        request, files = parse_v1(body, ExplainRequest, query, self._limits.explain_batch)
        try:
            method = request.method = chosen_method(self._model.manifest, request.method, request.target)
        except OncoflowError as error:
            raise Rejection(400, str(error)) from None
        pixels_left = self._limits.explain_pixels

        def answer(pixels: np.ndarray) -> dict[str, Any]:
            nonlocal pixels_left
            if (count := pixels.shape[0] * pixels.shape[1]) > pixels_left:
                raise ImageTooLarge(
                    f"One request can explain {self._limits.explain_pixels:,} pixels in all. Send less at a time."
                )
            pixels_left -= count
            reply = _reply(self._explainer.explain(pixels, method, request.target), request)
            return reply | ({"image_png": _encoded(pixels)} if request.image_png else {})

        def refuse(reason: str) -> dict[str, Any]:
            return _reply(Explanation(self._model.refuse(reason)), request)

        return {"explanations": answer_each(files, answer, refuse)}


def _reply(found: Explanation, request: ExplainRequest) -> dict[str, Any]:
    values = found.map if request.map else None
    if values is not None and (peak := float(np.abs(values).max())):
        values = values.astype(np.float64).round(_MAP_DIGITS - int(np.ceil(np.log10(peak))))
    return found.prediction.model_dump() | {
        "method": request.method,
        "class": found.target,
        "overlay_png": None if found.overlay is None else _encoded(found.overlay),
        "map": values,
    }


def _encoded(pixels: np.ndarray) -> str:
    return base64.b64encode(png(pixels)).decode()


def explainer_app(model: Model, token: str | None, limits: Limits) -> FastAPI:
    """The application that the predictor calls."""
    explainer = ExplainerModel(model, limits)
    app = create_app(explainer, limits, token)

    @app.get("/digest")
    async def digest(expected: Annotated[str, Header(alias=DIGEST_HEADER)] = "") -> dict[str, str]:
        explainer.check_digest(expected)
        return {"digest": model.digest}

    return app


def main(model: str, descriptor: str) -> None:
    """Serve on a listening socket from the parent, until a stop signal or the parent's end."""
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        app = explainer_app(Model(find_bundle(model, "")), os.environ[TOKEN_VARIABLE], Limits.from_environment())
    except OncoflowError as error:
        sys.exit(f"The explainer cannot start: {error}")
    run_app(app, socket.socket(fileno=int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
