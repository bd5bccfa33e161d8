"""Adds the V1 request and reply bodies to the OpenAPI document. KServe's V1 routes declare none."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from oncoflow.backends.endpoint import TOKEN_HEADER
from oncoflow.serving.protocol import ExplainReply, ExplainRequest, PredictReply, PredictRequest

_BODY_MODELS = {"predict": (PredictRequest, PredictReply), "explain": (ExplainRequest, ExplainReply)}
_ERRORS = {
    "400": "The request, or every image in it, cannot be read",
    "401": "The token is missing or wrong",
    "413": "The body, the batch or the image is too large",
    "429": "The queue is full",
    "503": "The prediction could not be recorded, or the explainer is not running",
}
_REF_TEMPLATE = "#/components/schemas/{model}"


def add_v1_schemas(app: FastAPI) -> None:
    """Make `/openapi.json` describe the requests that the server accepts and the replies that it returns."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        models = [(body_model, "validation") for pair in _BODY_MODELS.values() for body_model in pair]
        document["components"]["schemas"] |= models_json_schema(models, ref_template=_REF_TEMPLATE)[1]["$defs"]  # type: ignore[arg-type]
        document["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"},
            "header": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
        }
        document["security"] = [{}, {"token": []}, {"header": []}]
        error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
        for verb, (request, reply) in _BODY_MODELS.items():
            file = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
            document["paths"][f"/v1/models/{{model_name}}:{verb}"]["post"] |= {
                "description": request.__doc__,
                "requestBody": {"required": True, "content": _json(_reference(request)) | file},
                "responses": {"200": {"description": reply.__doc__, "content": _json(_reference(reply))}}
                | {code: {"description": text, "content": _json(error)} for code, text in _ERRORS.items()},
            }
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _reference(body_model: type) -> dict[str, str]:
    return {"$ref": _REF_TEMPLATE.format(model=body_model.__name__)}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
