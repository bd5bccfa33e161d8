"""The dossier of a trace: one folder of linked pages, with all the evidence from a prediction back to its data.

A study is the configuration of a run. A `concern` is a result's category for a clinician, such as `suspicious`. A
version's `standing` is its promotion status.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.names import BUNDLE_MANIFEST, CHANGES, EVALUATION_FILES, REPORT
from oncoflow.audit.changes import changes_of_version
from oncoflow.audit.predictions import LoggedPrediction
from oncoflow.audit.trace import Trace, logged_parts
from oncoflow.bundle.findings import concern_of, headline
from oncoflow.bundle.manifest import Manifest
from oncoflow.registry import Version
from oncoflow.registry.history import history, standing
from oncoflow.reports.card import CARD, model_card
from oncoflow.reports.decision import report_with_decision
from oncoflow.reports.lineage import LINEAGE, lineage_page
from oncoflow.reports.pages import render
from oncoflow.reports.runs import changes_csv
from oncoflow.store import Store

INDEX = "index.html"
_CARD_PAGE, _PREDICTION, _STUDY, _RECALIBRATION = (
    "model-card.html",
    "prediction.json",
    "study.json",
    "recalibration.json",
)
FILES = (
    INDEX,
    _PREDICTION,
    *EVALUATION_FILES,
    CHANGES,
    CARD,
    _CARD_PAGE,
    LINEAGE,
    _STUDY,
    _RECALIBRATION,
    "version-[1-9]*",
)


def write_dossier(root: Path, store: Store, trace: Trace, alerts: Sequence[str]) -> None:
    """Write the traced version's evidence, and in a subfolder each that of the versions it was recalibrated from.

    `alerts` are those of the version's last monitoring.
    """
    first, versions = trace.versions[0], []
    for version in trace.versions:
        folder = root if version is first else root / f"version-{version.number}"
        _write_version(folder, store, trace, version, alerts if version is first else ())
        versions.append(
            {
                "v": version,
                "prefix": "" if version is first else f"{folder.name}/",
                "files": {path.name for path in folder.iterdir()},
                "events": history(version, trace.decisions),
                "m": read_evaluation(store.folder(version.evaluation)),
            }
        )
    manifest = Manifest.model_validate_json(store.read_from(f"bundles/{first.digest}", BUNDLE_MANIFEST))
    parts = list(logged_parts(store, trace.prediction)) if trace.prediction else []
    if trace.prediction:
        record = trace.prediction.model_dump(mode="json")
        record |= {"records_of_parts": [part.model_dump(mode="json") for _, part in parts]} if parts else {}
        _write_json(root / _PREDICTION, record)

    def meaning(line: LoggedPrediction) -> str:
        if line.verb == "slide":
            return line.reason
        return headline(concern_of(line.as_prediction(), manifest), line.label)

    values = {"trace": trace, "versions": versions, "parts": parts, "meaning": meaning, "v": first}
    values |= {"manifest": manifest, "alerts": alerts}
    line = trace.prediction
    values["concern"] = concern_of(line.as_prediction(), manifest) if line and line.verb != "slide" else ""
    page = render("dossier.html", **values, standing=standing(first, trace.decisions), table=None, show_private=True)
    (root / INDEX).write_text(page, encoding="utf-8")


def _write_version(folder: Path, store: Store, trace: Trace, version: Version, alerts: Sequence[str]) -> None:
    """`study.json` is always the study that trained the weights, and only a trained version has a run's lineage."""
    folder.mkdir(exist_ok=True)
    evaluation, trained = store.folder(version.evaluation), trace.versions[-1]
    card = model_card(store, version, alerts=alerts)
    for name in (name for name in EVALUATION_FILES if (evaluation / name).exists()):
        shutil.copyfile(evaluation / name, folder / name)
    changes = changes_of_version(store, version)
    pages = {CARD: card, _CARD_PAGE: _card_page(card, version)} | ({CHANGES: changes_csv(changes)} if changes else {})
    pages[REPORT] = report_with_decision(store, version, version.evaluation, changes)
    if version is trained and trace.lineage:
        pages[LINEAGE] = lineage_page(store, version.reference, trace.lineage)
    for name, text in pages.items():
        (folder / name).write_text(text, encoding="utf-8")
    if not trained.parent:
        _write_json(folder / _STUDY, trained.settings)
    if version.parent:
        _write_json(folder / _RECALIBRATION, _only(version.settings, ("name", "data", "answers", "gate", "seed")))


def _card_page(card: str, version: Version) -> str:
    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(card.partition("\n")[2])
    return render("card.html", v=version, body=Markup(body), table=None, show_private=True)


def _only(settings: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")
