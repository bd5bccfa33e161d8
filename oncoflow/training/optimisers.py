"""The settings of a training loop, and the optimiser and learning-rate scheduler that they describe."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import lr_scheduler

ParameterGroups = list[dict[str, Any]]


@dataclass(frozen=True)
class TrainingConfig:
    """The `step` and `plateau` schedules multiply the learning rate by `schedule_factor`.

    They do so after `schedule_epochs` epochs, which for `plateau` are epochs without improvement. `patience` is for
    early stopping.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    optimiser: str = "adamw"
    weight_decay: float = 0.05
    schedule: str = "one-cycle"
    schedule_epochs: int = 7
    schedule_factor: float = 0.1
    patience: int | None = None


def create_optimiser(groups: ParameterGroups, config: TrainingConfig) -> torch.optim.Optimizer:
    """The optimiser for these parameter groups. A group may have a learning rate of its own."""
    if config.optimiser == "adamax":
        return torch.optim.Adamax(groups, config.learning_rate, weight_decay=config.weight_decay)
    optimiser_class = torch.optim.AdamW if config.optimiser == "adamw" else torch.optim.Adam
    return optimiser_class(groups, config.learning_rate, weight_decay=config.weight_decay, fused=True)


def create_scheduler(optimiser: torch.optim.Optimizer, config: TrainingConfig, steps_per_epoch: int) -> Any:
    """The scheduler. `plateau` is stepped after each epoch, and every other schedule after each batch."""
    match config.schedule:
        case "one-cycle":
            peaks = [group["lr"] for group in optimiser.param_groups]
            return lr_scheduler.OneCycleLR(optimiser, peaks, max(4, config.epochs * steps_per_epoch))
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimiser, config.epochs * steps_per_epoch)
        case "step":
            return lr_scheduler.StepLR(optimiser, config.schedule_epochs * steps_per_epoch, config.schedule_factor)
        case "plateau":
            return lr_scheduler.ReduceLROnPlateau(optimiser, "min", config.schedule_factor, config.schedule_epochs - 1)
    return lr_scheduler.ConstantLR(optimiser, 1.0)
