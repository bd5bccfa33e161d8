"""Decoding errors and image size limits. No message quotes the file."""

from oncoflow.errors import OncoflowError

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 512 * 2**20
MAX_FRAMES = 16


class UnreadableImage(OncoflowError):
    """The bytes are not an image that oncoflow can use."""

    is_bad_file = True
    """Whether the file is faulty. If not, it gets an ordinary `refused` prediction instead of an error."""


class ImageTooLarge(UnreadableImage):
    """The image exceeds a size limit."""


class NotAScan(UnreadableImage):
    """The file is valid, but holds something that was computed from a scan."""

    is_bad_file = False


class SeveralFrames(UnreadableImage):
    """The file holds different images, and choosing one is the user's decision."""

    is_bad_file = False

    def __init__(self, frames: int) -> None:
        super().__init__(f"The file holds {frames} frames. Export the frame to assess as a single image.")


def check_size(width: int, height: int, frames: int) -> None:
    """Enforce the limits on the header's sizes, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise too_many_pixels()
    if frames > MAX_FRAMES or width * height * frames > MAX_PIXELS:
        raise SeveralFrames(frames)


def too_many_pixels() -> ImageTooLarge:
    """The error for an image above the pixel limit."""
    return ImageTooLarge(f"The image has more than {MAX_PIXELS:,} pixels. Crop it or scale it down.")
