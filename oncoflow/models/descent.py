"""The training loop of every family that learns by gradient descent."""

import logging
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from oncoflow.bundle.calibration import log_loss
from oncoflow.data.oversample import class_weights, oversample
from oncoflow.data.prepared import Prepared
from oncoflow.models.device import best_device, mixed_precision
from oncoflow.models.family import Diverged, Epoch, Fit, Task
from oncoflow.models.learner import Learner
from oncoflow.progress import track
from oncoflow.study.recipe import FineTune, Gradient


def criterion(recipe: Gradient, task: Task, data: Prepared) -> Callable[[torch.Tensor, np.ndarray], torch.Tensor]:
    """The cross-entropy of a batch's logits, given its positions."""
    labels = torch.from_numpy(data.labels).to(best_device())
    weights = torch.from_numpy(class_weights(data.labels[task.train], data.classes, task.oversample)).to(labels.device)

    def loss(logits: torch.Tensor, batch: np.ndarray) -> torch.Tensor:
        each = functional.cross_entropy(logits, labels[batch], reduction="none", label_smoothing=recipe.label_smoothing)
        return (each * weights[labels[batch]]).mean()

    return loss


def descend(
    model: nn.Module,
    recipe: Gradient,
    task: Task,
    labels: np.ndarray,
    loss_of: Callable[[np.ndarray, np.ndarray], torch.Tensor],
    logits_of: Callable[[np.ndarray], torch.Tensor],
) -> Fit:
    """Train a model that is on the best device.

    Both functions take a batch of positions; `loss_of` is also told which of them to augment. Each epoch draws from
    its own seed, so a fit that goes on from a checkpoint equals one that was never stopped.
    """
    device, truth = best_device(), labels[task.validation]
    rows = oversample(task.train, labels, task.oversample, np.random.default_rng(task.seed))
    altered = np.arange(len(rows)) >= (len(task.train) if task.oversample.method == "augment" else 0)
    # Equal batches: a last one of a single row would break batch normalisation.
    steps = max(1, min(math.ceil(len(rows) / recipe.batch_size), len(rows) // 2))
    learner, logits = Learner(model, recipe, steps), None
    if task.checkpoints and (state := task.checkpoints.latest()):
        learner.resume(state)
        logging.getLogger(__name__).info("%s, resumed after epoch %d.", task.title, len(learner.curve))
    for point in learner.curve:
        task.report(point)
    epochs = len(learner.curve) if learner.has_ended else math.ceil(task.share * recipe.epochs)
    for step in track(range(len(learner.curve) * steps, epochs * steps), task.title):
        if step % steps == 0:
            rng = np.random.default_rng([task.seed, step])
            torch.manual_seed(rng.integers(2**31))
            batches, total = np.array_split(rng.permutation(len(rows)), steps), torch.zeros((), device=device)
            model.train()
        with mixed_precision(device, on_cpu=isinstance(recipe, FineTune) and recipe.bfloat16):
            loss = loss_of(rows[batches[step % steps]], altered[batches[step % steps]])
        learner.step(loss)
        total += loss.detach()
        if step % steps < steps - 1:
            continue
        model.eval()
        logits = in_batches(logits_of, task.validation, recipe.batch_size)
        if not (np.isfinite(logits).all() and total.isfinite()):
            raise Diverged
        accuracy = float((logits.argmax(1) == truth).mean())
        learner.end_epoch(
            Epoch(
                train_loss=float(total) / steps, validation_loss=log_loss(logits, truth), validation_accuracy=accuracy
            )
        )
        if task.checkpoints:
            task.checkpoints.offer(
                len(learner.curve), learner.state, last=learner.has_ended or step + 1 == epochs * steps
            )
        task.report(learner.curve[-1])
        if learner.has_ended:
            break
    model.eval()
    if learner.keep_best() or logits is None:
        logits = in_batches(logits_of, task.validation, recipe.batch_size)
    return Fit(model, logits, learner.curve, paused=not learner.has_ended)


def in_batches(function: Callable[[np.ndarray], torch.Tensor], positions: np.ndarray, size: int) -> np.ndarray:
    """Apply a function to positions a batch at a time, with no gradients."""
    with torch.no_grad(), mixed_precision(best_device()):
        parts = [function(positions[start : start + size]).float().cpu() for start in range(0, len(positions), size)]
    return torch.cat(parts).numpy()
