"""The attribution of a data source."""

from pydantic import BaseModel


class Credit(BaseModel):
    """A source's licence and citation, and its `title` if it is a published dataset. Each is empty if unknown."""

    title: str = ""
    licence: str = ""
    citation: str = ""
