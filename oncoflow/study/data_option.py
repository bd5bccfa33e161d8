"""Parses `--data`, which gives either one location or the locations of named sources."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from oncoflow.errors import OncoflowError
from oncoflow.study.merge import Fields

DataLocations = str | Sequence[str] | Mapping[str, str]
"""One location, values of the form `NAME=SRC`, or a mapping from names to locations."""


def data_fields(data: DataLocations) -> Fields:
    """The keys of a study's `data` section that `--data` sets."""
    if isinstance(data, Mapping):
        pairs = list(data.items())
    else:
        pairs = [_split(value) for value in dict.fromkeys([data] if isinstance(data, str) else data)]
    if len(pairs) == 1 and not pairs[0][0]:
        return {"source": pairs[0][1]}
    sources: Fields = {}
    for typed_name, location in pairs:
        if not (name := typed_name.lower().replace("_", "-")):
            raise OncoflowError("--data is given more than once. Name each source, as in --data north=PATH.")
        if name in sources or not location:
            raise OncoflowError(f"--data needs exactly one location for the source {name}.")
        sources[name] = {"source": location}
    return {"sources": sources} if sources else {}


def check_source_names(given: Collection[str], declared: Collection[str]) -> None:
    """Reject a name that the study does not have. A misspelt source would lose its layout, and so its patient ids."""
    if declared and (unknown := [name for name in given if name not in declared]):
        raise OncoflowError(
            f"The study has no source {unknown[0]}. Its sources are {', '.join(map(str, declared))}. To add yours, "
            f"also give --set 'data.sources.{unknown[0]}={{}}'."
        )


def _split(value: str) -> tuple[str, str]:
    """A value's name and location. An existing path has no name, even if it contains `=`."""
    match = re.fullmatch(r"([A-Za-z][\w-]*)=(.*)", value, re.DOTALL)
    return (match[1], match[2]) if match and not os.path.lexists(value) else ("", value)
