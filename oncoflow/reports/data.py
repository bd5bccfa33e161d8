"""The report on a study's images before training: counts, splits, near-duplicates and files that are left out."""

from collections import Counter
from pathlib import Path

import numpy as np

from oncoflow.artifacts.csv_files import write_images
from oncoflow.artifacts.plan import Plan
from oncoflow.data.checks.summary import DataAudit
from oncoflow.data.dedup.fingerprint import thumbnail_of
from oncoflow.data.dedup.groups import SPLITS
from oncoflow.images.thumbnails import thumbnail
from oncoflow.reports import charts
from oncoflow.reports.pages import write_pages
from oncoflow.study.schema import Study

_DUPLICATE_SETS_SHOWN = 24
_IMAGES_PER_SET = 8
_FILES_SHOWN = 100
_ORIGINS_SHOWN = 15


def write_data_report(folder: Path, study: Study, plan: Plan, audit: DataAudit, fingerprints: np.ndarray) -> None:
    """Write `images.csv` and the report, in one copy with images and one without patient data."""
    table, rows = plan.table, plan.table.rows
    usable = [row for row in rows if row.usable]

    def gallery(sets: list[list[int]]) -> list[list[dict[str, object]]]:
        return [
            [
                {"row": rows[index], "thumbnail": thumbnail(thumbnail_of(fingerprints[index]))}
                for index in indices[:_IMAGES_PER_SET]
            ]
            for indices in sets[:_DUPLICATE_SETS_SHOWN]
        ]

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
        "site": "site",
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
            for title, field in (("source", "origin"), ("site", "site"))
            if len(class_counts := by_class(field)) > 1
        },
        notes=Counter(row.note for row in noted).most_common(),
        unused=Counter(unused.reason for unused in table.unused).most_common(),
        noted=sorted(noted, key=lambda row: bool(row.pixel_digest))[:_FILES_SHOWN],
    )
