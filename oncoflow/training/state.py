"""The state of a training loop, and its checkpoint format."""

import warnings
from dataclasses import astuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn

from oncoflow.artifacts.curves import Epoch
from oncoflow.training.optimisers import TrainingConfig, create_scheduler

Tensors = dict[str, torch.Tensor]


class TrainingState:
    """A module with its optimiser, scheduler, gradient scaler and learning curve.

    Under early stopping it also keeps the weights of the best epoch so far.
    """

    def __init__(
        self,
        module: nn.Module,
        optimiser: torch.optim.Optimizer,
        config: TrainingConfig,
        steps_per_epoch: int,
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        self._module, self._optimiser, self._scaler = module, optimiser, scaler
        self._config, self._steps_per_epoch = config, steps_per_epoch
        self._scheduler = create_scheduler(optimiser, config, steps_per_epoch)
        self._best_weights: Tensors = {}
        self.curve: list[Epoch] = []

    @property
    def is_finished(self) -> bool:
        """Whether all epochs have run, or early stopping has ended the training."""
        patience = self._config.patience or self._config.epochs
        return len(self.curve) >= self._config.epochs or self._epochs_since_best() >= patience

    def end_step(self) -> None:
        """Advance the scheduler after an optimiser step."""
        if self._config.schedule != "plateau":
            with warnings.catch_warnings(action="ignore"):  # torch warns if the optimiser has not stepped.
                self._scheduler.step()

    def end_epoch(self, epoch: Epoch) -> None:
        """Record an epoch's metrics."""
        self.curve.append(epoch)
        if self._config.schedule == "plateau":
            self._scheduler.step(epoch.validation_loss)
        if self._config.patience and self._epochs_since_best() == 0:
            self._best_weights = _copy_to_cpu(self._module.state_dict())

    def restore_best_weights(self) -> bool:
        """Under early stopping, load the best epoch's weights. Returns whether that changed the module."""
        is_changed = bool(self._best_weights and self._epochs_since_best())
        if is_changed:
            self._module.load_state_dict(self._best_weights)
        return is_changed

    def to_checkpoint(self) -> bytes:
        """The state as safetensors, under keys of the form `section/name`."""
        scaler = self._scaler.state_dict() if self._scaler else {}
        sections = {
            "model": self._module.state_dict(),
            "best": self._best_weights,
            "scaler": {name: torch.from_numpy(np.array(value)) for name, value in scaler.items()},
            "curve": {"epochs": torch.tensor([astuple(epoch) for epoch in self.curve], dtype=torch.float64)},
            **self._optimiser.state_dict()["state"],  # These sections are named by the index of their parameter.
        }
        tensors = {f"{section}/{name}": value for section, named in sections.items() for name, value in named.items()}
        return save(_copy_to_cpu(tensors))

    def load_checkpoint(self, checkpoint: bytes) -> None:
        """Restore the state. The scheduler is not stored: it is replayed from the learning curve."""
        sections: dict[str, Tensors] = {}
        for key, value in load(checkpoint).items():
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = value
        for metrics in sections.pop("curve")["epochs"].tolist():
            for _step in range(self._steps_per_epoch):
                self.end_step()
            self.end_epoch(Epoch(*metrics))
        self._module.load_state_dict(sections.pop("model"))
        self._best_weights = sections.pop("best", {})
        if (scaler := sections.pop("scaler", None)) and self._scaler:
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        parameters = [parameter for group in self._optimiser.param_groups for parameter in group["params"]]
        moments = {
            int(index): {name: _with_layout(value, parameters[int(index)]) for name, value in named.items()}
            for index, named in sections.items()
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _epochs_since_best(self) -> int:
        losses = [epoch.validation_loss for epoch in self.curve]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0


def _copy_to_cpu(tensors: Tensors) -> Tensors:
    return {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}


def _with_layout(value: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
    """Fused optimisers need each moment in its parameter's memory layout, which may be channels-last."""
    return torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
