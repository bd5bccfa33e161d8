"""The Cancer Imaging Archive: PathDB's paged listings of slides."""

from pathlib import Path

from oncoflow.data.sources.download import download, download_list, file_name, is_secure
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.progress import track

MAX_PAGES = 10_000


def pathdb_images(listing: str, max_bytes: int) -> dict[str, Path]:
    """Every image of a PathDB collection, by file name. A later image of the same name gets a numbered folder."""
    urls: dict[str, None] = {}
    for page in track(range(MAX_PAGES), "Listing the collection", total=0):
        items = download_list(f"{listing}{'&' if '?' in listing else '?'}page={page}")
        if not items:
            break
        try:
            page_urls = [str(item["field_wsiimage"][0]["url"]) for item in items]
        except (KeyError, IndexError, TypeError):
            raise _unexpected_listing() from None
        previous_count = len(urls)
        # The listing gives plain http addresses for files that the same host also serves over https.
        urls |= dict.fromkeys(url if is_secure(url) else url.replace("http:", "https:", 1) for url in page_urls)
        if len(urls) == previous_count:
            raise _unexpected_listing()
    files: dict[str, Path] = {}
    total_bytes = 0
    for url in track(urls, "Downloading images"):
        name = file_name(url)
        path = download(url, max_bytes=max_bytes, permanent=True, check=_check_image)
        files[f"{len(files) + 1}/{name}" if name in files else name] = path
        if (total_bytes := total_bytes + path.stat().st_size) > max_bytes:
            raise OncoflowError(
                f"The collection is above {max_bytes / 1e9:g} GB. Raise data.max_gigabytes to download it."
            )
    return files


def _unexpected_listing() -> OncoflowError:
    return OncoflowError("TCIA's PathDB listing has an unexpected form. Fetch the data and pass it with --data.")


def _check_image(path: Path) -> None:
    try:
        decode(read_file(path))
    except UnreadableImage:
        raise ValueError from None
