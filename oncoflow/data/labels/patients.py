"""Which images are one patient's, from the ids in sheets, file names and DICOM headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from oncoflow.artifacts.table import Row
from oncoflow.data.sheets.laterality import side_in
from oncoflow.images.header import Header
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id
from oncoflow.study.base import normalise_text

# A DICOM id that covers more patients, exams or images than these was written by an anonymiser.
_MAX_LISTED_PATIENTS, _MAX_EXAMS, _MAX_IMAGES_OF_ONLY_ID = 4, 30, 9


def identify_patients(
    rows: Sequence[Row], listed: Mapping[str, str], headers: Mapping[str, Header], pseudonyms: Pseudonyms
) -> list[str]:
    """Set each row's pseudonyms, given its listed id and its header by path. Returns findings for the report."""
    rows = [row for row in rows if row.path in headers]
    listed = {row.path: listed[row.path] for row in rows if canonical_id(listed.get(row.path, ""))}
    tagged = {row.path: headers[row.path].patient for row in rows if canonical_id(headers[row.path].patient)}
    exams = {row.path: headers[row.path].exam for row in rows if headers[row.path].exam}
    placeholders = _placeholders(tagged, listed, exams)
    tagged = {path: text for path, text in tagged.items() if canonical_id(text) not in placeholders}
    ids = tagged | listed
    serial = _serial_numbers(ids)
    separate = _numbered_by_site([row for row in rows if row.path in serial], ids, serial)
    unusable_exams = _placeholders(exams, ids, {})
    for row in rows:
        written = [found[row.path] for found in (listed, tagged) if row.path in found]
        names = [canonical_id(text) for text in written]
        names = [f"{normalise_text(row.site)}:{name}" if name in separate else name for name in names]
        row.patients = [pseudonyms.of("patient", name) for name in dict.fromkeys(names)]
        if row.path in serial:
            row.number = pseudonyms.of("patient", canonical_id(ids[row.path]))
            row.spelling = pseudonyms.of("spelling", _spelling(ids[row.path]))
        if not written and row.path in exams and canonical_id(exams[row.path]) not in unusable_exams:
            row.exam = pseudonyms.of("exam", exams[row.path])
    findings = []
    if placeholders:
        findings.append(f"{len(placeholders):,} DICOM patient id(s) cover too many people to be real, and are ignored.")
    if separate:
        findings.append(f"The sites number their own patients, so {len(separate):,} shared id(s) are kept apart.")
    return findings


def _placeholders(ids: Mapping[str, str], patients: Mapping[str, str], exams: Mapping[str, str]) -> set[str]:
    """The ids that cannot each be one person's."""
    paths = defaultdict(list)
    for path, text in ids.items():
        paths[canonical_id(text)].append(path)
    limit = min(_MAX_LISTED_PATIENTS, max(1, len(set(map(canonical_id, patients.values()))) // 2))
    return {
        name
        for name, own in paths.items()
        if len({canonical_id(patients[path]) for path in own if path in patients}) > limit
        or len({exams[path] for path in own if path in exams}) > _MAX_EXAMS
        or (len(paths) == 1 and len(own) > _MAX_IMAGES_OF_ONLY_ID and not patients.keys() >= set(own))
    }


def _serial_numbers(ids: Mapping[str, str]) -> dict[str, int]:
    """The number in each id that only counts patients, as `017` or `case 17` do. Any other hospital may use it too."""
    largest = 10 + 3 * len(set(ids.values()))
    numbers = {path: re.fullmatch(r"\D*0*(\d{1,7})", text.strip()) for path, text in ids.items()}
    return {path: int(match[1]) for path, match in numbers.items() if match and int(match[1]) <= largest}


def _numbered_by_site(rows: Sequence[Row], ids: Mapping[str, str], serial: Mapping[str, int]) -> set[str]:
    """The serial ids that mean another person at each site.

    An id that two sites spell differently does. One that they spell alike does only if each site counts from the
    start and some such id has different labels at them, since a patient may also attend two sites.
    """
    visits: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    numbers = defaultdict(set)
    for row in rows:
        if row.site and not side_in(row.site):  # A column headed `site` may name a part of the body.
            visits[canonical_id(ids[row.path])][normalise_text(row.site)].append(row)
            numbers[normalise_text(row.site)].add(serial[row.path])
    counting = {site for site, own in numbers.items() if min(own) <= 1 and max(own) <= 2 * len(own) and len(own) > 2}
    respelt, shared, differing = set(), set(), 0
    for name, sites in visits.items():
        spellings = Counter(text for own in sites.values() for text in {_spelling(ids[row.path]) for row in own})
        if len(sites) > 1 and max(spellings.values()) == 1:
            respelt.add(name)
        elif len(sites) > 1 and sites.keys() <= counting:
            shared.add(name)
            differing += len({frozenset(row.label for row in own) for own in sites.values()}) > 1
    return respelt | (shared if differing > len(shared) / 10 else set())


def _spelling(text: str) -> str:
    return normalise_text(text).replace(" ", "")
