"""Prints a trace (the chain from a prediction to its model, run and data), and writes its evidence to a folder.

A bundle is an exported model, and a decision records whether it was promoted. A study is a run's configuration.
"""

from pathlib import Path

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.audit.predictions import LoggedPrediction, image_key
from oncoflow.audit.trace import Trace, logged_parts
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.registry import Version
from oncoflow.registry.history import history
from oncoflow.store import Store


def print_trace(store: Store, trace: Trace) -> None:
    """Print each link of the chain."""
    if diagnosis := trace.diagnosis:
        when, caller = f"{diagnosis.time:%Y-%m-%d %H:%M:%S} UTC", diagnosis.caller.name or "an unknown caller"
        _print_line("Diagnosis", f"{diagnosis.diagnosis}, recorded by {caller} on {when}")
    if trace.prediction:
        _print_prediction(trace.prediction)
        # The parts of an exam's result are the results for each breast, and theirs are those for each image.
        for depth, part in logged_parts(store, trace.prediction):
            frames = f", decided by frame {' and '.join(map(str, part.frames))}" if part.frames else ""
            _print_line("Part", f"{'  ' * depth}{part.id}: {part.verb}, {part.status}, {part.label or '-'}{frames}")
    if trace.prediction and not trace.versions:
        _print_line(
            "Model", f"bundle {trace.prediction.model}, which this store never registered. The chain ends here."
        )
    for version in trace.versions:
        is_first = version is trace.versions[0]
        _print_line("Model" if is_first else "Made from", f"{version.reference}, bundle {version.digest}")
        if is_first:
            when = "when it answered" if trace.prediction else "now"
            _print_line(
                "",
                f"champion {when}, by decision of {trace.champion_decision.by}"
                if trace.champion_decision
                else f"not the champion {when}",
            )
        for event in history(version, trace.decisions):
            reason = event.reason or event.summary
            _print_line("Decision", f"{event.time:%Y-%m-%d %H:%M:%S} UTC, {event.outcome} by {event.by}: {reason}")
        _print_origin(store, version)


def write_evidence(store: Store, trace: Trace, out: OutputFolder) -> None:
    """Write the dossier, which is a folder of linked pages with the trace's evidence."""
    from oncoflow.monitoring.result import latest_alerts
    from oncoflow.reports import dossier

    if not trace.versions:
        raise OncoflowError("This store has no evidence on that model. Trace its digest in the store that trained it.")
    with out.writing() as staged:
        alerts = latest_alerts(store, trace.versions[0].name, trace.versions[0].digest)
        dossier.write_dossier(staged, store, trace, alerts)
    print(f"Dossier: {out.folder / dossier.INDEX}")


def check_image(store: Store, trace: Trace, image: Path) -> None:
    """Check that a file is, byte for byte, the one that a prediction was made from."""
    if trace.prediction is None or trace.prediction.verb in ("slide", "breast", "exam"):
        raise OncoflowError("--image goes with the id of one image's prediction.")
    with image.open("rb") as file:
        file_hash = image_key(store).of_stream(file)
    if file_hash != trace.prediction.image:
        raise OncoflowError("That is not the file that this prediction was made from.")
    print("That is the file that this prediction was made from.")


def _print_prediction(prediction: LoggedPrediction) -> None:
    probabilities = ", ".join(
        f"{name} {probability:.3f}" for name, probability in (prediction.probabilities or {}).items()
    )
    caller = " at ".join(filter(None, (prediction.caller.name, prediction.caller.address))) or "an unknown caller"
    _print_line("Prediction", prediction.id)
    _print_line(
        "",
        f"{prediction.time:%Y-%m-%d %H:%M:%S} UTC, :{prediction.verb} for {caller}, "
        f"of {prediction.image or f'{len(prediction.parts)} part(s)' * bool(prediction.parts) or 'no readable file'}",
    )
    _print_line(
        "",
        f"{prediction.status}, {prediction.label} ({probabilities})"
        if prediction.label and prediction.verb != "slide"
        else f"{prediction.status}: {prediction.reason}",
    )


def _print_origin(store: Store, version: Version) -> None:
    metrics, settings = read_evaluation(store.folder(version.evaluation)), version.settings
    data = metrics.data
    _print_line("Evaluation", f"accuracy {metrics.accuracy:.3f} on {metrics.images:,} images, in {version.evaluation}")
    _print_line(
        "Run", f"{version.run or 'a recalibration'}, {version.time:%Y-%m-%d %H:%M:%S} UTC, code {version.code_version}"
    )
    candidates = f", candidates {', '.join(settings['candidates'])}" if settings["candidates"] else ""
    study = f"{'site data as described by ' if version.parent else ''}study {settings['name']}"
    _print_line("Settings", f"{study}, seed {settings['seed']}{candidates}, digest {digest(settings)[:12]}")
    _print_line("Data", f"{data.name}, digest {data.digest}")
    verb = "recalibrated to" if version.parent else "trained on"
    where = "that stayed in the other store" if version.origin else f"in {version.evaluation}/{TRAINING_IMAGES}"
    _print_line("", f"it was {verb} the {data.learnt:,} images {where}")
    if origin := version.origin:
        exported = f"exported by {origin.exported_by} on {origin.exported:%Y-%m-%d}"
        _print_line("Imported", f"{origin.reference} of another store, {exported} and signed by {origin.signer}")
        for event in origin.events:
            _print_line("", f"there: {event}")


def _print_line(title: str, text: str) -> None:
    print(f"{title:<11}{''.join(char if char.isprintable() else '?' for char in text)}")
