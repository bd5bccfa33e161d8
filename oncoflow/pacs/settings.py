"""The PACS gateway's settings: who may call it, which series it assesses, and where its results go."""

import ipaddress
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from oncoflow.errors import OncoflowError
from oncoflow.exams.files import BREAST_PARTS
from oncoflow.images.dicom_tags import tag_text
from oncoflow.images.header import MANUFACTURER

OBJECT_KINDS = ("report", "segmentation", "overlay")

_AE_TITLE = r"[!-?A-\[\]-~](?:[ -?A-\[\]-~]{0,14}[!-?A-\[\]-~])?"
_DEFAULT_RULES = {"Modality": "US", "BodyPartExamined": BREAST_PARTS}


@dataclass(frozen=True)
class AllowedCaller:
    """An application entity that may send images, from any address or only from one `network`."""

    title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `TITLE`, `TITLE@ADDRESS` or `TITLE@NETWORK/BITS`."""
        title, at, address = text.partition("@")
        try:
            return cls(checked_title(title), ipaddress.ip_network(address, strict=False) if at else None)
        except ValueError:
            raise OncoflowError(f"Write --caller {text} as TITLE, or with an IP address as TITLE@10.0.0.5.") from None

    def admits(self, title: str, address: str) -> bool:
        """Whether an association comes from this caller."""
        return title.strip() == self.title and (not self.network or ipaddress.ip_address(address) in self.network)


@dataclass(frozen=True)
class Destination:
    """An application entity that receives results by C-STORE."""

    title: str
    host: str
    port: int
    uses_tls: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `TITLE@HOST:PORT`, which `tls://` may precede."""
        match = re.fullmatch(rf"(tls://)?({_AE_TITLE})@\[?([\w.:-]+?)\]?:(\d{{1,5}})", text)
        if not (match and 0 < int(match[4]) < 2**16):
            raise OncoflowError(f"Write --send-to {text} as TITLE@HOST:PORT, or as tls://TITLE@HOST:PORT.")
        return cls(match[2], match[3], int(match[4]), bool(match[1]))


@dataclass(frozen=True)
class Selection:
    """The series to assess: those in which each named tag matches its pattern. Our own results never match."""

    patterns: dict[str, re.Pattern[str]]

    @classmethod
    def parse(cls, rules: Sequence[str] = ()) -> Self:
        """Read rules of the form `Keyword=PATTERN`. Each replaces any default rule for its tag."""
        patterns = {}
        for keyword, equals, pattern in (rule.partition("=") for rule in rules):
            if not equals or tag_for_keyword(keyword) is None:
                raise OncoflowError("Write each --select as a DICOM keyword and a pattern, as in Modality=US|MG.")
            patterns[keyword] = pattern
        try:
            return cls({name: re.compile(text, re.IGNORECASE) for name, text in (_DEFAULT_RULES | patterns).items()})
        except re.error as error:
            raise OncoflowError(f"A pattern of --select is not a regular expression ({error}).") from None

    def selects(self, dataset: Dataset, *, is_partial: bool = False) -> bool:
        """Whether an object is to be assessed. In a partial dataset, such as a search result, an empty tag passes."""
        values = {keyword: tag_text(dataset, keyword) for keyword in self.patterns}
        return tag_text(dataset, "Manufacturer") != MANUFACTURER and all(
            pattern.fullmatch(values[keyword]) or (is_partial and not values[keyword])
            for keyword, pattern in self.patterns.items()
        )


@dataclass(frozen=True)
class Tls:
    """The gateway's certificate and key, and the authority that signs those of its peers."""

    certificate: Path | None = None
    key: Path | None = None
    authority: Path | None = None

    def server_context(self) -> ssl.SSLContext | None:
        """The listener's context, if there is a certificate. With an authority, callers need a certificate too."""
        if not self.certificate:
            return None
        context = self._context(ssl.Purpose.CLIENT_AUTH)
        context.verify_mode = ssl.CERT_REQUIRED if self.authority else ssl.CERT_NONE
        return context

    def client_context(self) -> ssl.SSLContext:
        """The context for calling a peer."""
        return self._context(ssl.Purpose.SERVER_AUTH)

    def _context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError:
            raise OncoflowError("The TLS certificate, key or authority cannot be read. Give each as PEM.") from None
        return context


@dataclass(frozen=True)
class GatewaySettings:
    """Everything that the options of `oncoflow pacs` set."""

    state: Path
    title: str = "ONCOFLOW"
    host: str = "127.0.0.1"
    port: int = 11112
    callers: Sequence[AllowedCaller] = ()
    destination: Destination | None = None
    dicomweb: str | None = None
    selection: Selection = field(default_factory=Selection.parse)
    tls: Tls = Tls()
    omitted: Sequence[str] = ()
    quiet_seconds: float = 60
    poll_seconds: float = 15
    search_days: int = 7
    max_gigabytes: float = 20

    def __post_init__(self) -> None:
        checked_title(self.title)
        if not (self.callers or self.dicomweb):
            raise OncoflowError("Name who may send images with --caller TITLE, or a server to search with --dicomweb.")
        if not (self.destination or self.dicomweb):
            raise OncoflowError("Say where the results go, with --send-to TITLE@HOST:PORT or with --dicomweb URL.")
        if not set(self.omitted) < set(OBJECT_KINDS):
            raise OncoflowError(f"--omit takes some, but not all, of {', '.join(OBJECT_KINDS)}.")
        if self.tls.key and not self.tls.certificate:
            raise OncoflowError("--tls-key needs --tls-certificate.")


def checked_title(title: str) -> str:
    """An application entity's title, if it is valid."""
    if not re.fullmatch(_AE_TITLE, title):
        raise OncoflowError(f"{title!r} is not an AE title. Use 1 to 16 ASCII characters, without \\ or @.")
    return title
