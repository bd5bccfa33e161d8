"""Bytes of a PNG, JPEG, TIFF, BMP or DICOM file to one upright eight-bit picture."""

import hashlib
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from oncoflow.images import faults
from oncoflow.images.depth import to_eight_bits
from oncoflow.images.faults import ImageTooLarge, SeveralFrames, UnreadableImage

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".dcm", ".dicom"})

_NEW_SUBFILE_TYPE, _PHOTOMETRIC, _ORIENTATION = 254, 262, 274
_ROWS_AT_ONCE = 64

# `check_size` holds a lower limit than the one that Pillow warns about.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Picture:
    """Pixels, as height × width if grey and height × width × 3 if not, and DICOM's patient id."""

    pixels: np.ndarray
    patient: str = ""

    @property
    def digest(self) -> str:
        """The same for the same picture, whatever file held it."""
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).hexdigest()


def is_dicom(head: bytes) -> bool:
    """Whether a file's first 132 bytes are DICOM's preamble."""
    return head[128:132] == b"DICM"


def read_file(path: Path) -> bytes:
    """The bytes of an image file that is within the size limit."""
    try:
        if path.stat().st_size > faults.MAX_FILE_BYTES:
            raise ImageTooLarge(f"The file is above {faults.MAX_FILE_BYTES >> 20} MiB. Export a smaller one.")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(f"The file cannot be opened ({error.strerror}). Check its path.") from None


def decode(data: bytes) -> Picture:
    """The picture in a file. Raises `UnreadableImage`, and never stands in a blank one."""
    patient = ""
    try:
        if is_dicom(data):
            from oncoflow.images.dicom import read_dicom  # pydicom is slow to import.

            frames, patient = read_dicom(data)
        else:
            frames = _raster_frames(data)
        pixels = frames[0]
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("The file is not a PNG, JPEG, TIFF, BMP or DICOM image. Export it as one.") from None
    except Image.DecompressionBombError:
        raise faults.too_many_pixels() from None
    except Exception:  # Codecs raise every kind of error on damaged input.
        raise UnreadableImage("The image file is damaged or cut short. Export or copy it again.") from None
    if not all(np.array_equal(frame, pixels) for frame in frames[1:]):
        raise SeveralFrames(len(frames))
    if pixels.ndim == 3 and all(map(_is_grey, np.array_split(pixels, 1 + len(pixels) // _ROWS_AT_ONCE))):
        pixels = pixels[..., 0]
    return Picture(np.ascontiguousarray(pixels), patient)


def _is_grey(rows: np.ndarray) -> bool:
    """Neighbouring samples are compared in one pass over memory. Every third pair spans two pixels, and is ignored."""
    samples = rows.reshape(-1)
    differs = samples[1:] != samples[:-1]
    return np.count_nonzero(differs) == np.count_nonzero(differs[2::3])


def _raster_frames(data: bytes) -> list[np.ndarray]:
    frames: list[np.ndarray] = []
    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "BMP")) as image:
        # The further pictures in a camera's JPEG, and a TIFF's reduced pages, preview the first.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if count > faults.MAX_FRAMES:
            raise SeveralFrames(count)
        for index in range(count):
            image.seek(index)
            if index == 0 or not _tiff_tag(image, _NEW_SUBFILE_TYPE, 0) & 1:
                faults.check_size(*image.size, len(frames) + 1)
                frames.append(_upright_pixels(image))
    return frames


def _upright_pixels(image: Image.Image) -> np.ndarray:
    white_is_zero = _tiff_tag(image, _PHOTOMETRIC, 1) == 0
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:  # Otherwise Pillow would only copy it.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow inverts only the shallow modes by itself.
        grey = to_eight_bits(np.asarray(image))
        return 255 - grey if white_is_zero else grey
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _tiff_tag(image: Image.Image, tag: int, default: int) -> int:
    return int(image.tag_v2.get(tag, default)) if isinstance(image, TiffImagePlugin.TiffImageFile) else default
