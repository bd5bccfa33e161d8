"""The data report."""

from collections import Counter
from pathlib import Path

import numpy as np

from oncoflow.data.audit import Audit
from oncoflow.data.groups import SIDES
from oncoflow.data.plan import Plan
from oncoflow.data.sketch import grey_of
from oncoflow.reports import charts
from oncoflow.reports.pages import write_pages
from oncoflow.reports.pictures import thumbnail
from oncoflow.reports.tables import write_images
from oncoflow.study.schema import Study

_SETS_SHOWN = 24
_PICTURES_IN_A_SET = 8
_FILES_SHOWN = 100
_ORIGINS_SHOWN = 15


def write_data_report(folder: Path, study: Study, plan: Plan, audit: Audit, sketches: np.ndarray) -> None:
    """Write `images.csv` and both forms of the page."""
    table, rows = plan.table, plan.table.rows
    usable = [row for row in rows if row.usable]

    def shown(sets: list[list[int]]) -> list[list[dict[str, object]]]:
        return [
            [
                {"row": rows[index], "picture": thumbnail(grey_of(sketches[index]))}
                for index in found[:_PICTURES_IN_A_SET]
            ]
            for found in sets[:_SETS_SHOWN]
        ]

    def by_class(field: str) -> dict[str, Counter[str]]:
        common = Counter(getattr(row, field) for row in usable).most_common(_ORIGINS_SHOWN)
        return {value: Counter(row.label for row in usable if getattr(row, field) == value) for value, _ in common}

    splits = sorted({row.split for row in usable}, key=lambda side: (SIDES.index(side) if side in SIDES else 0, side))
    noted = [row for row in rows if row.note]
    totals = Counter(row.label for row in usable)
    fields = {
        "label": "label",
        "patient id": "patients",
        "site": "site",
        "mask": "masks",
        "readable picture": "picture",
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
        counts={side: Counter(row.label for row in usable if row.split == side) for side in splits},
        groups={side: len({row.group for row in usable if row.split == side}) for side in splits},
        missing=missing,
        bars=charts.counts({name: totals[name] for name in study.classes}, missing),
        sizes=charts.sizes(
            {name: [(row.width, row.height) for row in usable if row.label == name] for name in study.classes}
        ),
        distinct_sizes=len({(row.width, row.height) for row in usable}),
        colour=sum(row.colour for row in usable),
        copies=shown([found for found in audit.copies if found not in audit.conflicts]),
        conflicts=shown(audit.conflicts),
        origins={field: found for field in ("source", "site") if len(found := by_class(field)) > 1},
        notes=Counter(row.note for row in noted).most_common(),
        unused=Counter(found.reason for found in table.unused).most_common(),
        noted=sorted(noted, key=lambda row: bool(row.picture))[:_FILES_SHOWN],
    )
