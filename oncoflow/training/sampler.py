"""The batch sampler for training."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oncoflow.data.dataset.datasets import SampleKey
from oncoflow.errors import OncoflowError


class Share(NamedTuple):
    """The size of a global batch, and the `samples` of it that one worker takes."""

    size: int
    samples: slice

    @property
    def weight(self) -> float:
        """The factor on this worker's mean loss that makes the workers' average the mean over the global batch."""
        return len(range(self.size)[self.samples]) * self.samples.step / self.size


class TrainingSampler:
    """Shuffles samples into batches of nearly equal size. The order depends only on the seed and the epoch.

    `ids` may repeat, as it does after oversampling. The first `unaugmented` of them always load view 0, and each of
    the others loads a random one of `views`. View 0 is the unaltered image, and other views are augmented.
    """

    def __init__(
        self, ids: np.ndarray, batch_size: int, seed: int, views: range = range(1), unaugmented: int = 0
    ) -> None:
        self.ids, self.seed, self._views, self._unaugmented = ids, seed, views, unaugmented
        self._batch_size, self._epoch, self._samples = batch_size, 0, slice(0, None, 1)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration yields."""
        self._epoch = epoch

    def set_rank(self, rank: int, world_size: int) -> None:
        """Yield only this worker's share of each batch, so that the global batch is the same for any world size."""
        if len(self.ids) < world_size:
            raise OncoflowError(f"{world_size} workers cannot share {len(self.ids)} images. Use fewer nodes or GPUs.")
        self._samples = slice(rank, None, world_size)

    def shares(self) -> list[Share]:
        """This worker's share of each batch of an epoch."""
        size, larger = divmod(len(self.ids), len(self))
        return [Share(size + (step < larger), self._samples) for step in range(len(self))]

    def __len__(self) -> int:
        # A worker with a single sample would break batch normalisation, so batches grow to give each of them two.
        return max(1, min(math.ceil(len(self.ids) / self._batch_size), len(self.ids) // (2 * self._samples.step)))

    def __iter__(self) -> Iterator[list[SampleKey]]:
        rng = np.random.default_rng([self.seed, self._epoch])
        views = rng.integers(self._views.start, self._views.stop, len(self.ids))
        views[: self._unaugmented] = 0
        for batch in np.array_split(rng.permutation(len(self.ids)), len(self)):
            share = batch[self._samples]
            yield list(map(SampleKey, self.ids[share].tolist(), views[share].tolist()))
