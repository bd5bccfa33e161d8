"""The report on a study's images before training: counts, splits, near-duplicates and files that are left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoflow.artifacts.csv_files import write_images
from oncoflow.artifacts.plan import Plan
from oncoflow.artifacts.table import Row
from oncoflow.data.checks.shortcuts import Shortcut
from oncoflow.data.checks.summary import DataAudit
from oncoflow.data.dedup.fingerprint import thumbnail_of
from oncoflow.data.dedup.groups import SPLITS
from oncoflow.data.ingest import Ingested
from oncoflow.images.preprocess import CropWindow
from oncoflow.images.thumbnails import thumbnail
from oncoflow.reports import charts
from oncoflow.reports.pages import write_pages
from oncoflow.study.schema import Study

_DUPLICATE_SETS_SHOWN = 24
_IMAGES_PER_SET = 8
_EXAMPLES_SHOWN = 12
_FILES_SHOWN = 100
_ORIGINS_SHOWN = 15


def write_data_report(folder: Path, study: Study, plan: Plan, audit: DataAudit, ingested: Ingested) -> None:
    """Write `images.csv` and the report, in one copy with images and one without patient data."""
    table, rows = plan.table, plan.table.rows
    usable = [row for row in rows if row.usable]

    fingerprints, previews = ingested.fingerprints, ingested.previews

    def picture_set(indices: Sequence[int]) -> dict[str, object]:
        """Thumbnails of the scans alone, since the rest of a screen may name the patient."""
        images = []
        for index in indices:
            screen = thumbnail_of(fingerprints[index])
            scan = CropWindow.of(screen, *rows[index].scan).crop(screen)
            images.append({"row": rows[index], "thumbnail": thumbnail(scan)})
        return {"images": images, "is_public": all(table.is_public(rows[index]) for index in indices)}

    def gallery(sets: list[list[int]]) -> list[dict[str, object]]:
        return [picture_set(indices[:_IMAGES_PER_SET]) for indices in sets[:_DUPLICATE_SETS_SHOWN]]

    def examples(shortcut: Shortcut) -> dict[str, object]:
        if shortcut.kind in ("marks", "colour") and (pictures := _marked_pictures(usable, previews, shortcut.kind)):
            return {"images": pictures, "is_public": False, "shows_marks": True}
        return picture_set(shortcut.examples[:_EXAMPLES_SHOWN])

    def by_class(field: str) -> dict[str, Counter[str]]:
        common = Counter(getattr(row, field) for row in usable).most_common(_ORIGINS_SHOWN)
        return {value: Counter(row.label for row in usable if getattr(row, field) == value) for value, _ in common}

    splits = sorted(
        {row.split for row in usable}, key=lambda split: (SPLITS.index(split) if split in SPLITS else 0, split)
    )
    noted = [row for row in rows if row.note]
    totals = Counter(row.label for row in usable)
    fields = {
        "label": "label",
        "patient id": "patients",
        "site": "site_name",
        "mask": "masks",
        "readable image": "pixel_digest",
    }
    missing = {name: sum(not getattr(row, field) for row in rows) for name, field in fields.items()}
    write_images(folder, table)
    write_pages(
        folder,
        "data.html",
        table.public,
        study=study,
        table=table,
        scheme=plan.scheme,
        audit=audit,
        usable=len(usable),
        source_sizes=Counter(row.source for row in rows),
        shortcut_examples={shortcut.clue: examples(shortcut) for shortcut in audit.flagged},
        totals=totals,
        counts={split: Counter(row.label for row in usable if row.split == split) for split in splits},
        groups={split: len({row.group for row in usable if row.split == split}) for split in splits},
        missing=missing,
        bars=charts.counts({name: totals[name] for name in study.classes}, missing),
        sizes=charts.sizes(
            {name: [(row.width, row.height) for row in usable if row.label == name] for name in study.classes}
        ),
        distinct_sizes=len({(row.width, row.height) for row in usable}),
        colour=sum(row.colour for row in usable),
        duplicates=gallery([indices for indices in audit.duplicates if indices not in audit.conflicts]),
        conflicts=gallery(audit.conflicts),
        origins={
            title: class_counts
            for title, field in (("source", "origin"), ("site", "site_name"))
            if len(class_counts := by_class(field)) > 1
        },
        notes=Counter(row.note for row in noted).most_common(),
        unused=Counter(unused.reason for unused in table.unused).most_common(),
        noted=sorted(noted, key=lambda row: bool(row.pixel_digest))[:_FILES_SHOWN],
    )


def _marked_pictures(rows: Sequence[Row], previews: Mapping[str, str], kind: str) -> list[dict[str, object]]:
    """For each class, the pictures of the images with the most marks, or with the most colour."""

    def amount(row: Row) -> float:
        return row.marks.spots if kind == "marks" else row.marks.coloured_share

    marked = sorted((row for row in rows if row.pixel_digest in previews and row.split != "test"), key=amount)
    by_class = ([row for row in marked if row.label == label] for label in sorted({row.label for row in marked}))
    shown = [row for class_rows in by_class for row in class_rows[-2:] if amount(row)]
    return [{"row": row, "thumbnail": previews[row.pixel_digest]} for row in shown[:_EXAMPLES_SHOWN]]
