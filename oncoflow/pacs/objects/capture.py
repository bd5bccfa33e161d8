"""An exam's result as a secondary capture, which every viewer can show."""

import textwrap
from collections.abc import Sequence

import highdicom
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset

from oncoflow import NOTICE
from oncoflow.exams.results import BREAST_TITLES, ImageResult
from oncoflow.pacs.objects.context import ResultContext

_PANEL_WIDTH, _MARGIN = 720, 14
_CAUTION = "This result can be wrong. An image that was not assessed is not known to be normal."


def secondary_capture(context: ResultContext, pictures: Sequence[tuple[ImageResult, Image.Image]]) -> Dataset:
    """The result in words, above the outlined picture of each breast's most concerning image."""
    result, width = context.result, _PANEL_WIDTH * max(1, len(pictures))
    lines = [(f"Exam: {result.headline}", 30), (result.reason, 17)]
    if context.number > 1:
        lines.append((f"Result {context.number}, which includes late images. It replaces all earlier results.", 17))
    lines += [(f"{BREAST_TITLES[breast.laterality]}: {breast.headline}", 20) for breast in result.breasts]
    blocks = [_text(lines, width)]
    if pictures:
        blocks.append(_joined([_panel(context, *pair) for pair in pictures], axis=1))
    footer = (_CAUTION, NOTICE, f"Model {result.model_version}. Prediction {result.id}")
    blocks.append(_text([(line, 15) for line in footer], width))
    dataset = highdicom.sc.SCImage(
        _joined(blocks, axis=0),
        "RGB",
        "PATIENT",
        context.study_uid,
        patient_orientation=("L", "P"),
        **context.arguments("overlay"),
    )
    dataset.PatientOrientation, dataset.Laterality = [], ""
    dataset.BurnedInAnnotation, dataset.ImageComments = "YES", context.provenance
    dataset.SourceImageSequence = [_source(image) for image, _ in pictures]
    if not pictures:
        del dataset.SourceImageSequence
    return context.in_study(dataset)


def _panel(context: ResultContext, image: ImageResult, picture: Image.Image) -> np.ndarray:
    frame = f", frame {image.frame} of {image.frame_count}" if image.frames else ""
    caption = f"{BREAST_TITLES[image.laterality]}{frame}. This image: {image.headline}."
    same_side = [other for other in context.result.ranked_images if other.laterality == image.laterality]
    if same_side[0] is not image:
        caption += " An earlier image is more concerning: see the report."
    zoom = min(_PANEL_WIDTH / picture.width, 1.5 * _PANEL_WIDTH / picture.height)
    fitted = picture.resize((max(1, int(zoom * picture.width)), max(1, int(zoom * picture.height))))
    return _joined([_text([(caption, 16)], _PANEL_WIDTH), np.asarray(fitted)], axis=0)


def _text(paragraphs: Sequence[tuple[str, int]], width: int) -> np.ndarray:
    """White paragraphs on black, each at its own size."""
    lines = [
        (line, size)
        for text, size in paragraphs
        for line in textwrap.wrap(text, int((width - 2 * _MARGIN) / (0.53 * size)), break_on_hyphens=False)
    ]
    block, top = Image.new("RGB", (width, _MARGIN + sum(int(1.4 * size) for _, size in lines))), _MARGIN // 2
    for line, size in lines:
        ImageDraw.Draw(block).text((_MARGIN, top), line, "white", ImageFont.load_default(size))
        top += int(1.4 * size)
    return np.asarray(block)


def _joined(blocks: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Pictures one after another along an axis, padded with black along the other."""
    padded = []
    for block in blocks:
        padding = [(0, 0)] * 3
        padding[1 - axis] = (0, max(other.shape[1 - axis] for other in blocks) - block.shape[1 - axis])
        padded.append(np.pad(block, padding))
    return np.concatenate(padded, axis)


def _source(image: ImageResult) -> Dataset:
    assert image.dicom
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.dicom.sop_class, image.dicom.uid
    if image.frames:
        item.ReferencedFrameNumber = image.frame
    return item
