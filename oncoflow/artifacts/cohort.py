"""The record of the images that a model was trained on. It stays in the store, and never ships with the model."""

from pydantic import BaseModel

from oncoflow.artifacts.record import Record

COHORT = "cohort.json"


class CohortImage(BaseModel):
    """One training image. Apart from `group_keys` and `namespace`, its fields are those of its `table.Row`.

    `stored` is its file's name in the store. Images that share one of `group_keys`, such as a patient's pseudonym, are
    related. A serial id is the pseudonym of a patient's number, which is unique only within its `namespace`.
    """

    stored: str
    split: str
    group_keys: list[str] = []
    serial_id: str = ""
    serial_id_as_written: str = ""
    site: str = ""
    source: str = ""
    namespace: str = ""


class Cohort(Record):
    """The images on which a model was fitted, tuned or calibrated.

    Only a model from 0.2.0 or earlier has `training_set_hashes`. `fingerprint_keys` lists the store's folders with
    the images' features for near-duplicate search, and `warning` says why the list of images may be incomplete.
    """

    format: int = 1
    images: list[CohortImage] = []
    training_set_hashes: list[str] = []
    fingerprint_keys: list[str] = []
    warning: str = ""
