"""A trace as the terminal and the disk get it."""

import json
import shutil
from pathlib import Path

from oncoflow.api.files import EVALUATION, evaluation_files
from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.audit.predictions import LoggedPrediction, image_key
from oncoflow.audit.trace import Trace
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.registry import Version
from oncoflow.reports.card import CARD, model_card
from oncoflow.reports.lineage import LINEAGE, lineage_page
from oncoflow.store import Store

EVIDENCE = (*EVALUATION, CARD, LINEAGE, "study.json", "version-[1-9]*")


def print_trace(store: Store, found: Trace) -> None:
    """Print each link of the chain."""
    if found.prediction:
        _print_prediction(found.prediction)
    if found.prediction and not found.versions:
        _line("Model", f"bundle {found.prediction.model}, which this store never registered. The chain ends here.")
    for version in found.versions:
        first = version is found.versions[0]
        _line("Model" if first else "Made from", f"{version.reference}, bundle {version.digest}")
        if first:
            when = "when it answered" if found.prediction else "now"
            _line(
                "",
                f"champion {when}, by decision of {found.in_force.by}"
                if found.in_force
                else f"not the champion {when}",
            )
        for decision in (decision for decision in found.decisions if decision.digest == version.digest):
            _line(
                "Decision",
                f"{decision.time:%Y-%m-%d %H:%M:%S} UTC, {decision.outcome} by {decision.by}: {decision.reason}",
            )
        _print_origin(store, version)


def write_evidence(store: Store, found: Trace, out: OutputFolder) -> None:
    """Write the card, evaluation, settings and list of training images of each version, and the run's lineage."""
    if not found.versions:
        raise OncoflowError("This store has no evidence on that model. Trace its digest in the store that trained it.")
    with out.writing() as staged:
        for version in found.versions:
            folder = staged if version is found.versions[0] else staged / f"version-{version.number}"
            folder.mkdir(exist_ok=True)
            for name, path in evaluation_files(store.folder(version.evaluation)).items():
                shutil.copyfile(path, folder / name)
            (folder / CARD).write_text(model_card(store, version), encoding="utf-8")
            (folder / "study.json").write_text(json.dumps(version.settings, indent=2), encoding="utf-8")
        if found.lineage:
            (staged / LINEAGE).write_text(
                lineage_page(store, found.versions[-1].reference, found.lineage), encoding="utf-8"
            )
    print(f"Evidence: {out.folder}")


def check_image(store: Store, found: Trace, image: Path) -> None:
    """Say whether a file is, byte for byte, the one that a prediction was made from."""
    from oncoflow.images.decode import read_file

    if found.prediction is None or found.prediction.verb == "slide":
        raise OncoflowError("--image goes with the id of one image's prediction.")
    if image_key(store).of_file(read_file(image)) != found.prediction.image:
        raise OncoflowError("That is not the file that this prediction was made from.")
    print("That is the file that this prediction was made from.")


def _print_prediction(line: LoggedPrediction) -> None:
    chances = ", ".join(f"{name} {chance:.3f}" for name, chance in (line.probabilities or {}).items())
    caller = " at ".join(filter(None, (line.caller.name, line.caller.address))) or "an unknown caller"
    _line("Prediction", line.id)
    _line("", f"{line.time:%Y-%m-%d %H:%M:%S} UTC, :{line.verb} for {caller}, of {line.image or 'no readable file'}")
    _line(
        "",
        f"{line.status}, {line.label} ({chances})"
        if line.label and line.verb != "slide"
        else f"{line.status}: {line.reason}",
    )


def _print_origin(store: Store, version: Version) -> None:
    metrics, settings = read_evaluation(store.folder(version.evaluation)), version.settings
    data = metrics.data
    _line("Evaluation", f"accuracy {metrics.accuracy:.3f} on {metrics.images:,} images, in {version.evaluation}")
    _line(
        "Run", f"{version.run or 'a recalibration'}, {version.time:%Y-%m-%d %H:%M:%S} UTC, code {version.code_version}"
    )
    chosen = f", candidates {', '.join(settings['candidates'])}" if settings["candidates"] else ""
    _line("Settings", f"study {settings['name']}, seed {settings['seed']}{chosen}, digest {digest(settings)[:12]}")
    _line("Data", f"{data.title or 'own data'}, digest {data.digest}")
    _line("", f"it learnt from the {data.learnt:,} images in {version.evaluation}/{TRAINING_IMAGES}")


def _line(title: str, text: str) -> None:
    print(f"{title:<11}{''.join(char if char.isprintable() else '?' for char in text)}")
