"""The endpoint, credentials and HTTP client for S3, as the environment names them.

There is no default endpoint and no credential chain: patient data goes only to an explicitly configured service.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import certifi
import urllib3
from minio.credentials import Credentials, Provider, StaticProvider, WebIdentityProvider

from oncoflow.errors import OncoflowError

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_TOKEN_FILE = "AWS_WEB_IDENTITY_TOKEN_FILE"

# A busy service is given about 35 s, and one that does not answer about 2 s. AWS answers 409 to a conditional
# write that overlapped with another, and asks for a retry: only 412 means that the object exists.
RETRIES = urllib3.Retry(
    total=None,
    connect=3,
    read=3,
    other=0,
    status=8,
    status_forcelist=(409, 429, 500, 502, 503, 504),
    allowed_methods=None,
    backoff_factor=0.25,
    backoff_jitter=0.25,
    backoff_max=10,
)
TIMEOUT = urllib3.Timeout(connect=10, read=120)
_UPLOAD_CHUNK_BYTES = 2**18

# urllib3 logs the URL of each request that it retries, and a presigned URL is a credential.
logging.getLogger("urllib3.connectionpool").addFilter(lambda record: "X-Amz-Signature" not in record.getMessage())


class _ChunkingPoolManager(urllib3.PoolManager):
    """Sends a large body in chunks. urllib3 gives each write the connect timeout, however many bytes it holds."""

    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> Any:  # type: ignore[override]
        body, size = options.get("body"), _UPLOAD_CHUNK_BYTES
        if isinstance(body, bytes) and len(body) > size:
            options["body"] = [memoryview(body)[start : start + size] for start in range(0, len(body), size)]
            options["headers"] = urllib3.HTTPHeaderDict(options.get("headers"))
            options["headers"]["Content-Length"] = str(len(body))
        return super().urlopen(method, url, redirect, **options)


@dataclass(frozen=True)
class Connection:
    """What a client needs to reach one S3 service."""

    endpoint: str
    region: str | None
    credentials: Provider
    http: urllib3.PoolManager

    @classmethod
    def from_environment(cls, address: str) -> Self:
        """Access keys are used if they are set, and otherwise a role."""
        uses_role = bool(os.environ.get(_TOKEN_FILE)) and not os.environ.get(_KEYS[0])
        if missing := [
            name for name in ("AWS_ENDPOINT_URL", *([] if uses_role else _KEYS)) if not os.environ.get(name)
        ]:
            raise OncoflowError(f"To reach {address}, set {', '.join(missing)}.")
        endpoint, region = os.environ["AWS_ENDPOINT_URL"], os.environ.get("AWS_REGION")
        if urlsplit(endpoint).scheme not in ("http", "https"):
            raise OncoflowError("AWS_ENDPOINT_URL must start with https:// or http://.")
        http = _ChunkingPoolManager(
            timeout=TIMEOUT,
            retries=RETRIES,
            maxsize=16,
            ca_certs=os.environ.get("AWS_CA_BUNDLE") or certifi.where(),
        )
        if uses_role:
            return cls(endpoint, region, _Role(sts_endpoint(endpoint, region), http), http)
        access_key, secret_key = (os.environ[name] for name in _KEYS)
        return cls(endpoint, region, StaticProvider(access_key, secret_key, os.environ.get("AWS_SESSION_TOKEN")), http)

    @property
    def client_options(self) -> dict:
        """The keyword arguments of MinIO's clients."""
        url = urlsplit(self.endpoint)
        return {
            "endpoint": url.netloc,
            "secure": url.scheme == "https",
            "credentials": self.credentials,
            "region": self.region or "",
            "http_client": self.http,
        }


def sts_endpoint(endpoint: str, region: str | None) -> str:
    """Where a token is exchanged for keys. AWS has a host for that; MinIO and Ceph use the S3 endpoint."""
    if configured := os.environ.get("AWS_ENDPOINT_URL_STS"):
        return configured
    if str(urlsplit(endpoint).hostname).endswith(".amazonaws.com"):
        return f"https://sts.{region}.amazonaws.com/" if region else "https://sts.amazonaws.com/"
    return endpoint


class _Role(WebIdentityProvider):
    """Temporary keys for AWS_ROLE_ARN. Kubernetes renews the token on disk, so each exchange reads it again."""

    def __init__(self, sts: str, http: urllib3.PoolManager) -> None:
        token, role = Path(os.environ[_TOKEN_FILE]), os.environ.get("AWS_ROLE_ARN", "")
        super().__init__(
            jwt_provider_func=lambda: {"access_token": token.read_text().strip()},
            sts_endpoint=sts,
            duration_seconds=3600,
            # The webhook that mounts the token needs a role name, but MinIO with claim-based policies refuses one.
            role_arn=role if role.startswith("arn:") else None,
            role_session_name="oncoflow",
            http_client=http,
        )

    def retrieve(self) -> Credentials:
        try:
            return super().retrieve()
        except ValueError:  # Its message quotes the token.
            raise OncoflowError(
                f"The token in {_TOKEN_FILE} was not accepted for AWS_ROLE_ARN. Check that the role trusts this "
                "service account, and AWS_ENDPOINT_URL_STS if the token service has an address of its own."
            ) from None
