"""Parses `--data`, which gives either one location or those of named data sources, such as one for each hospital."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from oncoflow.errors import OncoflowError
from oncoflow.study.merge import Fields

DataLocations = str | Sequence[str] | Mapping[str, str]
"""One location, values of the form `NAME=SRC`, or a mapping from names to locations."""


def data_fields(data: DataLocations) -> Fields:
    """The keys of the `data` section of a study (a run's configuration) that `--data` sets."""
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


def check_source_names(given: Collection[str], in_study: Fields, in_overrides: Fields) -> None:
    """Reject a name in `--data` or `--set` that matches no source. Its layout or its settings would be lost."""
    declared = [str(name) for name, source in (in_study | in_overrides).items() if source is not None]
    if in_study and (unknown := [name for name in given if name not in declared]):
        raise OncoflowError(
            f"The study has no source {unknown[0]}. Its sources are {', '.join(declared)}. To add yours, "
            f"also give --set 'data.sources.{unknown[0]}={{}}'."
        )
    if given and (unused := [name for name in in_overrides if name not in (*in_study, *given)]):
        raise OncoflowError(
            f"--set names the source {unused[0]}, but --data gives only {', '.join(given)}. Correct it."
        )


def _split(value: str) -> tuple[str, str]:
    """A value's name and location. An existing path has no name, even if it contains `=`."""
    match = re.fullmatch(r"([A-Za-z][\w-]*)=(.*)", value, re.DOTALL)
    return (match[1], match[2]) if match and not os.path.lexists(value) else ("", value)
