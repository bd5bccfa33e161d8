"""The request and reply schemas, for V1 and for the Open Inference Protocol (V2)."""

import base64
import json
import uuid
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from kserve import InferOutput, InferRequest, InferResponse
from kserve.protocol.rest.v2_datamodels import InferenceRequest
from pydantic import BaseModel, Field, ValidationError

from oncoflow.bundle.prediction import Prediction
from oncoflow.images.header import MAX_MM_PER_PIXEL, is_dicom

QUERY_HEADER = "x-oncoflow-query"
JSON_LENGTH_HEADER = "inference-header-content-length"
V2_INPUT = "image"
V2_OUTPUTS = ("id", "status", "label", "probabilities", "reason", "model_version")

# The most commas and opening brackets in a body. It is far above what any valid request has, and low enough that
# parsing cannot fill the memory.
_MAX_JSON_DELIMITERS = 10_000
_NON_DELIMITERS = bytes(set(range(256)) - set(b",[{"))


MmPerPixel = Annotated[
    float | None, Field(gt=0, le=MAX_MM_PER_PIXEL, description="The size of a pixel, for images that state none")
]


class RequestError(Exception):
    """A rejected request, with its HTTP status. The message is written for the caller."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Encoded(BaseModel):
    """A PNG, JPEG, TIFF, BMP or DICOM file in base64."""

    b64: str


class Instance(BaseModel):
    """One image."""

    image: Encoded


class ImagesRequest(BaseModel):
    """The images of a request."""

    instances: list[Instance] = Field(min_length=1)


class PredictRequest(ImagesRequest):
    """Images to classify. With one file as the raw body, the options go in the query string."""

    outlines: bool = Field(False, description="Whether to outline and measure each lesion")
    mm_per_pixel: MmPerPixel = None


class ExplainOptions(BaseModel):
    """How to explain. With one file as the raw body, these go in the query string."""

    method: str | None = Field(None, description="gradcam, shap, lime or attention; by default the first that applies")
    target: str | None = Field(None, alias="class", description="The class to explain; by default the predicted one")
    map: bool = Field(True, description="Whether to return the map as rows of numbers")
    image_png: bool = Field(False, description="Whether to return the decoded image too")


class ExplainRequest(ExplainOptions, ImagesRequest):
    """Images to classify and explain."""


class Explained(Prediction):
    """A prediction and its explanation. A refused image has none."""

    method: str
    target: str | None = Field(alias="class")
    overlay_png: str | None = Field(description="A PNG in base64, at the image's own size")
    map: list[list[float]] | None = Field(description="One row of numbers for each row of pixels")
    image_png: str | None = None


class PredictReply(BaseModel):
    """One prediction for each instance, in order."""

    predictions: list[Prediction]


class ExplainReply(BaseModel):
    """One explanation for each instance, in order."""

    explanations: list[Explained]


def check_json_size(body: bytes) -> None:
    """Refuse JSON with too many values before it is parsed."""
    if len(body.translate(None, _NON_DELIMITERS)) > _MAX_JSON_DELIMITERS:
        raise RequestError(
            413, "The JSON holds too many values. Send each image as one file in base64, in small batches."
        )


def parse_v1[RequestT: ImagesRequest](
    body: bytes, request_type: type[RequestT], query: dict[str, str], max_batch: int
) -> tuple[RequestT, list[bytes | None]]:
    """A V1 request and its files, with None for one that is not base64.

    The body's content, not a header, decides whether it is JSON or a raw image file.
    """
    if not body:
        raise RequestError(
            400, 'The body is empty. Send one image file, or {"instances": [{"image": {"b64": "..."}}]}.'
        )
    is_json = body[:64].lstrip()[:1] in (b"{", b"[") and not is_dicom(body)
    try:
        if not is_json:
            return request_type.model_validate(query | {"instances": [{"image": {"b64": ""}}]}), [body]
        check_json_size(body)
        request = request_type.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        location = ".".join(map(str, problem["loc"])) or "body"
        raise RequestError(
            400, f'{location}: {problem["msg"]}. Expected {{"instances": [{{"image": {{"b64": "..."}}}}]}}.'
        ) from None
    _check_batch(len(request.instances), max_batch)
    return request, [_from_base64(instance.image.b64) for instance in request.instances]


def parse_query[Options: BaseModel](options: type[Options], query: dict[str, str]) -> Options:
    """The options in a query string."""
    try:
        return options.model_validate(query)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise RequestError(400, f"{problem['loc'][0]}: {problem['msg']}.") from None


def parse_binary_v2(body: bytes, json_length: int, name: str) -> InferRequest:
    """A request in V2's binary extension. KServe's parser fails on BYTES that are not UTF-8, such as any image."""
    header, offset = json.loads(body[:json_length]), json_length
    for tensor in header["inputs"]:
        if size := (tensor.get("parameters") or {}).pop("binary_data_size", 0):
            end, tensor["data"] = offset + size, []
            while offset < end <= len(body) and len(tensor["data"]) <= _MAX_JSON_DELIMITERS:
                start = offset + 4
                offset = start + int.from_bytes(body[offset:start], "little")
                tensor["data"].append(base64.b64encode(body[start:offset]).decode())
            if offset != end:
                raise ValueError
    return InferRequest.from_inference_request(InferenceRequest(**header), name)


def parse_v2(request: InferRequest, max_batch: int) -> list[bytes | None]:
    """The files in a V2 request: raw in the binary extension, or base64 in JSON."""
    if len(request.inputs) != 1 or request.inputs[0].datatype != "BYTES":
        raise RequestError(400, f"Send one input, named {V2_INPUT}, of datatype BYTES, with one image file an element.")
    if unknown := {output.name for output in request.request_outputs or ()} - set(V2_OUTPUTS):
        raise RequestError(
            400, f"{len(unknown)} requested output(s) do not exist. The outputs are {', '.join(V2_OUTPUTS)}."
        )
    try:
        elements = request.inputs[0].as_numpy().ravel().tolist()
    except Exception:  # KServe passes on numpy's and struct's errors.
        raise RequestError(400, "The input's data does not match its shape.") from None
    if not elements or not all(isinstance(element, str | bytes) for element in elements):
        raise RequestError(400, "Each element of the input must be an image file, raw or in base64.")
    _check_batch(len(elements), max_batch)
    return [_from_base64(element) for element in elements]


def reply_v2(request: InferRequest, name: str, predictions: Sequence[Prediction]) -> InferResponse:
    """One BYTES output for each field. `probabilities` holds JSON, since a refused image has no numbers to give."""

    def text(field: str, value: Any) -> str:
        return json.dumps(value) if field == "probabilities" else value or ""

    outputs = []
    for field in V2_OUTPUTS:
        output = InferOutput(field, [len(predictions)], "BYTES")
        values = np.array([text(field, getattr(prediction, field)) for prediction in predictions], object)
        output.set_data_from_numpy(values, binary_data=request.use_binary_outputs)
        outputs.append(output)
    return InferResponse(
        request.id or str(uuid.uuid4()),
        name,
        outputs,
        use_binary_outputs=request.use_binary_outputs,
        requested_outputs=request.request_outputs,
    )


def _check_batch(count: int, max_batch: int) -> None:
    if count > max_batch:
        raise RequestError(
            413, f"The request holds {count} images; the limit is {max_batch}. Send them in smaller batches."
        )


def _from_base64(text: str | bytes) -> bytes | None:
    try:
        data = text.encode() if isinstance(text, str) else text
        return base64.b64decode(data.translate(None, b" \r\n"), validate=True)
    except ValueError:
        return None
