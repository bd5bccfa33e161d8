"""The report on a study's images before training: counts, splits, near-duplicates and files that are left out.

A study is the configuration of a run, and its `Plan` holds the table of images and their splits. A shortcut is a `clue`
that predicts the label without the anatomy, such as `marks` that are drawn on a scan.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoflow.artifacts.csv_files import as_path_text, write_images, write_table
from oncoflow.artifacts.names import PROBLEMS
from oncoflow.artifacts.plan import Plan
from oncoflow.artifacts.table import Row
from oncoflow.data.checks import problems as findings
from oncoflow.data.checks.problems import Problem, list_problems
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

_DUPLICATE_SETS_SHOWN = 12
_IMAGES_PER_SET = 8
_EXAMPLES_SHOWN = 12
_FILES_SHOWN = 40
_ORIGINS_SHOWN = 15


def write_data_report(folder: Path, study: Study, plan: Plan, audit: DataAudit, ingested: Ingested) -> None:
    """Write `images.csv`, `problems.csv` and the report, in one copy with images and one without patient data."""
    table, rows = plan.table, plan.table.rows
    usable = [row for row in rows if row.usable]

    fingerprints, previews = ingested.fingerprints, ingested.previews

    def picture_set(indices: Sequence[int]) -> dict[str, object]:
        """Thumbnails of the scan area alone, since the rest of a scanner's screenshot may name the patient."""
        images = []
        for index in indices:
            screen = thumbnail_of(fingerprints[index])
            scan = CropWindow.of(screen, *rows[index].scan).crop(screen)
            images.append({"row": rows[index], "thumbnail": thumbnail(scan)})
        return {"images": images, "is_public": all(table.is_public(rows[index]) for index in indices)}

    def gallery(sets: list[tuple[int, list[int]]]) -> list[dict[str, object]]:
        return [
            picture_set(indices[:_IMAGES_PER_SET]) | {"number": number, "size": len(indices)}
            for number, indices in sets[:_DUPLICATE_SETS_SHOWN]
        ]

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
    problems, problems_by_kind = list_problems(table, audit), defaultdict(list)
    for problem in problems:
        problems_by_kind[problem.action, problem.finding, problem.remedy].append(problem)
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
    _write_problems(folder, problems)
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
        copies={title: (gallery(sets), len(sets)) for title, sets in _sets_by_finding(rows, audit).items()},
        problems=problems_by_kind,
        to_fix=len({(entry.path, entry.sheet, entry.row) for entry in problems if entry.action == "fix"}),
        files_shown=_FILES_SHOWN,
        origins={
            title: class_counts
            for title, field in (("source", "origin"), ("site", "site_name"))
            if len(class_counts := by_class(field)) > 1
        },
    )


def _write_problems(folder: Path, problems: Sequence[Problem]) -> None:
    header = ["action", "path", "label", "sheet", "row", "set", "finding", "remedy"]
    cells = (vars(problem) | {"path": as_path_text(problem.path)} for problem in problems)
    write_table(folder / PROBLEMS, header, ([str(line[name] or "") for name in header] for line in cells))


def _sets_by_finding(rows: Sequence[Row], audit: DataAudit) -> dict[str, list[tuple[int, list[int]]]]:
    """The numbered sets of near-duplicates, under the title of each finding about them."""
    titles = {
        findings.CONFLICT: "Copies with different labels",
        findings.SHARED_IMAGE: "Images that two patient ids share",
        findings.DUPLICATE: "Other copies",
    }
    sets: dict[str, list[tuple[int, list[int]]]] = {title: [] for title in titles.values()}
    for number, indices in enumerate(audit.duplicates, 1):
        for finding in findings.findings_of_copies([rows[index] for index in indices]):
            sets[titles[finding]].append((number, indices))
    return sets


def _marked_pictures(rows: Sequence[Row], previews: Mapping[str, str], kind: str) -> list[dict[str, object]]:
    """For each class, the pictures of the images with the most marks, or with the most colour."""

    def amount(row: Row) -> float:
        return row.marks.spots if kind == "marks" else row.marks.coloured_share

    marked = sorted((row for row in rows if row.pixel_digest in previews and row.split != "test"), key=amount)
    by_class = ([row for row in marked if row.label == label] for label in sorted({row.label for row in marked}))
    shown = [row for class_rows in by_class for row in class_rows[-2:] if amount(row)]
    return [{"row": row, "thumbnail": previews[row.pixel_digest]} for row in shown[:_EXAMPLES_SHOWN]]
