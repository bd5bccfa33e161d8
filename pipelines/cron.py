"""Converts an ordinary five-field cron line into the six fields that KFP reads."""

import re
from typing import Any

from croniter import CroniterBadDateError, CroniterError, croniter

from oncoflow.errors import OncoflowError

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FIELDS = ("minute", "hour", "day of the month", "month", "day of the week")
# KFP lacks croniter's extensions, such as `L` and `#`.
_STANDARD_PART = re.compile(r"(\*|(\d{1,2}|[a-z]{3})(-(\d{1,2}|[a-z]{3}))?)(/[1-9]\d?)?", re.ASCII)


def kfp_cron(line: str) -> str:
    """KFP takes the first field for seconds, so it would run `0 2 * * 1` every hour. It also rejects 7 for Sunday."""
    fields = _SHORTHANDS.get(line.strip().lower(), line).lower().split()
    if len(fields) != len(_FIELDS):
        raise OncoflowError(
            f"The cron line has {len(fields)} field(s). Give five, in quotes: minute, hour, day of the month, "
            "month and day of the week, as in '0 2 * * mon'."
        )
    expanded = [_expand(text, position) for position, text in enumerate(fields)]
    try:
        croniter(" ".join(expanded)).get_next()
    except CroniterBadDateError:
        raise OncoflowError("The cron line names a date that never comes. Correct its day or its month.") from None
    return " ".join(["0", *expanded])


def _expand(text: str, position: int) -> str:
    """A validated field. Days of the week become a list, since KFP rejects both 7 and `fri-sun`."""
    try:
        if not all(map(_STANDARD_PART.fullmatch, text.split(","))):
            raise CroniterError
        values = _values(text, position)
    except CroniterError:
        raise OncoflowError(f"{text[:20]!r} is no {_FIELDS[position]} in a cron line. Correct it.") from None
    if position == 4:
        return text if text.startswith("*") else ",".join(map(str, values))
    for first, last in re.findall(r"(\w+)-(\w+)", text):
        if _values(first, position) > _values(last, position):
            raise OncoflowError(f"The range {first}-{last} in the cron line runs backwards. Write it as two ranges.")
    return text


def _values(text: str, position: int) -> list[Any]:
    alone = " ".join(text if index == position else "*" for index in range(len(_FIELDS)))
    return croniter.expand(alone)[0][position]
