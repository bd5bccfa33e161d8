"""Deletes from a store the data of every patient in its log of erasure requests.

Every step can be repeated, and the tables that say whose each image is are redacted last. An erasure that is killed
is therefore finished by the next `oncoflow erase` or `oncoflow gc`.
A case is one patient's slides, and probes are stored test predictions. An anchor, under `witnesses/`, is a marker that
a log entry was written. `purge_history` deletes the old object versions that a versioned bucket keeps.
"""

import csv
import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from oncoflow.artifacts.cohort import COHORT
from oncoflow.artifacts.csv_files import path_cell, table_text
from oncoflow.artifacts.names import (
    IMAGES,
    LEFT_OUT,
    PREDICTIONS,
    PROBES,
    REPORT,
    SHARED_REPORT,
    TRAINING_IMAGES,
)
from oncoflow.artifacts.table import Table
from oncoflow.audit.catalogue import stored_metrics
from oncoflow.audit.verify import folder_findings
from oncoflow.data.erasures import ErasureLog, Finished, Rewrite
from oncoflow.data.tables import TABLE_FILE
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, remove_atomically
from oncoflow.progress import track
from oncoflow.reports.redaction import without_images
from oncoflow.slides.sheet import ERASED_CASE
from oncoflow.steps import cases
from oncoflow.store import Store
from oncoflow.store.chain import LogEntry, entry_key
from oncoflow.upkeep.patients import copy_name, keep_cached_tables, namespace_of, stored_tables

_COPIES_OF_SOURCES = ("dicomweb", "downloads", "idc", "objects", "unpacked")


def is_erasing_due(store: Store) -> bool:
    """Whether an erasure is unfinished, or an erased image has come back, as from a backup."""
    log = ErasureLog(store)
    return not log.is_finished or (bool(log.erasures) and any(map(log.covers, store.names("images"))))


def finish_erasures(store: Store) -> None:
    """Carry out every erasure in the store's log."""
    log = ErasureLog(store)
    keep_cached_tables(store)
    # Shards, features and checkpoints mix many patients, and all can be computed again. A run in progress now fails.
    store.discard("")
    store.purge_history("work/")
    store.clear_local_copies()
    _clear_copies_of_sources(log)

    paths: dict[str, set[str]] = defaultdict(set)  # By a table's key, and by its digest.
    for key, table in stored_tables(store, with_cache=False):
        erased = {path_cell(row.path) for row in table.rows if log.covers_row(row, namespace_of(table, row))}
        for name in (key, table.digest, ""):
            paths[name] |= erased
    for name in track(store.names("evaluations"), "Redacting evaluations"):
        _redact_evaluation(store, f"evaluations/{name}", log, paths)
    for run in store.names("runs"):
        _redact_cases(store, run, log)
    store.remove(f"images/{name}" for name in store.names("images") if log.covers(name))
    store.purge_history("images/")
    for key, table in stored_tables(store, with_cache=False):
        _rewrite(store, key, {TABLE_FILE: partial(_redacted_table, table, log)}, log)
    log.append(Finished(erasures=len(log.erasures)))


def _redact_evaluation(store: Store, key: str, log: ErasureLog, paths_by_table: Mapping[str, set[str]]) -> None:
    if not (metrics := stored_metrics(store, key)):
        return
    # One of 0.2.0 or earlier names no table. Its data may have changed since, so the paths of every table then count.
    data = metrics.data
    known = next((name for name in (data.table, data.digest) if name and name in paths_by_table), "")
    paths = set(paths_by_table.get(known, ()))
    paths |= {line[0] for line in _lines(store.read_from(key, TRAINING_IMAGES))[1:] if log.covers(line[4])}
    used, left_out = ({line[0] for line in _lines(store.read_from(key, name))} for name in (IMAGES, LEFT_OUT))
    listed = used | left_out
    paths |= {path for path in listed if not known and log.covers(f"given {path}")}
    paths |= set(filter(log.covers_path, left_out))
    is_affected = not listed.isdisjoint(paths)

    def table(text: bytes) -> bytes:
        header, *lines = _lines(text)
        kept = [line for line in lines if line[0] not in paths]
        return text if kept == lines else table_text(header, kept).encode()

    def page(text: bytes) -> bytes:
        return without_images(text.decode(), log.covers).encode() if is_affected else text

    def records(field: str, name: str, text: bytes) -> bytes:
        whole = json.loads(text)
        items = whole[field] if field else whole
        kept = [item for item in items if not log.covers(item[name])]
        return text if kept == items else json.dumps(whole | {field: kept} if field else kept).encode()

    # `is_affected` is read from the table of images, so that one is replaced after the pages.
    redactions: dict[str, Callable[[bytes], bytes]] = dict.fromkeys((REPORT, SHARED_REPORT), page)
    redactions |= {COHORT: partial(records, "images", "stored"), PROBES: partial(records, "", "file")}
    _rewrite(store, key, redactions | dict.fromkeys((PREDICTIONS, LEFT_OUT, IMAGES, TRAINING_IMAGES), table), log)


