"""The types and defaults of the API's arguments."""

import getpass
import json
import os
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from oncoflow.errors import OncoflowError

if TYPE_CHECKING:
    from oncoflow.audit.predictions import Caller
    from oncoflow.study.data_option import DataLocations
    from oncoflow.study.schema import Study

DEFAULT_STORE = "~/.oncoflow"

Location = str | PathLike[str]
"""A path, or an s3:// or https:// address."""

StudyLike = Location | dict[str, Any]
"""A study (a run's configuration): a built-in one's name, a YAML file, or a dictionary with the keys of such a file."""

DataLike = Location | Mapping[str, Location] | Sequence[str]
"""One location, or those of named sources, as `{"north": "scans/"}` or in the form of `--data`, `["north=scans/"]`."""

Overrides = Mapping[str, Any] | Sequence[str]
"""Changes to a study, as `{"split.seed": 1}` or in the form of `--set`, as `["split.seed=1"]`."""


def store_address(store: Location | None) -> str:
    """The given store, or else the one in ONCOFLOW_STORE, or else the default."""
    return os.fspath(store or os.environ.get("ONCOFLOW_STORE") or DEFAULT_STORE)


def resolve_study(study: StudyLike, data: DataLike | None, overrides: Overrides) -> "Study":
    """Load and validate a study."""
    from oncoflow.study.load import load_study

    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}" for key, value in overrides.items()
        ]
    if isinstance(data, Mapping):
        locations: DataLocations | None = {name: os.fspath(location) for name, location in data.items()}
    elif isinstance(data, PathLike):
        locations = os.fspath(data)
    else:
        locations = data if data is None or isinstance(data, str) else list(map(os.fspath, data))
    return load_study(
        json.loads(json.dumps(study, default=os.fspath)) if isinstance(study, dict) else os.fspath(study),
        data=locations,
        overrides=[overrides] if isinstance(overrides, str) else overrides,
    )


def person(reason: str, by: str | None, action: str) -> tuple[str, str]:
    """The reason for an action and who takes it, each on one line. Without `by`, that is this user."""
    from oncoflow.registry.records import PIPELINE

    reason, by = " ".join(reason.split()), " ".join((this_user().name if by is None else by).split())
    if not reason or by in ("", PIPELINE):
        raise OncoflowError(f"{action} needs a --reason, and a person's name in --by.")
    return reason, by


def this_user() -> "Caller":
    """The user who runs this process, as the prediction log and the registry record them."""
    from oncoflow.audit.predictions import Caller

    try:
        return Caller(name=getpass.getuser())
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return Caller(name=f"user {os.getuid()}")
