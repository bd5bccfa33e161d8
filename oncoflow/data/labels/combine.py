"""Combines the image tables of several named data sources, such as one for each hospital, into one."""

from collections import defaultdict
from collections.abc import Mapping

from oncoflow.artifacts.table import UNNAMED_SOURCE, Table
from oncoflow.digests import digest
from oncoflow.store.pseudonyms import Pseudonyms


def combine_sources(tables: Mapping[str, Table], pseudonyms: Pseudonyms) -> Table:
    """One table, in which each path starts with its source's name. The given tables are changed.

    Patient ids are kept apart by namespace, the hospital that issued them. A source without one has its own.
    """
    combined = Table(rows=[], digest=digest({name: table.digest for name, table in tables.items()}))
    namespaces_by_patient: dict[str, set[str]] = defaultdict(set)
    for name, table in tables.items():
        info = combined.sources[name] = table.sources[UNNAMED_SOURCE]
        namespace = info.namespace_of_source(name)
        has_several_sites = len({row.site_name for row in table.rows} - {""}) > 1
        for row in table.rows:
            row.source, row.path = name, f"{name}/{row.path}"
            row.site_name = (row.site_name and f"{name}: {row.site_name}") if has_several_sites else name
            row.unscoped_patients = row.patients
            row.patients = [pseudonyms.of("patient", f"{namespace}:{patient}") for patient in row.patients]
            row.original = row.original and pseudonyms.of("original", f"{name}:{row.original}")
            for patient in [] if info.known else row.unscoped_patients:
                namespaces_by_patient[patient].add(namespace)
        for unused in table.unused:
            unused.path, unused.sheet = (path and f"{name}/{path}" for path in (unused.path, unused.sheet))
        combined.rows += table.rows
        combined.unused += table.unused
        combined.findings += [f"{name}: {finding}" for finding in table.findings]
    if shared := sum(len(namespaces) > 1 for namespaces in namespaces_by_patient.values()):
        combined.findings.append(
            f"{shared:,} patient id(s) occur in several sources, and are taken to mean different people. If one "
            "hospital issued them, give those sources the same namespace."
        )
    return combined