def _redacted_table(table: Table, log: ErasureLog, text: bytes) -> bytes:
    rows = [row for row in table.rows if not log.covers_row(row, namespace_of(table, row))]
    unused = [one for one in table.unused if not log.covers_path(one.path)]
    redacted = table.model_copy(update={"rows": rows, "unused": unused})
    return text if redacted == table else redacted.model_dump_json().encode()


def _redact_cases(store: Store, run: str, log: ErasureLog) -> None:
    batch = cases.CaseList.get(store, run)
    if not (erased := [n for n in range(len(batch.cases) if batch else 0) if log.covers(cases.case_key(run, n))]):
        return
    assert batch
    for index in erased:
        batch.cases[index], key = ERASED_CASE, cases.case_key(run, index)
        for prefix in (key, f"witnesses/{cases.error_log(run, index)}", cases.error_log(run, index)):
            store.remove_folder(prefix)
            store.purge_history(f"{prefix}/")

    def table(text: bytes) -> bytes:
        header, *lines = _lines(text)
        blank = [ERASED_CASE.name, "", "erased", *[""] * (len(header) - 3)]
        return table_text(header, (blank if index in erased else line for index, line in enumerate(lines))).encode()

    _rewrite(store, f"cases/{run}", {cases.TABLE: table}, log)
    # The list of cases is a log of one entry, so no other entry depends on its digest.
    entry = LogEntry(entry_key(f"runs/{run}/batch", 1), batch.model_dump_json().encode(), "")
    store.remove_folder(f"witnesses/runs/{run}/batch")
    store.replace(entry.key, entry.to_bytes())
    store.anchor(entry)
    store.purge_history(entry.key)


def _rewrite(store: Store, key: str, redactions: Mapping[str, Callable[[bytes], bytes]], log: ErasureLog) -> None:
    originals = {name: text for name in redactions if (text := store.read_from(key, name))}
    files = {name: redacted for name, text in originals.items() if (redacted := redactions[name](text)) != text}
    if files:
        # The record would vouch for any change that someone had made to the folder.
        if finding := next(folder_findings(store, key, log, is_redacting=True), ""):
            raise OncoflowError(f"The store's {finding} Restore it from a backup, and erase again.")
        log.append(Rewrite(folder=key, files={name: hashlib.sha256(text).hexdigest() for name, text in files.items()}))
    if files or log.rewrites(key):
        store.rewrite(key, files)
        store.purge_history(f"{key}/")


def _clear_copies_of_sources(log: ErasureLog) -> None:
    """Remove this machine's downloaded or unpacked copies of any source that holds an erased file."""
    entries = [entry for kind in _COPIES_OF_SOURCES for entry in (cache_folder() / kind).glob("[!.]*")]
    digests = {entry: {file_digest(path) for path in _files(entry)} for entry in track(entries, "Searching the cache")}
    holders = [
        entry for entry in entries if log.covers(*digests[entry], *(copy_name(path.name) for path in _files(entry)))
    ]
    unpacked = {entry.name for entry in holders}  # An unpacked folder is named by the start of its archive's digest.
    archives = [entry for entry in entries if any(digest[:24] in unpacked for digest in digests[entry])]
    for entry in (*archives, *holders):
        remove_atomically(entry, entry.parent)


def _files(entry: Path) -> Iterable[Path]:
    return (path for path in (entry, *entry.rglob("*")) if path.is_file())


def _lines(text: bytes) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text.decode(), newline="")))
