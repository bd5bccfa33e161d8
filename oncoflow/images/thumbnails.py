"""Images embedded in HTML pages as data URIs."""

import base64
import io

import numpy as np
from PIL import Image


def data_uri(content: bytes, kind: str) -> str:
    """An image file as the value of a `src` attribute."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(pixels: np.ndarray, side: int = 320, quality: int = 82) -> str:
    """A small JPEG of an image."""
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=quality)
    return data_uri(buffer.getvalue(), "jpeg")
