"""The training loop of every family that learns by gradient descent."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from oncoflow.bundle.calibration import log_loss
from oncoflow.data.oversample import oversample
from oncoflow.models.device import best_device, half_type, mixed_precision
from oncoflow.models.family import Diverged, Epoch, Fit, Task
from oncoflow.progress import track
from oncoflow.study.recipe import Gradient


def descend(
    model: nn.Module,
    recipe: Gradient,
    task: Task,
    labels: np.ndarray,
    loss_of: Callable[[np.ndarray], torch.Tensor],
    logits_of: Callable[[np.ndarray], torch.Tensor],
) -> Fit:
    """Train a model that is on the best device. Both functions take a batch of positions."""
    device = best_device()
    rng = np.random.default_rng(task.seed)
    rows = oversample(task.train, labels, task.oversample, rng)
    # Equal batches: a last one of a single row would break batch normalisation.
    steps = max(1, min(math.ceil(len(rows) / recipe.batch_size), len(rows) // 2))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.learning_rate, max(4, recipe.epochs * steps))
    scaler = torch.amp.GradScaler(device.type, enabled=half_type(device) == torch.float16)
    curve = []
    for step in track(range(recipe.epochs * steps), task.title):
        if step % steps == 0:
            batches = np.array_split(rng.permutation(rows), steps)
            total = torch.zeros((), device=device)
            model.train()
        with mixed_precision(device):
            loss = loss_of(batches[step % steps])
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        schedule.step()
        total += loss.detach()
        if step % steps == steps - 1:
            model.eval()
            logits = in_batches(logits_of, task.validation, recipe.batch_size)
            if not (np.isfinite(logits).all() and total.isfinite()):
                raise Diverged
            truth = labels[task.validation]
            accuracy = float((logits.argmax(1) == truth).mean())
            curve.append(
                Epoch(
                    train_loss=float(total) / steps,
                    validation_loss=log_loss(logits, truth),
                    validation_accuracy=accuracy,
                )
            )
            task.report(curve[-1])
    return Fit(model, logits, curve)


def in_batches(function: Callable[[np.ndarray], torch.Tensor], positions: np.ndarray, size: int) -> np.ndarray:
    """Apply a function to positions a batch at a time, with no gradients."""
    with torch.no_grad(), mixed_precision(best_device()):
        parts = [function(positions[start : start + size]).float().cpu() for start in range(0, len(positions), size)]
    return torch.cat(parts).numpy()
