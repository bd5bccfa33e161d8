"""What every store can do. Nothing in a store is ever overwritten."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from oncoflow.errors import OncoflowError
from oncoflow.files import scratch_in


class Store(ABC):
    """Write-once objects and folders under `/`-separated keys."""

    address: str
    local: Path
    """The folder on this machine in which fetched and newly built folders lie."""

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """An object's bytes, or None if it is absent."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write an object whole unless it exists. True if this call wrote it."""

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The sorted names directly under a prefix."""

    @abstractmethod
    def find_folder(self, key: str) -> Path | None:
        """A published folder on the local disk, for reading only, or None if it is absent."""

    @abstractmethod
    def publish(self, key: str, built: Path) -> None:
        """Make a folder appear whole under `key`, unless one is there. May move `built` away."""

    @abstractmethod
    def discard(self, key: str) -> None:
        """Remove all that lies under `work/<key>`. Nothing outside `work/` can be removed."""

    def folder(self, key: str) -> Path:
        """A folder that an earlier step published."""
        found = self.find_folder(key)
        if found is None:
            raise OncoflowError(
                f"The store {self.address} has lost {key}. Restore it, or delete the store's whole "
                "work/ folder and run again."
            )
        return found

    def build(self, key: str, builder: Callable[[Path], object]) -> Path:
        """The folder under `key`. If it is absent, `builder` first fills an empty one."""
        if self.find_folder(key) is None:
            with scratch_in(self.local / "work") as scratch:
                built = scratch / "built"
                built.mkdir()
                builder(built)
                self.publish(key, built)
        return self.folder(key)

    def entries(self, log: str) -> list[bytes]:
        """Every entry of a numbered log, oldest first."""
        return [self.read(f"{log}/{name}") or b"" for name in self.names(log)]

    def append(self, log: str, after: int, data: bytes) -> bool:
        """Add an entry to a log that holds `after` entries. False if another writer came first."""
        return self.create(f"{log}/{after + 1:06d}.json", data)
