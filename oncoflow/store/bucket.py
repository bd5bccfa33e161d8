"""One S3 bucket and prefix, with error messages that say how to fix the problem."""

import base64
import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from minio import Minio
from minio.datatypes import Object
from minio.deleteobjects import DeleteObject
from minio.error import MinioException, S3Error, ServerError
from urllib3.exceptions import HTTPError, ResponseError, SSLError

from oncoflow.errors import Denied, OncoflowError, Unavailable
from oncoflow.store.connection import Connection


class Bucket:
    """The objects under `s3://bucket/prefix`, at the endpoint that the environment names."""

    def __init__(self, address: str) -> None:
        connection = Connection.from_environment(address)
        self.address, self.endpoint = address, connection.endpoint
        self.name, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = prefix.strip("/")
        self._http = connection.http
        with self._translate_errors():
            self._client = Minio(**connection.client_options)

    def read(self, key: str) -> bytes | None:
        """An object's bytes, or None if it is absent."""
        with self._translate_errors(), self._suppress_missing_key():
            return self._client.get_object(self.name, self._full_key(key)).data
        return None

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes of an object."""
        with self._translate_errors():
            return self._client.get_object(self.name, self._full_key(key), offset, length).data

    def download(self, key: str, target: Path, etag: str = "") -> bool:
        """Copy an object to a file. False if it is absent, or no longer has the given ETag."""
        headers = {"If-Match": f'"{etag}"'} if etag else None
        with self._translate_errors(), self._suppress_missing_key():
            self._client.fget_object(self.name, self._full_key(key), str(target), headers)  # type: ignore[arg-type]
            return True
        return False

    def upload(self, key: str, source: Path) -> None:
        """Copy a file to an object."""
        with self._translate_errors():
            self._client.fput_object(self.name, self._full_key(key), str(source))

    def create(self, key: str, data: bytes) -> bool:
        """Write an object unless it exists. `put_object` cannot send the condition; a signed PUT can."""
        # A bucket with Object Lock refuses a write that has no checksum.
        checksum = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        with self._translate_errors():
            url = self._client.presigned_put_object(self.name, self._full_key(key))
            reply = self._http.request("PUT", url, body=data, headers={"If-None-Match": "*", "Content-MD5": checksum})
        if reply.status not in (200, 412):
            raise self._refusal_error("AccessDenied" if reply.status == 403 else f"HTTP {reply.status}")
        return reply.status == 200

    def overwrite(self, key: str, data: bytes) -> None:
        """Write an object, whether or not it exists."""
        with self._translate_errors():
            self._client.put_object(self.name, self._full_key(key), io.BytesIO(data), len(data))

    def remove(self, keys: Iterable[str]) -> None:
        """Delete objects."""
        self._delete(DeleteObject(self._full_key(key)) for key in keys)

    def remove_earlier_versions(self, prefix: str) -> None:
        """In a bucket with versioning, delete the replaced and deleted versions of keys that start with a prefix."""
        full_prefix = self._full_key(prefix) + "/" * prefix.endswith("/")
        with self._translate_errors():
            versions = list(self._client.list_objects(self.name, full_prefix, True, include_version=True))
        earlier = [item for item in versions if str(item.is_latest).lower() != "true"]
        self._delete(DeleteObject(str(item.object_name), item.version_id) for item in earlier)

    def _delete(self, objects: Iterable[DeleteObject]) -> None:
        with self._translate_errors():
            for error in self._client.remove_objects(self.name, objects):
                raise self._refusal_error(error.code)

    def objects(self, prefix: str = "", *, recursive: bool) -> dict[str, Object]:
        """The objects under a prefix, by their names relative to it."""
        full_prefix = f"{self._full_key(prefix)}/".lstrip("/")
        with self._translate_errors():
            listed = self._client.list_objects(self.name, full_prefix, recursive=recursive)
            return {str(item.object_name).removeprefix(full_prefix): item for item in listed}

    def _full_key(self, key: str) -> str:
        return f"{self.prefix}/{key}".strip("/")

    def _refusal_error(self, cause: str | None) -> OncoflowError:
        return (Denied if cause == "AccessDenied" else OncoflowError)(
            f"S3 refused a request for {self.address} ({cause}). Check that the bucket exists, and "
            "that the role or the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may use it."
        )

    @contextmanager
    def _suppress_missing_key(self) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            if error.code not in ("NoSuchKey", "PreconditionFailed"):
                raise
        except ServerError as error:  # The reply to a HEAD request has no body, and so no code.
            if error.status_code != 412:
                raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        # The client's own messages quote object names, which can identify patients.
        try:
            yield
        except S3Error as error:
            raise self._refusal_error(error.code) from None
        except ValueError:
            raise self._refusal_error("not a valid bucket or object name") from None
        except (MinioException, HTTPError) as error:
            reason = getattr(error, "reason", None)
            if isinstance(reason, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(reason):
                raise OncoflowError(
                    f"The certificate of {self.endpoint} is not trusted. Name its authority's file in AWS_CA_BUNDLE."
                ) from None
            if isinstance(reason, ResponseError):
                raise Unavailable(f"S3 at {self.endpoint} is overloaded or failing. Try again later.") from None
            raise Unavailable(
                f"No S3 service answers at {self.endpoint}. Check AWS_ENDPOINT_URL and that the service is up."
            ) from None
