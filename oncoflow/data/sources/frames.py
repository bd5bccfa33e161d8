"""Names for single frames of a cine loop, which a label sheet can choose. They read `<file>#frame=<number>`."""

import re
from pathlib import Path

from oncoflow.images.decode import DecodedImage, decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.frames import open_frames


def frame_name(file_name: str, frame: int) -> str:
    """The name of a frame, numbered from 1."""
    return f"{file_name}#frame={frame}"


def split_frame(name: str) -> tuple[str, int]:
    """The file's name and the frame's number, which is 0 for the name of a whole file."""
    match = re.fullmatch(r"(.+)#frame=(\d+)", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, 0)


def frame_count(path: Path) -> int:
    """The number of frames in a file, or 0 if it cannot be read."""
    try:
        with path.open("rb") as file:
            return open_frames(file).count
    except (OSError, UnreadableImage):
        return 0


def read_image(path: Path, name: str) -> DecodedImage:
    """The image that a name stands for: its whole file, or one frame of it."""
    if not (frame := split_frame(name)[1]) or path.name.endswith(f"#frame={frame}"):
        return decode(read_file(path))
    with path.open("rb") as file:
        (image,) = open_frames(file).read([frame - 1])
        return image
