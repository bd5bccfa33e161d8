"""One S3 bucket and prefix, with errors that name their remedy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import urllib3
from minio import Minio
from minio.datatypes import Object
from minio.error import MinioException, S3Error

from oncoflow.errors import OncoflowError

_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Bucket:
    """The objects under `s3://bucket/prefix`, at the endpoint that the environment names."""

    def __init__(self, address: str) -> None:
        # No default endpoint and no credential chain: patient data goes only where it was sent.
        if missing := [name for name in _SETTINGS if not os.environ.get(name)]:
            raise OncoflowError(f"To reach {address}, set {', '.join(missing)}.")
        self.endpoint, access_key, secret_key = (os.environ[name] for name in _SETTINGS)
        url = urlsplit(self.endpoint)
        if url.scheme not in ("http", "https"):
            raise OncoflowError("AWS_ENDPOINT_URL must start with https:// or http://.")
        self.address = address
        self._name, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = prefix.strip("/")
        self._http = urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=10, read=120),
            retries=urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(500, 502, 503, 504)),
            maxsize=16,
            ca_certs=os.environ.get("AWS_CA_BUNDLE") or certifi.where(),
        )
        self._client = Minio(
            url.netloc,
            access_key=access_key,
            secret_key=secret_key,
            session_token=os.environ.get("AWS_SESSION_TOKEN"),
            secure=url.scheme == "https",
            region=os.environ.get("AWS_REGION"),
            http_client=self._http,
        )

    def read(self, key: str) -> bytes | None:
        """An object's bytes, or None if it is absent."""
        with self._explained(), self._absent_is_fine():
            return self._client.get_object(self._name, self._full(key)).data
        return None

    def download(self, key: str, target: Path) -> bool:
        """Copy an object to a file. False if it is absent."""
        with self._explained(), self._absent_is_fine():
            self._client.fget_object(self._name, self._full(key), str(target))
            return True
        return False

    def upload(self, key: str, source: Path) -> None:
        """Copy a file to an object."""
        with self._explained():
            self._client.fput_object(self._name, self._full(key), str(source))

    def create(self, key: str, data: bytes) -> bool:
        """Write an object unless it exists. `put_object` cannot send the condition; a signed PUT can."""
        with self._explained():
            url = self._client.presigned_put_object(self._name, self._full(key))
            status = self._http.request("PUT", url, body=data, headers={"If-None-Match": "*"}).status
        if status not in (200, 409, 412):
            raise self._refused(f"HTTP {status}")
        return status == 200

    def remove(self, key: str) -> None:
        """Delete an object."""
        with self._explained():
            self._client.remove_object(self._name, self._full(key))

    def objects(self, prefix: str = "", *, recursive: bool) -> dict[str, Object]:
        """The objects under a prefix, by their names relative to it."""
        full = f"{self._full(prefix)}/".lstrip("/")
        with self._explained():
            listed = self._client.list_objects(self._name, full, recursive=recursive)
            return {str(item.object_name).removeprefix(full): item for item in listed}

    def _full(self, key: str) -> str:
        return f"{self.prefix}/{key}".strip("/")

    def _refused(self, cause: str | None) -> OncoflowError:
        return OncoflowError(
            f"S3 refused a request for {self.address} ({cause}). Check that the bucket exists and "
            "that AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may use it."
        )

    @contextmanager
    def _absent_is_fine(self) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            if error.code != "NoSuchKey":
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # The client's own messages quote object names, which can identify patients.
        try:
            yield
        except S3Error as error:
            raise self._refused(error.code) from None
        except ValueError:
            raise self._refused("not a valid bucket or object name") from None
        except (MinioException, urllib3.exceptions.HTTPError):
            raise OncoflowError(
                f"No S3 service answers at {self.endpoint}. Check AWS_ENDPOINT_URL and that the service is up."
            ) from None
