"""Loads a dataset's batches, ahead of the device if there are threads to spare."""

from collections.abc import Iterator
from dataclasses import dataclass

from oncoflow.data.dataset.batch import Batch
from oncoflow.data.dataset.datasets import SampleKey, ShardedDataset
from oncoflow.parallel import thread_map
from oncoflow.training.sampler import TrainingSampler


@dataclass(frozen=True)
class BatchLoader[B: Batch]:
    """Yields the batches of a sampler in order. With no `threads`, each is loaded when it is asked for.

    A torch DataLoader would fork, which can crash a process whose native libraries have threads of their own.
    Loading only reads and crops arrays, and that releases the interpreter lock.
    """

    dataset: ShardedDataset[B]
    sampler: TrainingSampler | list[list[SampleKey]]
    threads: int
    pin_memory: bool

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[B]:
        if not self.threads:
            return map(self._load, self.sampler)
        self.dataset.open_shards()
        return thread_map(self._load, self.sampler, self.threads)

    def _load(self, keys: list[SampleKey]) -> B:
        batch = self.dataset.__getitems__(keys)
        return batch.pin_memory() if self.pin_memory else batch
