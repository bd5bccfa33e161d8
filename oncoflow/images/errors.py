"""Decoding errors and image size limits. No message holds a file's name or content, which may identify a patient."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from oncoflow.errors import OncoflowError

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 512 * 2**20
MAX_FRAMES = 16
MAX_LOOP_FRAMES = 20_000
MAX_LOOP_BYTES = 4 * 2**30


class UnreadableImage(OncoflowError):
    """The bytes are not an image that oncoflow can use."""

    is_bad_file = True
    """Whether the file is faulty. If not, the model answers with the status `refused` instead of an error."""


class ImageTooLarge(UnreadableImage):
    """The image exceeds a size limit."""


class NotAScan(UnreadableImage):
    """The file is valid, but holds a derived object, such as a segmentation or a report."""

    is_bad_file = False


class SeveralFrames(UnreadableImage):
    """The file holds several distinct frames, and choosing one is the user's decision."""

    is_bad_file = False

    def __init__(self, frames: int) -> None:
        super().__init__(
            f"The file holds {frames} frames. Assess it as a cine loop with `oncoflow exam`. To train on it, name a "
            "frame in the sheet's `frame` column."
        )


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Turn any failure of a codec into `UnreadableImage`."""
    try:
        yield
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("The file is not a PNG, JPEG, TIFF, BMP or DICOM image. Export it as one.") from None
    except Image.DecompressionBombError:
        raise too_many_pixels() from None
    except Exception:  # Codecs raise every kind of error on damaged input.
        raise UnreadableImage("The image file is damaged or cut short. Export or copy it again.") from None


def check_file_size(size: int) -> None:
    """Enforce the limit on the bytes of a file that is read whole."""
    if size > MAX_FILE_BYTES:
        raise ImageTooLarge(f"The file is above {MAX_FILE_BYTES >> 20} MiB. Export a smaller one.")


def check_loop_size(width: int, height: int, frames: int) -> None:
    """Enforce the limits on a cine loop, which is read one frame at a time."""
    check_size(width, height, 1)
    if frames > MAX_LOOP_FRAMES:
        raise ImageTooLarge(f"The loop has more than {MAX_LOOP_FRAMES:,} frames. Export a shorter one.")


def check_size(width: int, height: int, frames: int) -> None:
    """Enforce the limits on the header's sizes, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise too_many_pixels()
    if frames > MAX_FRAMES or width * height * frames > MAX_PIXELS:
        raise SeveralFrames(frames)


def too_many_pixels() -> ImageTooLarge:
    """The error for an image above the pixel limit."""
    return ImageTooLarge(f"The image has more than {MAX_PIXELS:,} pixels. Crop it or scale it down.")
