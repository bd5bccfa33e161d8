"""Shows progress in the terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from oncoflow import progress

_SECONDS_BETWEEN_LINES = 20


class Display:
    """Writes to standard error: progress bars if it is a terminal, and an occasional line otherwise."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._started: dict[str, float] = {}
        self._last_line = time.monotonic()

    def started(self, step: str) -> None:
        self._started[step] = time.monotonic()
        self._tasks[step] = self._bars.add_task(step, total=None)

    def progressed(self, event: progress.Event) -> None:
        if event.title not in self._tasks:
            self._tasks[event.title] = self._bars.add_task(f"  {event.title}", total=event.total)
        self._bars.update(self._tasks[event.title], completed=event.done)
        if event.done == event.total:
            self._bars.remove_task(self._tasks.pop(event.title))
        elif not self._bars.console.is_terminal and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print(f"  {event.title}: {f'{event.done / event.total:.0%}' if event.total else event.done}")

    def finished(self, step: str) -> None:
        self._bars.remove_task(self._tasks.pop(step))
        self._print(f"{step}: done in {time.monotonic() - self._started.pop(step):.0f} s")

    def reused(self, step: str) -> None:
        self._print(f"{step}: reused from an earlier run")

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        self._bars.console.print(line)


@contextmanager
def show_progress() -> Iterator[Display]:
    """Show the progress of the enclosed work."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, force_jupyter=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    display = Display(bars)
    with bars, progress.listening(display.progressed):
        yield display
