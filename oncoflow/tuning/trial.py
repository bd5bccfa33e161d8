"""One trial of a hyperparameter search. Optuna and Katib both run this function."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from oncoflow.artifacts.job import TrainingJob
from oncoflow.bundle.calibration import calibrated_logits, log_loss
from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.store import Store
from oncoflow.study.space import Value
from oncoflow.training.families.factory import create_family
from oncoflow.training.tasks import fold_checkpoints, fold_task


def run_trial(
    job: TrainingJob,
    images: ImageDataset,
    store: Store,
    values: Mapping[str, Value],
    report: Callable[[float], None],
    epoch_fraction: float = 1,
) -> bool:
    """Fit the job's model with these hyperparameters, for a fraction of its epochs. Returns whether the fit finished.

    `report` is called with the validation loss after each epoch. Its last value is the loss of the fitted model.
    """
    recipe = job.recipe.with_values(values)  # A job trains one candidate model, and a recipe holds its settings.
    task = replace(
        fold_task(job, 0, f"Trial of {job.name}"),
        on_epoch=lambda epoch: report(epoch.validation_loss),
        checkpoints=fold_checkpoints(job, recipe, 0, store, save_last=True),
        epoch_fraction=epoch_fraction,
    )
    fit, labels = create_family(recipe, images, store).fit(task), images.subset(task.validation).labels
    if not fit.curve:  # An SVM's margins and a forest's votes must be calibrated before they have a log loss.
        report(log_loss(calibrated_logits(fit.logits, labels), labels))
    elif getattr(recipe, "patience", None):  # Early stopping has restored the best epoch.
        report(log_loss(fit.logits, labels))
    return not fit.paused
