"""The Trainer, on Lightning Fabric. It owns the device, the precision, the rank, checkpoints and seeds.

This module and those that it imports need only torch, timm, Lightning and what they bring, so that `make test-gpu` can
run on a machine without the rest of oncoflow's dependencies.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import nn
from torch.nn import functional

from oncoflow.artifacts.curves import Epoch
from oncoflow.data.dataset.batch import Batch
from oncoflow.data.dataset.datasets import SampleKey, ShardedDataset
from oncoflow.parallel import CORES
from oncoflow.progress import track
from oncoflow.training import distributed
from oncoflow.training.errors import Diverged
from oncoflow.training.loader import BatchLoader
from oncoflow.training.modules import TrainingModule
from oncoflow.training.optimisers import TrainingConfig, create_optimiser
from oncoflow.training.precision import create_fabric
from oncoflow.training.sampler import TrainingSampler
from oncoflow.training.state import TrainingState

_MAX_LOADER_THREADS = 4
# A CPU is fastest on batches that fit its cache and keep each core busy, and a GPU on large ones.
_INFERENCE_BATCH_SIZES = {"cpu": 2 * min(max(CORES, 2), 16), "cuda": 64}

log = logging.getLogger(__name__)


class CheckpointStore(Protocol):
    """Where the checkpoints of one fit are kept."""

    def latest(self) -> bytes | None:
        """The newest checkpoint."""

    def save_if_due(self, epoch: int, checkpoint: Callable[[], bytes], *, is_last: bool) -> None:
        """Called after each epoch. `checkpoint` serialises the state, which is costly, so it may be skipped."""


@dataclass(frozen=True)
class TrainingResult:
    """The logits of the validation set, and the learning curve. A `paused` fit has epochs left to run."""

    logits: np.ndarray
    curve: list[Epoch]
    paused: bool


class Trainer:
    """Fits and runs modules on the Fabric's device.

    With `loader_threads`, that many threads load batches ahead of the device. Among several workers, all must make
    the same calls of `fit`, which divides each batch between them. `predict` involves no other worker.
    """

    def __init__(self, fabric: Fabric, loader_threads: int = 0) -> None:
        self._fabric, self._loader_threads = fabric, loader_threads

    @classmethod
    def create(cls, *, mixed_precision: bool, accelerator: Literal["cpu", "cuda"] | None = None) -> Self:
        """A Trainer for this process's device. A CPU gets no loader threads, which would take cores from training."""
        fabric = create_fabric(mixed_precision=mixed_precision, accelerator=accelerator)
        return cls(fabric, min(_MAX_LOADER_THREADS, CORES - 1) if fabric.device.type == "cuda" else 0)

    @property
    def numerics(self) -> str:
        """The device type and precision, such as `cuda bf16-mixed`. It is part of the key of cached features."""
        return f"{self._fabric.device.type} {self._fabric.strategy.precision.precision}"

    @property
    def is_mixed_precision(self) -> bool:
        """Whether some operations run in half precision."""
        return self._fabric.strategy.precision.precision != "32-true"

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed the initialisation of the modules that are built inside the block."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield

    def fit[B: Batch](
        self,
        module: TrainingModule[B],
        config: TrainingConfig,
        train: ShardedDataset[B],
        sampler: TrainingSampler,
        validation: ShardedDataset[B] | None,
        *,
        checkpoints: CheckpointStore | None = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
        epoch_fraction: float = 1,
        title: str = "Training",
    ) -> TrainingResult:
        """Train a module in place, resuming from its latest checkpoint, and pause after `epoch_fraction` of all epochs.

        Each epoch has its own seed, so a resumed fit equals one that never stopped. The logits of a finished fit are
        computed in float32, because calibration and thresholds are fitted to them.
        """
        fabric = self._fabric
        self._place(module)
        sampler.set_rank(fabric.global_rank, fabric.world_size)
        optimiser = create_optimiser(module.parameter_groups(), config)
        scaler = getattr(fabric.strategy.precision, "scaler", None)
        state = TrainingState(module, optimiser, config, len(sampler), scaler)
        if checkpoints and (checkpoint := checkpoints.latest()):
            state.load_checkpoint(checkpoint)
            log.info("%s, resumed after epoch %d.", title, len(state.curve))
        for epoch in state.curve:
            on_epoch(epoch)

        fabric_module, fabric_optimiser = fabric.setup(module, optimiser, move_to_device=False)
        train_loader = self._loader(train, sampler)

        logits, last_epoch = None, math.ceil(epoch_fraction * config.epochs)
        while len(state.curve) < last_epoch and not state.is_finished:
            number = len(state.curve)
            sampler.set_epoch(number)
            # Dropout differs between workers, and augmentation does not.
            torch.manual_seed(np.random.default_rng([sampler.seed, number, fabric.global_rank, 1]).integers(2**31))
            generator = torch.Generator().manual_seed(sampler.seed * 100_000 + number)
            module.train()
            total_loss = torch.zeros((), device=fabric.device)
            batches = track(train_loader, f"{title}, epoch {number + 1} of {config.epochs}")
            for batch, share in zip(batches, sampler.shares(), strict=True):
                batch = batch.to(fabric.device)
                module.start_step(share, generator)
                loss = share.weight * module.loss(fabric_module(batch), batch)
                fabric_optimiser.zero_grad()
                fabric.backward(loss)
                fabric_optimiser.step()
                state.end_step()
                total_loss += loss.detach()
            distributed.share_buffers(module)
            logits = self._validation_logits(module, validation, config.batch_size, float32=False)
            train_loss = float(distributed.summed(total_loss)) / fabric.world_size / len(sampler)
            state.end_epoch(_epoch_metrics(train_loss, logits, validation))
            if checkpoints and fabric.is_global_zero:
                is_last = state.is_finished or len(state.curve) == last_epoch
                checkpoints.save_if_due(len(state.curve), state.to_checkpoint, is_last=is_last)
            on_epoch(state.curve[-1])

        if state.restore_best_weights() or logits is None or (state.is_finished and self.is_mixed_precision):
            logits = self._validation_logits(module, validation, config.batch_size, float32=True)
        return TrainingResult(logits.numpy(), state.curve, paused=not state.is_finished)

    def predict[B: Batch, T](
        self,
        module: nn.Module,
        dataset: ShardedDataset[B],
        step: Callable[[B], T],
        *,
        float32: bool = False,
        title: str = "",
    ) -> list[T]:
        """Put a module on the device in evaluation mode, and return the result of `step` for each batch, in order."""
        self._place(module)
        loader = self._loader(dataset, dataset.batches(_INFERENCE_BATCH_SIZES[self._fabric.device.type]))
        return self._run(module, track(loader, title) if title else loader, step, float32)

    def _run[B: Batch, T](
        self, module: nn.Module, batches: Iterable[B], step: Callable[[B], T], float32: bool
    ) -> list[T]:
        module.eval()
        # One autocast context spans all batches, so that the weights are cast only once.
        with torch.no_grad(), nullcontext() if float32 else self._fabric.autocast():
            return [step(batch.to(self._fabric.device)) for batch in batches]

    def _validation_logits[B: Batch](
        self, module: TrainingModule[B], validation: ShardedDataset[B] | None, batch_size: int, *, float32: bool
    ) -> torch.Tensor:
        """Each worker computes its part, and all get the whole, so that they stop early at the same epoch."""
        if validation is None:
            return torch.empty(0)
        logits = torch.zeros(len(validation), validation.classes, device=self._fabric.device)
        loader = self._loader(validation, list(distributed.own_part(validation.batches(batch_size))))
        parts = self._run(module, loader, lambda batch: module(batch).logits, float32)
        for rows, part in zip(distributed.own_part(logits.split(batch_size)), parts, strict=True):
            rows.copy_(part)
        return distributed.summed(logits).cpu()

    def _place(self, module: nn.Module) -> None:
        module.to(self._fabric.device)
        if self._fabric.device.type == "cuda":
            module.to(memory_format=torch.channels_last)
        elif self.is_mixed_precision:
            for layer in module.modules():
                if hasattr(layer, "fused_attn"):  # In bfloat16 on a CPU, timm's plain attention is the faster one.
                    vars(layer)["fused_attn"] = False

    def _loader[B: Batch](
        self, dataset: ShardedDataset[B], sampler: TrainingSampler | list[list[SampleKey]]
    ) -> BatchLoader[B]:
        return BatchLoader(dataset, sampler, self._loader_threads, pin_memory=self._fabric.device.type == "cuda")


def _epoch_metrics(train_loss: float, logits: torch.Tensor, validation: ShardedDataset | None) -> Epoch:
    epoch = Epoch(train_loss, train_loss, 0)
    if validation is not None:
        targets = torch.tensor(validation.labels.tolist())
        accuracy = (logits.argmax(1) == targets).double().mean()
        epoch = Epoch(train_loss, float(functional.cross_entropy(logits.double(), targets)), float(accuracy))
    if not math.isfinite(epoch.train_loss + epoch.validation_loss):
        raise Diverged
    return epoch
