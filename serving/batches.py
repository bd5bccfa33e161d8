"""Batch handling. One unreadable image does not fail its batch, but a request fails if all of its images do."""

from collections.abc import Callable, Sequence

from oncoflow.images.decode import DecodedImage, decode
from oncoflow.images.errors import ImageTooLarge, UnreadableImage
from oncoflow.serving.protocol import RequestError


def process_each[T](
    files: Sequence[bytes | None], process: Callable[[DecodedImage], T], refuse: Callable[[str], T]
) -> list[T]:
    """Decode and process one file at a time, so that only one decoded image is in memory."""
    results, file_errors = [], []
    for data in files:
        try:
            if data is None:
                raise UnreadableImage("The image is not valid base64. Encode the whole file, with no prefix.")
            results.append(process(decode(data)))
        except UnreadableImage as error:
            results.append(refuse(str(error)))
            if error.is_bad_file:  # A valid file that cannot be assessed, such as a video, is only refused.
                file_errors.append(error)
    if len(file_errors) == len(files):
        raise RequestError(413 if isinstance(file_errors[0], ImageTooLarge) else 400, str(file_errors[0]))
    return results
