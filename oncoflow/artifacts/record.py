"""The base class of results that steps store as JSON."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel


class Record(BaseModel):
    """A result that is saved to and loaded from a JSON file."""

    def save(self, path: Path) -> None:
        """Write this record to a file."""
        path.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record from a file."""
        return cls.model_validate_json(path.read_bytes())
