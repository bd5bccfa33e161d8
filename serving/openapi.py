"""Adds our V1 bodies to the OpenAPI document. KServe's V1 routes declare none."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from oncoflow.backends.endpoint import TOKEN_HEADER
from oncoflow.serving.protocol import ExplainReply, ExplainRequest, PredictReply, PredictRequest

_SHAPES = {"predict": (PredictRequest, PredictReply), "explain": (ExplainRequest, ExplainReply)}
_ERRORS = {
    "400": "The request, or every image in it, cannot be read",
    "401": "The token is missing or wrong",
    "413": "The body, the batch or the image is too large",
    "429": "The queue is full",
    "503": "The answer could not be recorded, or the explainer is not running",
}
_PLACE = "#/components/schemas/{model}"


def describe(app: FastAPI) -> None:
    """Make `/openapi.json` describe what the server really takes and gives."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        models = [(shape, "validation") for pair in _SHAPES.values() for shape in pair]
        document["components"]["schemas"] |= models_json_schema(models, ref_template=_PLACE)[1]["$defs"]  # type: ignore[arg-type]
        document["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"},
            "header": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
        }
        document["security"] = [{}, {"token": []}, {"header": []}]
        error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
        for verb, (request, reply) in _SHAPES.items():
            file = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
            document["paths"][f"/v1/models/{{model_name}}:{verb}"]["post"] |= {
                "description": request.__doc__,
                "requestBody": {"required": True, "content": _json(_reference(request)) | file},
                "responses": {"200": {"description": reply.__doc__, "content": _json(_reference(reply))}}
                | {code: {"description": text, "content": _json(error)} for code, text in _ERRORS.items()},
            }
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _reference(shape: type) -> dict[str, str]:
    return {"$ref": _PLACE.format(model=shape.__name__)}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
