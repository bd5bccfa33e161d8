"""Reads the numbers in a sheet's cells."""

import math


def parse_number(cell: str) -> float:
    """A cell's number, with a decimal point or a decimal comma, or NaN if it holds none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
