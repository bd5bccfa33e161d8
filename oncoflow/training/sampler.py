"""The batch sampler for training."""

import math
from collections.abc import Iterator

import numpy as np

from oncoflow.data.dataset.datasets import SampleKey


class TrainingSampler:
    """Shuffles samples into batches of nearly equal size. The order depends only on the seed and the epoch.

    `ids` may repeat, as it does after oversampling. The first `unaugmented` of them always load view 0, and each of
    the others loads a random one of `views`. View 0 is the unaltered image, and other views are augmented.
    """

    def __init__(
        self, ids: np.ndarray, batch_size: int, seed: int, views: range = range(1), unaugmented: int = 0
    ) -> None:
        self.ids, self.seed, self._views, self._unaugmented = ids, seed, views, unaugmented
        # A last batch with a single sample would break batch normalisation.
        self._steps = max(1, min(math.ceil(len(ids) / batch_size), len(ids) // 2))
        self._epoch, self._rank, self._world_size = 0, 0, 1

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration yields."""
        self._epoch = epoch

    def set_rank(self, rank: int, world_size: int) -> None:
        """Yield only this process's share of each batch, so that the global batch is the same for any world size."""
        self._rank, self._world_size = rank, world_size

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[SampleKey]]:
        rng = np.random.default_rng([self.seed, self._epoch])
        views = rng.integers(self._views.start, self._views.stop, len(self.ids))
        views[: self._unaugmented] = 0
        for batch in np.array_split(rng.permutation(len(self.ids)), self._steps):
            share = batch[self._rank :: self._world_size]
            yield list(map(SampleKey, self.ids[share].tolist(), views[share].tolist()))
