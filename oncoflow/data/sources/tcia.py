"""The Cancer Imaging Archive: PathDB's paged listings and NBIA's DICOM collections."""

import zipfile
from pathlib import Path
from urllib.parse import urlencode

from oncoflow.data.sources.archives import unpack
from oncoflow.data.sources.download import download, download_list, file_name, is_secure
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.progress import track
from oncoflow.study.data import Tcia

MAX_PAGES = 10_000

# Files of these modalities are parts of a volume or are not images, so a single one cannot be classified.
_NON_2D_MODALITIES = frozenset({"CT", "MR", "PT", "NM", "SM", "SEG", "SR", "PR", "KO", "RTSTRUCT", "RTDOSE", "RTPLAN"})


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
            raise _unexpected_listing("PathDB") from None
        previous_count = len(urls)
        # The listing gives plain http addresses for files that the same host also serves over https.
        urls |= dict.fromkeys(url if is_secure(url) else url.replace("http:", "https:", 1) for url in page_urls)
        if len(urls) == previous_count:
            raise _unexpected_listing("PathDB")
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


def collection_series(tcia: Tcia, max_bytes: int) -> dict[str, Path]:
    """The unpacked folder of each 2-D series in a public collection, by `<patient>/<series>`."""
    query = {"Collection": tcia.collection} | ({"Modality": tcia.modality} if tcia.modality else {})
    all_series = download_list(f"{tcia.api}/getSeries?{urlencode(query)}")
    try:
        series = [item for item in all_series if item["Modality"] not in _NON_2D_MODALITIES]
        uids = {f"{item['PatientID']}/{item['SeriesInstanceUID']}": item["SeriesInstanceUID"] for item in series}
        total_bytes = sum(float(item.get("FileSize") or 0) for item in series)
    except (KeyError, TypeError, ValueError):
        raise _unexpected_listing("NBIA") from None
    if not uids:
        raise OncoflowError(
            f"TCIA lists no public 2-D series in {tcia.collection!r}. Check data.tcia.collection and modality. "
            "A restricted collection needs a login: fetch it with TCIA's Data Retriever and pass it with --data."
        )
    if total_bytes > max_bytes:
        raise OncoflowError(f"The collection is {total_bytes / 1e9:.0f} GB. Raise data.max_gigabytes to download it.")
    folders = {}
    for name, uid in track(uids.items(), "Downloading series"):
        url = f"{tcia.api}/getImage?{urlencode({'NewFileNames': 'Yes', 'SeriesInstanceUID': uid})}"
        folders[name] = unpack(download(url, max_bytes=max_bytes, permanent=True, check=_check_zip), max_bytes)
    return folders


def _unexpected_listing(service: str) -> OncoflowError:
    return OncoflowError(f"TCIA's {service} listing has an unexpected form. Fetch the data and pass it with --data.")


def _check_image(path: Path) -> None:
    try:
        decode(read_file(path))
    except UnreadableImage:
        raise ValueError from None


def _check_zip(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        raise ValueError
