"""A DICOMweb server: its client, and the download of the studies that a sheet lists by accession number."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from python_multipart.multipart import MultipartParser, parse_options_header

from oncoflow.data.sources.tree import FileTree
from oncoflow.digests import digest
from oncoflow.errors import Denied, OncoflowError, Unavailable
from oncoflow.files import cache_folder, temporary_path_in
from oncoflow.images.dicom_tags import tag_text
from oncoflow.progress import track

AUTHORIZATION_VARIABLE = "ONCOFLOW_DICOMWEB_AUTHORIZATION"

_TIMEOUT_SECONDS, _PAGE_SIZE = 120, 1000
_AS_STORED = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}

logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL + 1)  # It logs addresses, which hold identifiers.


class DicomWeb:
    """A client that uses no proxy, and whose errors quote no identifier."""

    def __init__(self, url: str, authority: Path | None = None, identity: tuple[Path, Path] | None = None) -> None:
        parts, session = urlsplit(url), requests.Session()
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise OncoflowError(
                f"Give the DICOMweb server as https://HOST/PATH, and any password in {AUTHORIZATION_VARIABLE}."
            )
        session.trust_env, session.verify = False, str(authority or os.environ.get("REQUESTS_CA_BUNDLE", "")) or True
        session.cert = identity and (str(identity[0]), str(identity[1]))
        if authorization := os.environ.get(AUTHORIZATION_VARIABLE, "").strip():
            session.headers["Authorization"] = authorization
        self._host, self._session = parts.hostname, session
        self._client = DICOMwebClient(url.rstrip("/"), session, timeout=_TIMEOUT_SECONDS, permissive_uid=True)
        self._client.set_http_retry_params(retry=False)

    def studies(self, filters: dict[str, str]) -> list[Dataset]:
        """The studies that match, from all pages of the reply."""
        return self._search(partial(self._client.search_for_studies, search_filters=filters), "StudyInstanceUID")

    def instances(self, study_uid: str, keywords: Iterable[str] = ()) -> list[Dataset]:
        """A study's instances, with these further tags if the server gives them."""
        search = partial(self._client.search_for_instances, study_uid, fields=list(keywords))
        return self._search(search, "SOPInstanceUID")

    def download(self, study_uid: str, instance: Dataset, target: Path) -> None:
        """Save one of `instances` as it is stored. It is streamed, since the client would hold it all in memory."""
        with target.open("wb") as file, self._errors():
            uids = (quote(uid, safe="") for uid in (study_uid, instance.SeriesInstanceUID, instance.SOPInstanceUID))
            url = "{}/studies/{}/series/{}/instances/{}".format(self._client.base_url, *uids)
            with self._session.get(url, headers=_AS_STORED, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
                reply.raise_for_status()
                _write_part(reply, file)

    def store(self, dataset: Dataset) -> None:
        """Store one object."""
        with self._errors():
            reply = self._client.store_instances([dataset])
        if reply.get("FailedSOPSequence"):
            raise OncoflowError(f"The DICOMweb server at {self._host} did not store an object.")

    def _search(self, search: Callable[..., list[dict]], keyword: str) -> list[Dataset]:
        """Ask for pages until one holds no new UID. The client's own paging never ends if a server ignores offsets."""
        found: dict[str, Dataset] = {}
        while True:
            with self._errors():
                page = [Dataset.from_json(item) for item in search(limit=_PAGE_SIZE, offset=len(found))]
            count = len(found)
            found |= {tag_text(item, keyword): item for item in page}
            if len(found) == count:
                return list(found.values())

    @contextmanager
    def _errors(self) -> Iterator[None]:
        server = f"The DICOMweb server at {self._host}"
        try:
            yield
        except requests.HTTPError as error:
            if (status := getattr(error.response, "status_code", 0)) in (401, 403):
                raise Denied(f"{server} answered HTTP {status}. Check {AUTHORIZATION_VARIABLE}.") from None
            raise (Unavailable if status >= 500 else OncoflowError)(f"{server} answered HTTP {status}.") from None
        except requests.exceptions.SSLError:
            raise Unavailable(f"{server} has a certificate that is not trusted, or rejects ours.") from None
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
            raise Unavailable(f"{server} cannot be reached.") from None
        except Exception:  # The client passes on whatever pydicom raises, which can quote a tag.
            raise OncoflowError(f"{server} sent a reply that cannot be read. Check its address.") from None


def _write_part(reply: requests.Response, file: BinaryIO) -> None:
    """Copy the body of a multipart reply's only part."""
    sizes: list[int] = []

    def write(data: bytes, start: int, end: int) -> None:
        file.write(data[start:end])

    boundary = parse_options_header(reply.headers["Content-Type"])[1][b"boundary"]
    parser = MultipartParser(boundary, {"on_part_data": write, "on_part_end": lambda: sizes.append(file.tell())})
    for chunk in reply.iter_content(1 << 20):
        parser.write(chunk)
    if len(sizes) != 1:
        raise ValueError("The reply does not hold exactly one whole part.")


def accession_files(url: str, accessions: Iterable[str], max_bytes: int) -> FileTree:
    """The cached instances of each study, as `<accession>/<instance UID>.dcm`. An unknown number has none."""
    server, cache = DicomWeb(url), cache_folder() / "dicomweb"
    files, total_bytes = FileTree(), 0
    for accession in track(list(accessions), "Downloading studies"):
        # A search has no way to escape a wildcard or a list, so such a number would match other studies.
        matches = [] if re.search(r"[*?\\,]", accession) else server.studies({"AccessionNumber": accession})
        studies = [study for study in matches if tag_text(study, "AccessionNumber").casefold() == accession.casefold()]
        if len({tag_text(study, "PatientID") for study in studies}) > 1:
            raise OncoflowError(
                "An accession number of the sheet belongs to several patients. Remove its row.",
                private=f"It is {accession}.",
            )
        for study_uid in (study.StudyInstanceUID for study in studies):
            for instance in server.instances(study_uid):
                path = cache / f"{digest(url, study_uid, instance.SOPInstanceUID)[:32]}.dcm"
                if not path.is_file():
                    with temporary_path_in(cache) as incomplete:
                        server.download(study_uid, instance, incomplete)
                        incomplete.replace(path)
                files[f"{accession}/{quote(instance.SOPInstanceUID, safe='')}.dcm"] = path
                if (total_bytes := total_bytes + path.stat().st_size) > max_bytes:
                    raise OncoflowError(f"The studies are above {max_bytes / 1e9:g} GB. Raise data.max_gigabytes.")
    return files
