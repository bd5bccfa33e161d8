"""Removes pictures of scans from a report that was stored earlier. Charts are SVG, and stay."""

import re
from collections.abc import Callable

_MARKED = re.compile(r"<!--image (\w+)-->.*?<!--/image-->", re.DOTALL)
_PICTURE = re.compile(
    r'<figure>\s*<img src="data:image/(?!svg).*?</figure>|<img src="data:image/(?!svg)[^>]*>', re.DOTALL
)
_FILE_NAMES = re.compile(r"<p>Unreadable: .*?</p>", re.DOTALL)
_NOTE = '<p class="quiet">A picture was removed.</p>'


def without_images(page: str, is_removed: Callable[[str], bool]) -> str:
    """A page without the pictures of some stored images, given by name, and without its list of unreadable files.

    A report of 0.2.0 or earlier does not say which image a picture shows, so it loses all its pictures.
    """
    if not _MARKED.search(page := _FILE_NAMES.sub("", page)):
        return _PICTURE.sub("", page)
    return _MARKED.sub(lambda block: _NOTE if is_removed(block[1]) else block[0], page)


def without_any_image(page: str) -> str:
    """A page without any picture or file name."""
    return _FILE_NAMES.sub("", _PICTURE.sub("", _MARKED.sub("", page)))
