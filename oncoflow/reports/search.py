"""The page on the hyperparameter search of one candidate model."""

from pathlib import Path

from oncoflow.artifacts.search import Search
from oncoflow.reports.pages import write_pages


def write_search_report(folder: Path, name: str, search: Search) -> None:
    """Write the trial table and its plot. They hold nothing of any patient."""
    chart = None
    if search.trials:
        from oncoflow.reports import charts

        chart = charts.search(name, search)
    write_pages(folder, "search.html", True, table=None, name=name, search=search, chart=chart)
