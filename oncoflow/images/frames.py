"""Reads chosen frames of a cine loop from an open file, without holding the others in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from PIL import Image

from oncoflow.images import errors
from oncoflow.images.decode import RASTER_FORMATS, DecodedImage, decode, decoded_frame, page_numbers, upright_pixels
from oncoflow.images.errors import ImageTooLarge, decoding_errors
from oncoflow.images.header import Header, is_dicom


@dataclass(frozen=True)
class FrameReader:
    """The frames of one file. A still has one. `read` takes rising indices, from 0, while the file is open."""

    count: int
    frames_per_second: float | None
    read: Callable[[Sequence[int]], Iterator[DecodedImage]]


def open_frames(file: BinaryIO) -> FrameReader:
    """Open a multi-frame DICOM file, a multi-page TIFF, an animated PNG, or any still that `decode` reads."""
    size = file.seek(0, 2)
    if size > errors.MAX_LOOP_BYTES:
        raise ImageTooLarge(f"The file is above {errors.MAX_LOOP_BYTES >> 30} GiB. Export a shorter loop.")
    file.seek(0)
    head = file.read(132)
    with decoding_errors():
        reader = _dicom_frames(file) if is_dicom(head) else _raster_frames(file)
    if reader.count > 1:
        return reader
    errors.check_file_size(size)
    return FrameReader(1, None, partial(_read_still, file))


def _read_still(file: BinaryIO, _: Sequence[int]) -> Iterator[DecodedImage]:
    file.seek(0)
    yield decode(file.read())


def _dicom_frames(file: BinaryIO) -> FrameReader:
    from oncoflow.images import dicom, dicom_tags  # pydicom is slow to import.

    dataset = dicom_tags.read_tags(file)
    header, count = dicom.scan_header(dataset), int(dataset.get("NumberOfFrames") or 1)
    errors.check_loop_size(dataset.Columns, dataset.Rows, count)

    def read(indices: Sequence[int]) -> Iterator[DecodedImage]:
        with decoding_errors():
            for frame in dicom.stream_frames(file, dataset, indices):
                yield decoded_frame(frame, header, dicom_tags.pixel_aspect(dataset))

    return FrameReader(count, dicom_tags.frame_rate(dataset), read)


def _raster_frames(file: BinaryIO) -> FrameReader:
    file.seek(0)
    image = Image.open(file, formats=RASTER_FORMATS)
    pages = page_numbers(image, errors.MAX_LOOP_FRAMES)
    errors.check_loop_size(*image.size, len(pages))
    milliseconds = image.info.get("duration")

    def read(indices: Sequence[int]) -> Iterator[DecodedImage]:
        with decoding_errors():
            for index in indices:
                image.seek(pages[index])
                errors.check_size(*image.size, 1)
                yield decoded_frame(upright_pixels(image), Header())

    return FrameReader(len(pages), 1000 / milliseconds if milliseconds else None, read)
