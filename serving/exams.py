"""The `:exam` route. Uploads go to unnamed temporary files, since a cine loop can be larger than the memory."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from oncoflow.audit.predictions import PredictionLog
from oncoflow.bundle.model import BundleModel
from oncoflow.exams.assess import Exam, ExamAssessor
from oncoflow.exams.files import MAX_FILES, ExamFile
from oncoflow.exams.pictures import frame_pixels
from oncoflow.exams.results import ExamResult, ImageResult
from oncoflow.images.thumbnails import thumbnail
from oncoflow.serving import metrics, protocol
from oncoflow.serving.limits import Limits
from oncoflow.serving.recording import caller_of, recording_errors
from oncoflow.serving.shadow import Shadow

_WORKERS = 2
_MAX_EARLIER_BYTES = 16 * 2**20
_EARLIER = TypeAdapter[list[ImageResult]](Annotated[list[ImageResult], Field(max_length=MAX_FILES)])
_PICTURE_SIDE, _SAMPLE_SIDE, _MAX_SAMPLE_PICTURES = 1600, 640, 600


class ExamOptions(BaseModel):
    """The options in the query string."""

    mm_per_pixel: protocol.MmPerPixel = None
    pictures: bool = False


class ExamReply(BaseModel):
    """One result for each patient and DICOM study among the files.

    On request, `pictures` holds JPEG data URIs for each image of each exam, by frame number.
    """

    exams: list[ExamResult]
    pictures: list[list[dict[int, str]]] | None = Field(default=None, exclude_if=lambda pictures: pictures is None)


def add_exam_route(app: FastAPI, model: BundleModel, log: PredictionLog, shadow: Shadow, limits: Limits) -> None:
    """Add the route. It has threads of its own, so that a long exam does not hold up `:predict`.

    The `shadow` model is a challenger that gets a copy of each still image, and whose answers are only logged.
    """
    worker = ThreadPoolExecutor(_WORKERS)
    upload = {"type": "array", "items": {"type": "string", "format": "binary"}}
    body = {"multipart/form-data": {"schema": {"type": "object", "properties": {"file": upload}}}}

    @app.post(
        f"/v1/models/{model.manifest.name}:exam",
        summary="Assess a whole exam",
        response_model=ExamReply,
        openapi_extra={"requestBody": {"required": True, "content": body}},
    )
    async def exam(request: Request) -> Response:
        options = protocol.parse_query(ExamOptions, dict(request.query_params))
        assessor = ExamAssessor(model, log, caller_of(request.headers), options.mm_per_pixel)

        def assess(files: Sequence[ExamFile], earlier: Sequence[ImageResult]) -> str:
            with recording_errors(), shadow.paused():
                exams = assessor.assess(files, earlier)
            for exam in exams:
                metrics.EXAMS.labels(exam.result.concern).inc()  # `concern` is a category, such as `suspicious`.
                for file, image in zip(exam.files, exam.result.images, strict=True):
                    if file and image.id and image.frame_count == 1:
                        shadow.offer(image.id, partial(_content, file, limits.body_bytes), assessor.caller)
            pictures = _pictures(exams) if options.pictures else None
            return ExamReply(exams=[exam.result for exam in exams], pictures=pictures).model_dump_json()

        async with _uploads(request, limits) as (files, earlier):
            reply = await asyncio.get_running_loop().run_in_executor(worker, assess, files, earlier)
        return Response(reply, media_type="application/json")


@asynccontextmanager
async def _uploads(request: Request, limits: Limits) -> AsyncIterator[tuple[list[ExamFile], list[ImageResult]]]:
    """The files of a form, or of a body as `:predict` takes it, and any results for the exam's earlier images."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        _, contents = protocol.parse_v1(await request.body(), protocol.ImagesRequest, {}, MAX_FILES)
        yield [ExamFile.of_bytes(data or b"", f"file {number}") for number, data in enumerate(contents, 1)], []
        return
    try:
        form = await request.form(max_files=MAX_FILES + 1, max_fields=1)
    except HTTPException:
        raise protocol.RequestError(400, f"The form is damaged, or holds over {MAX_FILES:,} files.") from None
    try:
        parts = [part for name, part in form.multi_items() if name != "earlier" and isinstance(part, UploadFile)]
        if not 0 < len(parts) <= MAX_FILES:
            raise protocol.RequestError(400, f"Send from 1 to {MAX_FILES:,} files, each as a form field named file.")
        files = [ExamFile.of_stream(part.file, part.filename or "file") for part in parts]
        yield files, await _earlier(form.get("earlier"))
    finally:
        await form.close()


async def _earlier(part: Any) -> list[ImageResult]:
    if isinstance(part, UploadFile):
        part = await part.read(_MAX_EARLIER_BYTES)
    try:
        return _EARLIER.validate_json(part or "[]")
    except ValidationError:
        raise protocol.RequestError(400, "The field earlier must hold the images of an earlier reply.") from None


def _content(file: ExamFile, max_bytes: int) -> bytes | None:
    with file.open() as stream:
        stream.seek(0)
        return data if len(data := stream.read(max_bytes + 1)) <= max_bytes else None


def _pictures(exams: Sequence[Exam]) -> list[list[dict[int, str]]]:
    """The frame that is shown for each file, and the sampled frames of loops while the limit on them lasts."""
    budget = _MAX_SAMPLE_PICTURES

    def of_image(file: ExamFile | None, image: ImageResult) -> dict[int, str]:
        nonlocal budget
        samples = [sample.frame for sample in image.samples] if len(image.samples) <= budget else []
        budget -= len(samples)
        frames = sorted({image.frame, *samples})
        return {
            frame: thumbnail(pixels, _PICTURE_SIDE if frame == image.frame else _SAMPLE_SIDE, quality=90)
            for frame, pixels in zip(frames, frame_pixels(file, frames), strict=False)
        }

    return [list(map(of_image, exam.files, exam.result.images)) for exam in exams]
