"""Runs the pipeline locally with `kfp.local`.

A study is the configuration of a run, and the store is the folder or bucket that keeps its data and results.
"""

import builtins
import errno
import io
import json
import logging
import os
import re
import shutil
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, Protocol, TextIO

from kfp import local

from oncoflow.artifacts.mode import Mode
from oncoflow.audit.runs import RunOutcome, new_run, outcome, record_outcome, recording_failure
from oncoflow.components.runtime import EVENTS_VARIABLE, MARKER, store_key
from oncoflow.data.sources.locations import encrypt_address, with_encrypted_locations
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, remove_partials
from oncoflow.pipelines.definition import build_pipeline
from oncoflow.pipelines.workers import steps_in_workers
from oncoflow.progress import Event
from oncoflow.store import Store
from oncoflow.store.pins import RUN_VARIABLE
from oncoflow.study.schema import Study

STEP_ENVIRONMENT = {
    EVENTS_VARIABLE: "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTHONUTF8": "1",
    # A file in the user's folder must not shadow a module.
    "PYTHONSAFEPATH": "1",
    # glibc would return each large tensor to the kernel and fault it in again, which costs a tenth of training time.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_FULL_DISK_BYTES = 4 * 2**20


class RunListener(Protocol):
    """Shows a run's progress to the user."""

    def started(self, step: str) -> None: ...
    def progressed(self, event: Event) -> None: ...
    def finished(self, step: str) -> None: ...
    def reused(self, step: str) -> None: ...


def run_locally(study: Study, store: Store, watcher: RunListener, mode: Mode = Mode.RUN, folds: str = "") -> RunOutcome:
    """Run a study. Steps that an earlier run finished on the same data, settings and code are reused."""
    study = with_encrypted_locations(study, store).model_copy(update={"cluster": None})
    pipeline = build_pipeline(study, safe_path(store.address), mode, encrypt_address(folds, store))
    with recording_failure(store, study, mode, run := new_run(study.name)):
        outputs = run_pipeline(pipeline, run, store, watcher)
    keys = {name: store_key(outputs[name]) for name in ("evaluation", "review") if name in outputs}
    record_outcome(store, RunOutcome.of(study, mode, plan=store_key(outputs["split"]), **keys), run)
    return outcome(store, run)  # In a run that releases its model, the last step has recorded it with the decision.


def run_pipeline(pipeline: Any, run: str, store: Store, watcher: RunListener) -> dict[str, Any]:
    """Run a pipeline and return its outputs. If a step fails, its error is raised again here."""
    root = store.local / "work" / "pipelines"
    root.mkdir(parents=True, exist_ok=True)
    log = root / f"{run}.log"
    with log.open("w", buffering=1, encoding="utf-8") as file, _isolated_runner(_RunnerOutput(file, watcher)) as output:
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=safe_path(root), enable_caching=True)
        os.environ[RUN_VARIABLE] = run
        try:
            return pipeline().outputs
        except RuntimeError as error:
            is_full = output.saw_full_disk or shutil.disk_usage(root).free < _FULL_DISK_BYTES
            remove_partials(root.parent)
            with suppress(OSError):
                file.write(f"{error}\n")
            cause = (
                "because the disk is full. Free some space for the store and the cache"
                if is_full
                else f"without a reason; it may have run out of memory. See {log}"
            )
            raise output.error or OncoflowError(f"The step “{output.step}” stopped {cause}.") from None


def safe_path(path: Path | str) -> str:
    """The path, or a symbolic link to it if it contains `python3`.

    KFP's local runner replaces `python3` with the interpreter's path in every argument.
    """
    if "python3" not in str(path) or "://" in str(path):
        return str(path)
    link = cache_folder() / "links" / f"{digest(Path(path).absolute())[:24]}{Path(path).suffix}"
    if "python3" in str(link):
        raise OncoflowError(
            "KFP cannot run where both the store and the cache have `python3` in their paths. Move one."
        )
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(Path(path).absolute())
    return str(link)


class _RunnerOutput(io.TextIOBase):
    """Replaces standard output. The steps' events go to the watcher, and everything else to the log."""

    def __init__(self, log: TextIO, watcher: RunListener) -> None:
        self._log, self._watcher = log, watcher
        self._pending: dict[int, str] = {}  # Parallel tasks print from threads of their own.
        self.step, self.saw_full_disk = "Ingest", False
        self.error: OncoflowError | None = None

    def write(self, text: str) -> int:
        thread = threading.get_ident()
        *lines, self._pending[thread] = (self._pending.get(thread, "") + text).split("\n")
        for line in filter(None, map(str.strip, lines)):
            if line.startswith(MARKER):
                self._handle(json.loads(line.removeprefix(MARKER)))
                continue
            self.saw_full_disk |= any(os.strerror(code) in line for code in (errno.ENOSPC, errno.EDQUOT))
            with suppress(OSError):  # A step whose output nobody reads would hang.
                self._log.write(f"{line}\n")
            if hit := re.search(r"Task (\S+) cache hit", line):
                self._watcher.reused(hit[1].replace("-", " ").capitalize())
        return len(text)

    def _handle(self, event: dict) -> None:
        if "progress" in event:
            self._watcher.progressed(Event(**event["progress"]))
        elif "started" in event:
            self.step = event["started"]
            self._watcher.started(self.step)
        elif "finished" in event:
            self._watcher.finished(event["finished"])
        else:
            self.error = self.error or OncoflowError(event["error"], private=event["private"])


@contextmanager
def _isolated_runner(output: _RunnerOutput) -> Iterator[_RunnerOutput]:
    """Capture what the runner prints, and undo what it changes in this process."""
    original_print, environment = builtins.print, dict(os.environ)
    os.environ |= STEP_ENVIRONMENT
    logger, handler = logging.getLogger(), logging.StreamHandler(output)  # The runner logs its cache hits.
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            redirect_stdout(output),
            warnings.catch_warnings(action="ignore"),
            steps_in_workers(),
        ):
            os.environ["TMPDIR"] = scratch  # Each task leaves a copy of its source in a temporary folder.
            yield output
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        builtins.print = original_print
        os.environ.clear()
        os.environ.update(environment)
