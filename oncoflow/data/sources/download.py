"""Downloads with progress, retries, checksums and a cache."""

import json
import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pooch
import requests

from oncoflow.digests import digest
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.files import cache_folder
from oncoflow.progress import track

RETRIES = 3
STALL_SECONDS = 60.0

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", re.IGNORECASE)

pooch.get_logger().setLevel(logging.ERROR)  # It logs every address, and those can name patients.


class BadReply(ValueError):
    """A bad HTTP response that a retry may fix. Pooch retries on ValueError."""


def file_name(url: str) -> str:
    """The last part of an address, made safe as a file's name."""
    return re.sub(r"[/\\\x00]", "_", unquote(urlsplit(url).path.rpartition("/")[2])).strip(". ") or "download"


def is_secure(url: str) -> bool:
    """Whether an address is encrypted, or never leaves this machine."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)


def download(
    url: str,
    *,
    max_bytes: int,
    sha256: str | None = None,
    permanent: bool = False,
    check: Callable[[Path], object] | None = None,
) -> Path:
    """Download the file at an address into the cache, and return its path.

    With no checksum, and unless the address is `permanent`, it is fetched again each time. `check`
    raises ValueError for an incomplete file, which cannot otherwise be detected without a Content-Length.
    """
    host = urlsplit(url).hostname
    if not is_secure(url):
        raise OncoflowError(f"The address at {host} is not https://. Use an https:// or s3:// address.")
    name = file_name(url)
    cache = pooch.Pooch(
        path=cache_folder() / "downloads" / digest(url)[:24],
        base_url="",
        registry={name: sha256 and f"sha256:{sha256}"},
        urls={name: url},
        retry_if_failed=RETRIES,
    )
    if not sha256 and not permanent:
        (cache.abspath / name).unlink(missing_ok=True)
    error_type = OncoflowError
    try:
        return Path(cache.fetch(name, downloader=partial(_stream, max_bytes=max_bytes, check=check)))
    except BadReply as error:
        cause = str(error)
    except requests.exceptions.SSLError:
        cause = "its certificate is not trusted (REQUESTS_CA_BUNDLE names the authorities to trust)"
    except requests.RequestException:
        cause, error_type = "the connection failed, stalled or was cut", Unavailable
    except ValueError:
        cause = "the file does not have the expected checksum"
    raise error_type(
        f"A download from {host} failed {RETRIES + 1} times: {cause}. "
        "Try again later, or fetch the data yourself and pass it with --data."
    )


def download_list(url: str) -> list[Any]:
    """The JSON list at an address. An empty response, which TCIA gives for no results, is an empty list."""

    def parse(path: Path) -> list[Any]:
        items = json.loads(path.read_bytes() or b"[]")
        if not isinstance(items, list):
            raise ValueError
        return items

    return parse(download(url, max_bytes=256 * 2**20, check=parse))


def _stream(url: str, target: str, _: object, *, max_bytes: int, check: Callable[[Path], object] | None) -> None:
    too_large = OncoflowError(f"A download is above {max_bytes / 1e9:g} GB. Raise data.max_gigabytes to allow it.")
    with requests.get(url, stream=True, timeout=STALL_SECONDS) as response, Path(target).open("wb") as file:
        if not is_secure(response.url):
            raise OncoflowError("A download was redirected away from https://. Use the file's own address.")
        if response.status_code in (401, 403, 404, 410):
            raise OncoflowError(
                f"{urlsplit(url).hostname} answered HTTP {response.status_code}: the file is gone or needs a "
                "login. Check the address, or fetch the data yourself and pass it with --data."
            )
        if not response.ok:
            raise BadReply(f"the server answered HTTP {response.status_code}")
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdigit() else None
        if (total or 0) > max_bytes:
            raise too_large
        for chunk in track(response.iter_content(2**18), "Downloading", total, size=len):
            if file.tell() == 0 and _WEB_PAGE.match(chunk):
                raise BadReply("the server sent a web page instead of the file")
            file.write(chunk)
            if file.tell() > max_bytes:
                raise too_large
    if check:
        try:
            check(Path(target))
        except ValueError:
            raise BadReply("the file arrived damaged or cut short") from None
