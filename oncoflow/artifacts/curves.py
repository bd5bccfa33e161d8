"""Learning curves. The Trainer imports this module, so it uses only the standard library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """One point of a learning curve."""

    train_loss: float
    validation_loss: float
    validation_accuracy: float
