"""Assigns images to patients, using the ids in sheets, file names and DICOM headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from oncoflow.artifacts.table import Row
from oncoflow.data.sheets.laterality import parse_laterality
from oncoflow.images.header import Header
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id
from oncoflow.study.base import normalise_text

# A DICOM id that covers more patients, exams or images than these was written by an anonymiser.
_MAX_LISTED_PATIENTS, _MAX_EXAMS, _MAX_IMAGES_OF_ONLY_ID = 4, 30, 9


def identify_patients(
    rows: Sequence[Row], listed: Mapping[str, str], headers: Mapping[str, Header], pseudonyms: Pseudonyms
) -> list[str]:
    """Set each row's pseudonyms, and return findings for the report.

    `listed` holds the patient ids from sheets and file names. It and `headers` are keyed by path.
    """
    rows = [row for row in rows if row.path in headers]
    listed = {row.path: listed[row.path] for row in rows if canonical_id(listed.get(row.path, ""))}
    dicom_ids = {row.path: headers[row.path].patient for row in rows if canonical_id(headers[row.path].patient)}
    exams = {row.path: headers[row.path].exam for row in rows if headers[row.path].exam}
    placeholders = _placeholders(dicom_ids, listed, exams)
    dicom_ids = {path: text for path, text in dicom_ids.items() if canonical_id(text) not in placeholders}
    ids = dicom_ids | listed
    serial_numbers = _serial_numbers(ids)
    site_specific = _numbered_by_site([row for row in rows if row.path in serial_numbers], ids, serial_numbers)
    unusable_exams = _placeholders(exams, ids, {})
    for row in rows:
        raw_ids = [ids_by_path[row.path] for ids_by_path in (listed, dicom_ids) if row.path in ids_by_path]
        names = [canonical_id(text) for text in raw_ids]
        site = normalise_text(row.site)
        names = [f"{site}:{name}" if (site, name) in site_specific else name for name in names]
        row.patients = [pseudonyms.of("patient", name) for name in dict.fromkeys(names)]
        if row.path in serial_numbers:  # Evaluation uses these to tell one hospital's `001` from another's `1`.
            row.serial_id = pseudonyms.of("patient", canonical_id(ids[row.path]))
            row.serial_id_as_written = pseudonyms.of("spelling", _spelling(ids[row.path]))
        if not raw_ids and row.path in exams and canonical_id(exams[row.path]) not in unusable_exams:
            row.exam = pseudonyms.of("exam", exams[row.path])
    findings = []
    if placeholders:
        findings.append(f"{len(placeholders):,} DICOM patient id(s) cover too many people to be real, and are ignored.")
    if site_specific:
        count = len({name for _, name in site_specific})
        findings.append(f"The sites number their own patients, so {count:,} shared id(s) are kept apart.")
    return findings


def possible_pseudonyms(row: Row, ids: Sequence[str], pseudonyms: Pseudonyms) -> list[str]:
    """Every pseudonym that `identify_patients` could give to a row with these raw ids, whatever the other rows hold."""
    names = [name for text in ids if (name := canonical_id(text))]
    return [pseudonyms.of("patient", scope + name) for name in names for scope in ("", f"{normalise_text(row.site)}:")]


def _placeholders(ids: Mapping[str, str], patients: Mapping[str, str], exams: Mapping[str, str]) -> set[str]:
    """The ids that cover too many patients, exams or images to belong to one person."""
    paths_by_id = defaultdict(list)
    for path, text in ids.items():
        paths_by_id[canonical_id(text)].append(path)
    limit = min(_MAX_LISTED_PATIENTS, max(1, len(set(map(canonical_id, patients.values()))) // 2))
    return {
        name
        for name, id_paths in paths_by_id.items()
        if len({canonical_id(patients[path]) for path in id_paths if path in patients}) > limit
        or len({exams[path] for path in id_paths if path in exams}) > _MAX_EXAMS
        or (len(paths_by_id) == 1 and len(id_paths) > _MAX_IMAGES_OF_ONLY_ID and not patients.keys() >= set(id_paths))
    }


def _serial_numbers(ids: Mapping[str, str]) -> dict[str, int]:
    """The number in each id that is a serial number, such as `017` or `case 17`. Other hospitals may use it too."""
    largest = 10 + 3 * len(set(ids.values()))
    numbers = {path: re.fullmatch(r"\D*0*(\d{1,7})", text.strip()) for path, text in ids.items()}
    return {path: int(match[1]) for path, match in numbers.items() if match and int(match[1]) <= largest}


def _numbered_by_site(
    rows: Sequence[Row], ids: Mapping[str, str], serial_numbers: Mapping[str, int]
) -> set[tuple[str, str]]:
    """The pairs of site and serial id that refer to a different person than the same id at another site.

    An id that no other site spells alike is always included. A patient may attend two sites, so ids that are spelt
    alike are included only if each site numbers from 0 or 1, and over a tenth of them differ in label between sites.
    """
    rows_by_id_and_site: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    numbers = defaultdict(set)
    for row in rows:
        if row.site and not parse_laterality(row.site):  # A column headed `site` may name a part of the body.
            rows_by_id_and_site[canonical_id(ids[row.path])][normalise_text(row.site)].append(row)
            numbers[normalise_text(row.site)].add(serial_numbers[row.path])
    sequential_sites = {
        site
        for site, serials in numbers.items()
        if min(serials) <= 1 and max(serials) <= 2 * len(serials) and len(serials) > 2
    }
    spelt_differently: set[tuple[str, str]] = set()
    shared: set[tuple[str, str]] = set()
    labels_differ = []
    for name, sites in rows_by_id_and_site.items():
        if len(sites) == 1:
            continue
        spellings = {site: {_spelling(ids[row.path]) for row in site_rows} for site, site_rows in sites.items()}
        site_counts = Counter(text for texts in spellings.values() for text in texts)
        alike = {site for site, texts in spellings.items() if any(site_counts[text] > 1 for text in texts)}
        spelt_differently |= {(site, name) for site in sites.keys() - alike}
        if alike and alike <= sequential_sites:
            shared |= {(site, name) for site in alike}
            labels_differ.append(len({frozenset(row.label for row in sites[site]) for site in alike}) > 1)
    return spelt_differently | (shared if sum(labels_differ) > len(labels_differ) / 10 else set())


def _spelling(text: str) -> str:
    return normalise_text(text).replace(" ", "")
