"""The attribution of a data source."""

from collections.abc import Mapping

from pydantic import BaseModel


class Credit(BaseModel):
    """A source's licence and citation, and its `title` if it is a published dataset. Each is empty if unknown."""

    title: str = ""
    licence: str = ""
    citation: str = ""


def data_title(credit: Credit, sources: Mapping[str, Credit]) -> str:
    """The titles of some data's named sources or, if it has none, its own. It is empty for unnamed private data."""
    return ", ".join(source.title or name for name, source in sources.items()) or credit.title
