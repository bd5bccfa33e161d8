"""Serves the clinician's page, which loads no external resources."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from oncoflow import NOTICE
from oncoflow.bundle.findings import Concern
from oncoflow.bundle.model import BundleModel
from oncoflow.explain.methods import LEGENDS, TITLES, methods_of
from oncoflow.serving.limits import Limits

_SCRIPTS = ("page", "card", "diagnosis", "files", "server", "viewer", "words")
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}

PATHS = tuple(_FILES)


def add_page(app: FastAPI, model: BundleModel, limits: Limits) -> None:
    """Add routes for the page's files, and `/model`, which tells the page what model is served."""
    texts = {
        path: (Path(__file__).parent / "page" / name).read_text(encoding="utf-8").replace("{{ notice }}", NOTICE)
        for path, (name, _) in _FILES.items()
    }

    async def file(request: Request) -> Response:
        path = request.scope["route"].path
        # V1 clients ask the root whether the server is alive. Only browsers ask for HTML.
        if path == "/" and "text/html" not in request.headers.get("accept", ""):
            return JSONResponse({"status": "alive", "page": "Open this address in a browser."})
        return Response(texts[path], media_type=_FILES[path][1])

    for path in _FILES:
        app.add_api_route(path, file, include_in_schema=False)

    @app.get("/model", summary="The model that is served")
    async def described() -> dict[str, Any]:
        manifest = model.manifest
        return manifest.model_dump(include={"name", "modality", "classes", "cancer", "normal", "notice"}) | {
            "model_version": model.version,
            "digest": model.digest,
            "methods": [
                {"name": name, "title": TITLES[name], "legend": LEGENDS[name]} for name in methods_of(manifest)
            ],
            "concerns": list(Concern),  # These are the kinds of result, from the most to the least concerning.
            "track_record": manifest.track_record,  # This sentence says how often the model missed a cancer.
            "max_body_bytes": limits.body_bytes,
            "max_exam_bytes": limits.exam_bytes,
        }
