"""Decodes a PNG, JPEG, TIFF, BMP or DICOM file to one upright eight-bit image."""

import hashlib
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from oncoflow.images import errors
from oncoflow.images.depth import to_eight_bits
from oncoflow.images.errors import SeveralFrames, UnreadableImage, decoding_errors
from oncoflow.images.header import Header, is_dicom

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".dcm", ".dicom"})
RASTER_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")

_NEW_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 254, 258, 262, 274
_PNG_DEPTH_OFFSET = 24
_MIN_STRETCH = 0.01
# Pillow's metadata keys for PNG, JPEG and BMP files whose values cannot hold text.
_NON_TEXT_METADATA_KEYS = frozenset(
    {"adobe", "adobe_transform", "APP0", "APP14", "aspect", "chromaticity", "compression", "dpi", "gamma", "interlace",
     "jfif", "jfif_density", "jfif_unit", "jfif_version", "progression", "progressive", "srgb", "transparency"}
)  # fmt: skip
_ROWS_PER_CHUNK = 64
_CHANNEL_COUNTS = (1, 3, 4)

# `check_size` enforces a lower limit than the one that Pillow warns about.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class DecodedImage:
    """An image with square pixels, as height × width if grey and height × width × 3 if not.

    `stored_shape` is the height and width in the file, whose pixels need not be square. `has_metadata` says that the
    file has tags or text, which may name the patient.
    """

    pixels: np.ndarray
    stored_shape: tuple[int, ...]
    header: Header
    has_metadata: bool

    @property
    def digest(self) -> str:
        """The SHA-256 of the shape and the pixels, which does not depend on the file format."""
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).hexdigest()


def read_file(path: Path) -> bytes:
    """The bytes of an image file that is within the size limit."""
    try:
        errors.check_file_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(f"The file cannot be opened ({error.strerror}). Check its path.") from None


def decode(data: bytes) -> DecodedImage:
    """Decode a file's bytes. On failure it raises `UnreadableImage`, and never substitutes a blank image."""
    header, aspect, has_metadata = Header(), 1.0, True
    with decoding_errors():
        if is_dicom(data):
            from oncoflow.images.dicom import read_dicom  # pydicom is slow to import.

            frames, header, aspect = read_dicom(data)
        else:
            frames, has_metadata = _raster_frames(data)
        if not all(np.array_equal(frame, frames[0]) for frame in frames[1:]):
            raise SeveralFrames(len(frames))
        return decoded_frame(frames[0], header, aspect, has_metadata)


def decoded_frame(frame: np.ndarray, header: Header, aspect: float = 1, has_metadata: bool = True) -> DecodedImage:
    """An eight-bit frame as an image, given the height of its pixels over their width."""
    pixels = _collapse_grey_channels(_with_square_pixels(frame, aspect))
    return DecodedImage(pixels, frame.shape[:2], header, has_metadata)


def decode_array(image: np.ndarray | Image.Image) -> np.ndarray:
    """The eight-bit pixels of an image in memory, which are those that a file with the same samples would give.

    An array is height × width, with an optional axis of 1, 3 (RGB) or 4 (RGBA) channels last or first.
    """
    if isinstance(image, Image.Image):
        errors.check_size(*image.size, 1)
        return _collapse_grey_channels(upright_pixels(image))
    samples = image[..., None] if image.ndim == 2 else image
    if samples.ndim == 3 and samples.shape[2] not in _CHANNEL_COUNTS:
        samples = np.moveaxis(samples, 0, 2)
    if samples.ndim != 3 or samples.shape[2] not in _CHANNEL_COUNTS or not samples.size:
        raise UnreadableImage(
            f"Expected an array of height × width with 1, 3 or 4 channels, and found the shape {image.shape}. "
            "Pass one image at a time."
        )
    if samples.dtype.kind not in "buif":
        raise UnreadableImage(f"Expected an array of numbers, and found the type {image.dtype}. Convert it.")
    errors.check_size(samples.shape[1], samples.shape[0], 1)
    if samples.shape[2] == 1:
        return np.ascontiguousarray(to_eight_bits(samples[..., 0]))
    pixels = to_eight_bits(samples[..., :3])
    return _collapse_grey_channels(_composite_over_black(pixels, samples[..., 3:]) if samples.shape[2] == 4 else pixels)


