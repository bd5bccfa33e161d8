"""How far a run of the pipeline goes, and how it splits the data."""

from enum import StrEnum


class Mode(StrEnum):
    """The mode of a run."""

    RUN = "run"
    """Train on the persistent split, then register the model and promote it if its metrics allow."""
    INSPECT = "inspect"
    """Stop after the data audit."""
    REVIEW = "review"
    """Train on the persistent split, and rank the training images by their out-of-fold predictions."""
    CROSSVAL = "crossval"
    """Cross-validate on all images, keeping a patient's images and near-duplicates in one fold."""
    SITES = "sites"
    """Leave out each site in turn."""
    COMPARE = "compare"
    """Cross-validate without the images of the test split."""
    LEAKY = "leaky"
    """Cross-validate on a random split of single images, to measure how much leakage inflates the metrics."""

    @property
    def trains(self) -> bool:
        """Whether the run trains models."""
        return self is not Mode.INSPECT

    @property
    def releases(self) -> bool:
        """Whether the run registers its model and may promote it."""
        return self is Mode.RUN
