"""TCIA's public DICOM collections, which the Imaging Data Commons (IDC) indexes and serves."""

import logging
import re
from collections import Counter
from itertools import batched
from pathlib import Path
from typing import Any

from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.files import cache_folder, move_folder, temporary_folder_in
from oncoflow.progress import track
from oncoflow.study.data import Tcia

# Files of these modalities are parts of a volume or are not images, so a single one cannot be classified.
_NON_2D_MODALITIES = ("CT", "MR", "PT", "NM", "SM", "SEG", "SR", "PR", "KO", "ANN", "RTSTRUCT", "RTDOSE", "RTPLAN")
_SERIES_PER_DOWNLOAD = 50


def collection_series(tcia: Tcia, max_bytes: int) -> dict[str, Path]:
    """The cached folder of each 2-D series in a public collection, by `<patient>/<series>`."""
    client, cache = idc_client(), cache_folder() / "idc"
    index = client.index[client.index["collection_id"] == re.sub(r"\W+", "_", tcia.collection.strip()).lower()]
    index = index[index["Modality"] == tcia.modality.upper()] if tcia.modality else index
    series = list(index[~index["Modality"].isin(_NON_2D_MODALITIES)].itertuples())
    if not series:
        raise OncoflowError(
            f"IDC lists no public 2-D series in {tcia.collection!r}. Check data.tcia.collection and modality. "
            "A restricted collection needs a login: fetch it with TCIA's Data Retriever and pass it with --data."
        )
    if (total_bytes := 1e6 * sum(item.series_size_MB for item in series)) > max_bytes:
        raise OncoflowError(f"The collection is {total_bytes / 1e9:.0f} GB. Raise data.max_gigabytes to download it.")
    missing = [item for item in series if not (cache / item.crdc_series_uuid).is_dir()]
    for batch in track(batched(missing, _SERIES_PER_DOWNLOAD, strict=False), "Downloading series", len(missing), len):
        _download(client, batch, cache)
    return {f"{item.PatientID}/{item.SeriesInstanceUID}": cache / item.crdc_series_uuid for item in series}


def idc_client() -> Any:
    """The client, whose index is installed with it."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    from idc_index import IDCClient  # Importing it configures the root logger, which is undone below.

    root.handlers[:] = handlers
    root.setLevel(level)
    logging.getLogger("idc_index").setLevel(logging.CRITICAL)
    return IDCClient.client()


def _download(client: Any, series: tuple[Any, ...], cache: Path) -> None:
    """The client only logs a failed download, so each series is kept only if it has all of its instances."""
    from idc_index.index import IDCClientInsufficientDiskSpaceError

    with temporary_folder_in(cache) as scratch:
        uids = [item.SeriesInstanceUID for item in series]
        try:
            client.download_from_selection(
                str(scratch), seriesInstanceUID=uids, dirTemplate="%SeriesInstanceUID", show_progress_bar=False
            )
        except IDCClientInsufficientDiskSpaceError:
            raise OncoflowError("The cache's disk is too full for the collection. Set ONCOFLOW_CACHE.") from None
        counts = Counter(path.parent.name for path in scratch.glob("*/*.dcm"))
        whole = [item for item in series if counts[item.SeriesInstanceUID] == item.instanceCount]
        for item in whole:
            move_folder(scratch / item.SeriesInstanceUID, cache / item.crdc_series_uuid)
    if len(whole) < len(series):
        raise Unavailable(
            f"{len(series) - len(whole)} series could not be downloaded whole from IDC. Run again to go on from there."
        )