def _collapse_grey_channels(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and all(map(_is_grey, np.array_split(pixels, 1 + len(pixels) // _ROWS_PER_CHUNK))):
        pixels = pixels[..., 0]
    return np.ascontiguousarray(pixels)


def _composite_over_black(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return np.rint(pixels * (to_eight_bits(alpha) / np.float32(255))).astype(np.uint8)


def is_whole_png(data: bytes) -> bool:
    """Whether a file is a PNG whose chunks all have the right checksums, with nothing after the last."""
    try:
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False
    return data.endswith(b"\0\0\0\0IEND\xaeB`\x82")


def _with_square_pixels(pixels: np.ndarray, aspect: float) -> np.ndarray:
    """Stretch the coarser axis, given the height of a pixel over its width."""
    if abs(aspect - 1) < _MIN_STRETCH:
        return pixels
    size = round(pixels.shape[1] * max(1, 1 / aspect)), round(pixels.shape[0] * max(1, aspect))
    errors.check_size(*size, 1)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _is_grey(rows: np.ndarray) -> bool:
    """Neighbouring samples are compared in one pass over memory. Every third pair spans two pixels, and is ignored."""
    samples = rows.reshape(-1)
    differs = samples[1:] != samples[:-1]
    return np.count_nonzero(differs) == np.count_nonzero(differs[2::3])


def page_numbers(image: Image.Image, limit: int) -> Sequence[int]:
    """The pages of an open file, less previews of the first. Of more than `limit` pages, none is examined."""
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)

    def is_preview(page: int) -> bool:
        image.seek(page)
        return bool(_tiff_tag(image, _NEW_SUBFILE_TYPE, 0) & 1)

    if image.format != "TIFF" or count > limit:
        return range(count)
    return [page for page in range(count) if page == 0 or not is_preview(page)]


def _raster_frames(data: bytes) -> tuple[list[np.ndarray], bool]:
    frames: list[np.ndarray] = []
    with Image.open(io.BytesIO(data), formats=RASTER_FORMATS) as image:
        if len(pages := page_numbers(image, errors.MAX_FRAMES)) > errors.MAX_FRAMES:
            raise SeveralFrames(len(pages))
        for page in pages:
            image.seek(page)
            errors.check_size(*image.size, len(frames) + 1)
            frames.append(_decode_deep_colour(data, image) if _is_deep_colour(data, image) else upright_pixels(image))
        segments = {name for name, _ in getattr(image, "applist", [])} | image.info.keys()
        # Pillow reads the text after a PNG's pixels only if it decodes them, which for deep colour it does not.
        may_have_text = image.format == "TIFF" or _is_deep_colour(data, image) or getattr(image, "private_chunks", [])
        return frames, bool(may_have_text or segments - _NON_TEXT_METADATA_KEYS)


def _is_deep_colour(data: bytes, image: Image.Image) -> bool:
    """Whether Pillow would keep only the high byte of each sample, which is nearly black if 12 bits are in use."""
    depth = data[_PNG_DEPTH_OFFSET] if image.format == "PNG" else _tiff_tag(image, _BITS_PER_SAMPLE, 8)
    return depth > 8 and image.mode in ("RGB", "RGBA", "LA")


def _decode_deep_colour(data: bytes, image: Image.Image) -> np.ndarray:
    import pyvips

    if image.format == "PNG":
        loaded = pyvips.Image.pngload_buffer(data, fail_on="truncated")
    else:
        loaded = pyvips.Image.tiffload_buffer(data, page=image.tell(), fail_on="truncated")
    samples = loaded.autorot().numpy()
    pixels = to_eight_bits(samples[..., :3] if loaded.bands > 2 else samples[..., [0, 0, 0]])
    if image.has_transparency_data and loaded.bands in (2, 4):
        return _composite_over_black(pixels, samples[..., -1:])
    return pixels


def upright_pixels(image: Image.Image) -> np.ndarray:
    """The current page of an open file in eight bits, turned as its orientation tag says."""
    white_is_zero = _tiff_tag(image, _PHOTOMETRIC, 1) == 0
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:  # Otherwise Pillow would only copy it.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow inverts only modes of up to eight bits by itself.
        grey = to_eight_bits(np.asarray(image))
        return 255 - grey if white_is_zero else grey
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _tiff_tag(image: Image.Image, tag: int, default: int) -> int:
    return int(np.max(image.tag_v2.get(tag, default))) if isinstance(image, TiffImagePlugin.TiffImageFile) else default
