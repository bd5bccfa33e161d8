"""All that changes while a model learns by gradient descent, and its way into and out of a checkpoint."""

import warnings
from typing import Any

import torch
from safetensors.torch import load, save
from torch import nn
from torch.optim import lr_scheduler

from oncoflow.models.device import best_device, half_type
from oncoflow.models.family import Epoch
from oncoflow.study.recipe import FrozenHead, Gradient

Tensors = dict[str, torch.Tensor]


class Learner:
    """A model with its optimiser, schedule, learning curve and, under early stopping, its best weights so far."""

    def __init__(self, model: nn.Module, recipe: Gradient, steps: int) -> None:
        self._model, self._recipe, self._steps = model, recipe, steps
        self.optimiser = _optimiser(_groups(model, recipe), recipe)
        self._schedule = _schedule(self.optimiser, recipe, steps)
        device = best_device()
        self._scaler = torch.amp.GradScaler(device.type, enabled=half_type(device) == torch.float16)
        self._best: Tensors = {}
        self.curve: list[Epoch] = []

    @property
    def has_ended(self) -> bool:
        """Whether the epochs, or the patience, have run out."""
        patience = self._recipe.patience or self._recipe.epochs
        return len(self.curve) >= self._recipe.epochs or self._epochs_since_best() >= patience

    def step(self, loss: torch.Tensor) -> None:
        """Learn from one batch."""
        self.optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self._advance(1)

    def end_epoch(self, point: Epoch) -> None:
        """Take note of an epoch's figures."""
        self.curve.append(point)
        if self._recipe.schedule == "plateau":
            self._schedule.step(point.validation_loss)
        if self._recipe.patience and self._epochs_since_best() == 0:
            self._best = _copied(self._model.state_dict())

    def keep_best(self) -> bool:
        """Go back to the best epoch's weights, if the recipe stops early. True if that changed the model."""
        if changes := bool(self._best and self._epochs_since_best()):
            self._model.load_state_dict(self._best)
        return changes

    def state(self) -> bytes:
        """A checkpoint, as safetensors."""
        parts = {"model": self._model.state_dict(), "best": self._best, **self.optimiser.state_dict()["state"]}
        tensors = {f"{part}/{name}": value for part, found in parts.items() for name, value in found.items()}
        curve = torch.tensor([list(vars(point).values()) for point in self.curve], dtype=torch.float64)
        return save(_copied(tensors) | {"curve/points": curve})

    def resume(self, state: bytes) -> None:
        """Go on from a checkpoint."""
        parts: dict[str, Tensors] = {}
        for key, value in load(state).items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = value
        for point in parts.pop("curve")["points"].tolist():
            self._advance(self._steps)
            self.end_epoch(Epoch(**dict(zip(Epoch.model_fields, point, strict=True))))
        self._model.load_state_dict(parts.pop("model"))
        self._best = parts.pop("best", {})
        moments = {int(index): found for index, found in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})

    def _advance(self, steps: int) -> None:
        if self._recipe.schedule != "plateau":
            with warnings.catch_warnings(action="ignore"):  # torch warns of steps that the optimiser did not take.
                for _ in range(steps):
                    self._schedule.step()

    def _epochs_since_best(self) -> int:
        losses = [point.validation_loss for point in self.curve]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0


def _copied(tensors: Tensors) -> Tensors:
    return {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}


def _groups(model: nn.Module, recipe: Gradient) -> list[dict[str, Any]]:
    """The weights that learn, by learning rate. Pretrained blocks under a new head take smaller steps than it does."""
    groups: dict[float, list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        is_tuned = isinstance(recipe, FrozenHead) and name.startswith("tuned.")
        if weight.requires_grad:
            groups.setdefault(getattr(recipe, "tuned_learning_rate" if is_tuned else "learning_rate"), []).append(
                weight
            )
    return [{"params": weights, "lr": rate} for rate, weights in groups.items()]


def _optimiser(weights: list[dict[str, Any]], recipe: Gradient) -> torch.optim.Optimizer:
    if recipe.optimiser == "adamax":
        return torch.optim.Adamax(weights, recipe.learning_rate, weight_decay=recipe.weight_decay)
    kind = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return kind(weights, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)


def _schedule(optimiser: torch.optim.Optimizer, recipe: Gradient, steps: int) -> Any:
    """`plateau` advances by the epoch, and every other schedule by the batch."""
    match recipe.schedule:
        case "one-cycle":
            peaks = [group["lr"] for group in optimiser.param_groups]
            return lr_scheduler.OneCycleLR(optimiser, peaks, max(4, recipe.epochs * steps))
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs * steps)
        case "step":
            return lr_scheduler.StepLR(optimiser, recipe.schedule_epochs * steps, recipe.schedule_factor)
        case "plateau":
            return lr_scheduler.ReduceLROnPlateau(optimiser, "min", recipe.schedule_factor, recipe.schedule_epochs - 1)
    return lr_scheduler.ConstantLR(optimiser, 1.0)
