"""An ordinary five-field cron line, as the six fields that KFP reads."""

import re

from oncoflow.errors import OncoflowError

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_MONTHS = dict(zip("jan feb mar apr may jun jul aug sep oct nov dec".split(), range(1, 13), strict=True))  # noqa: SIM905
_DAYS = dict(zip("sun mon tue wed thu fri sat".split(), range(7), strict=True))  # noqa: SIM905
_FIELDS: list[tuple[str, int, int, dict[str, int]]] = [
    ("minute", 0, 59, {}),
    ("hour", 0, 23, {}),
    ("day of the month", 1, 31, {}),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _DAYS),
]
_PART = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/([1-9][0-9]?))?", re.ASCII)


def kfp_cron(line: str) -> str:
    """KFP takes the first field for seconds, so it would run `0 2 * * 1` every hour, and it knows no day 7."""
    fields = _SHORTHANDS.get(line.strip().lower(), line).lower().split()
    if len(fields) != len(_FIELDS):
        raise OncoflowError(
            f"The cron line has {len(fields)} field(s). Give five, in quotes: minute, hour, day of the month, "
            "month and day of the week, as in '0 2 * * mon'."
        )
    values = [_values(text, *field) for text, field in zip(fields, _FIELDS, strict=True)]
    if fields[4] == "*" and min(values[2]) > max(29 if m == 2 else 30 if m in (4, 6, 9, 11) else 31 for m in values[3]):
        raise OncoflowError("The cron line names a date that never comes. Correct its day or its month.")
    if not fields[4].startswith("*"):
        fields[4] = ",".join(map(str, sorted({day % 7 for day in values[4]})))
    return " ".join(["0", *fields])


def _values(text: str, title: str, low: int, high: int, names: dict[str, int]) -> set[int]:
    found: set[int] = set()
    for part in text.split(","):
        match = _PART.fullmatch(part)
        first, last = -1, -1
        if match:
            ends = [match[1] or str(low), match[2] or (match[1] if match[1] and not match[3] else str(high))]
            first, last = (int(end) if end.isdecimal() else names.get(end, -1) for end in ends)
            last = 7 if ends[1] == "sun" and first > 0 else last
        if not (match and low <= first <= last <= high):
            raise OncoflowError(f"{part[:20]!r} is no {title} in a cron line. Use numbers from {low} to {high}.")
        found.update(range(first, last + 1, int(match[3] or 1)))
    return found
