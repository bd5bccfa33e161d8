"""Serves the clinician's page, which loads nothing from anywhere else."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response

from oncoflow import NOTICE
from oncoflow.bundle.model import Model
from oncoflow.explain.methods import LEGENDS, TITLES, methods_of
from oncoflow.serving.limits import Limits

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}

PATHS = tuple(_FILES)


def add_page(app: FastAPI, model: Model, limits: Limits) -> None:
    """Add the page's files, and `/model`, from which it learns what is served."""
    for path, (name, kind) in _FILES.items():
        text = (Path(__file__).parent / "page" / name).read_text(encoding="utf-8").replace("{{ notice }}", NOTICE)
        app.add_api_route(path, _constant(text, kind), include_in_schema=False)

    @app.get("/model", summary="The model that is served")
    async def described() -> dict[str, Any]:
        manifest = model.manifest
        return manifest.model_dump(include={"name", "modality", "classes", "cancer", "notice"}) | {
            "model_version": model.version,
            "digest": model.digest,
            "methods": [
                {"name": name, "title": TITLES[name], "legend": LEGENDS[name]} for name in methods_of(manifest)
            ],
            "max_body_bytes": limits.body_bytes,
        }


def _constant(text: str, kind: str) -> Callable[[], Awaitable[Response]]:
    async def reply() -> Response:
        return Response(text, media_type=kind)

    return reply
