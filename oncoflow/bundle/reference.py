"""What a model's traffic should look like: a summary of images that it answered without having fitted them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

LEVELS = np.linspace(0, 1, 51)


class Reference(BaseModel):
    """Counts of statuses and of answered labels, and each signal's quantiles at `LEVELS`."""

    images: int = 0
    statuses: dict[str, int] = {}
    labels: dict[str, int] = {}
    signals: dict[str, list[float]] = {}

    @classmethod
    def of(cls, statuses: Sequence[str], labels: Sequence[str], signals: Sequence[Mapping[str, float]]) -> "Reference":
        """The summary of each image's status, most probable class and signals."""
        return cls(
            images=len(statuses),
            statuses=Counter(statuses),
            labels=Counter(label for label, status in zip(labels, statuses, strict=True) if status != "refused"),
            signals={name: np.quantile([s[name] for s in signals], LEVELS).round(4).tolist() for name in signals[0]},
        )


def tone(image: np.ndarray) -> dict[str, float]:
    """The brightness and the contrast of a prepared image, from 0 to 1."""
    sample = image[::2, ::2] / np.float32(255)
    return {"brightness": round(float(sample.mean()), 4), "contrast": round(float(sample.std()), 4)}
