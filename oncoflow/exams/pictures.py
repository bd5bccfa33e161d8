"""Pictures of an exam's images, with their lesions outlined and measured."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oncoflow.exams.files import ExamFile
from oncoflow.exams.results import ImageResult
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.frames import open_frames

_OUTLINE, _DIAMETER = (255, 221, 0), (90, 220, 255)
_MIN_WIDTH = 640


def frame_pixels(file: ExamFile | None, frames: Sequence[int]) -> Iterator[np.ndarray]:
    """The pixels of some frames, numbered from 1. A file that cannot be read gives none."""
    if file:
        with suppress(UnreadableImage), file.open() as stream:
            yield from (frame.pixels for frame in open_frames(stream).read([frame - 1 for frame in frames]))


def outlined_picture(file: ExamFile | None, result: ImageResult, max_side: int = 1280) -> Image.Image | None:
    """The frame that is shown for a file, with each lesion's outline, diameters and size."""
    for pixels in frame_pixels(file, [result.frame]):
        zoom = min(max(1, _MIN_WIDTH / pixels.shape[1]), max_side / max(pixels.shape[:2]))
        size = max(1, round(zoom * pixels.shape[1])), max(1, round(zoom * pixels.shape[0]))
        picture = Image.fromarray(pixels).convert("RGB").resize(size, Image.Resampling.BICUBIC)
        _draw_lesions(picture, result)
        return picture
    return None


def _draw_lesions(picture: Image.Image, result: ImageResult) -> None:
    draw, stroke = ImageDraw.Draw(picture), max(2, picture.width // 400)
    font = ImageFont.load_default(max(14, picture.width // 28))

    def placed(points: Sequence[tuple[float, float]]) -> list[float]:
        return ((np.array(points) + 0.5) * picture.size / (result.size or picture.size)).ravel().tolist()

    for lesion in result.lesions or []:
        outline = placed([*lesion.outline, lesion.outline[0]])
        draw.line(outline, "black", stroke + 2, "curve")
        draw.line(outline, _OUTLINE, stroke, "curve")
        for ends in (lesion.longest_ends, lesion.perpendicular_ends):
            draw.line(placed(ends), _DIAMETER, max(1, stroke // 2))
        left, _, right, height = draw.textbbox((0, 0), lesion.size, font)
        x = np.clip((min(outline[::2]) + max(outline[::2]) - right + left) / 2, 2, max(2, picture.width - right - 2))
        y = min(max(outline[1::2]) + 2 * stroke, picture.height - height - 4)
        draw.text((x, y), lesion.size, _OUTLINE, font, stroke_width=2, stroke_fill="black")
