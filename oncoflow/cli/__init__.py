"""The `oncoflow` command. Commands import their work when they run, so that `--help` is quick."""

import atexit
import gc
import sys
import warnings

import typer

from oncoflow.cli import audit, cluster, comparison, exams, feedback, models, predict, runs, slides, studies, upkeep
from oncoflow.errors import OncoflowError, user_errors

app = typer.Typer(
    help="Train, evaluate, serve and explain cancer image classifiers. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They print local variables, which can be patient data.
)

for command in (
    studies.run,
    studies.inspect,
    studies.crossval,
    comparison.compare,
    studies.evaluate,
    studies.compile,
    predict.predict,
    predict.explain,
    exams.exam,
    predict.serve,
    exams.pacs,
    slides.slide,
    slides.cases,
    runs.runs,
    models.models,
    models.promote,
    models.rollback,
    models.recalibrate,
    audit.card,
    audit.trace,
    audit.verify,
    audit.monitor,
    feedback.diagnosis,
    feedback.review,
    feedback.shadow,
    upkeep.export,
    upkeep.import_model,
    upkeep.gc,
    upkeep.erase,
    cluster.doctor,
    cluster.weights,
):
    app.command(command.__name__.removesuffix("_model"))(command)
app.add_typer(cluster.schedule, name="schedule")


def main() -> None:
    """Run the command line. A failure that the user can fix is one message and a non-zero exit."""
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    atexit.register(gc.freeze)  # Collecting every loaded module at exit would take a quarter of a short command's time.
    try:
        with user_errors():
            app(prog_name="oncoflow")
    except OncoflowError as error:
        sys.exit(f"Error: {error} {error.private}".rstrip())
