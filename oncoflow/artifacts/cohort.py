"""The record of the images that a model was trained on. It stays in the store, and never enters a bundle."""

from pydantic import BaseModel

from oncoflow.artifacts.record import Record

COHORT = "cohort.json"


class CohortImage(BaseModel):
    """One training image. `ties` holds its group keys, and the other fields are those of its row."""

    stored: str
    split: str
    ties: list[str] = []
    number: str = ""
    spelling: str = ""
    site: str = ""
    namespace: str = ""


class Cohort(Record):
    """The images on which a model was fitted, tuned or calibrated.

    `ties` holds the training-set hashes of a bundle from 0.2.0 or earlier. `ingested` lists the store's folders with
    the images' fingerprints, and `gap` says why the list may be incomplete.
    """

    format: int = 1
    members: list[CohortImage] = []
    ties: list[str] = []
    ingested: list[str] = []
    gap: str = ""
