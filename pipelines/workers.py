"""Long-lived processes that run a local pipeline's steps, so that torch and the other libraries are imported once.

KFP's local runner still orders the steps, caches them and passes their artifacts. Only the start of a step's process is
replaced. A step that fails ends its worker, so no later step inherits its state.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

_DONE = "@oncoflow-step-done"
# KFP's command for a step is `sh -ec SCRIPT SOURCE ARGUMENTS...`, where the script saves the source and runs it.
_SOURCE_INDEX = 3
_RUNTIME = {"_KFP_RUNTIME": "true"}


class StepWorkers:
    """A pool that grows to the number of steps that run at once."""

    def __init__(self, processes: ExitStack) -> None:
        self._processes = processes
        self._idle: SimpleQueue[subprocess.Popen[str]] = SimpleQueue()

    def run(self, full_command: Sequence[str], env_vars: Mapping[str, str] | None = None) -> int:
        """Run one step, print its output, and return its exit status."""
        try:
            worker = self._idle.get_nowait()
        except Empty:
            worker = self._processes.enter_context(_worker())
        assert worker.stdin
        assert worker.stdout
        with suppress(BrokenPipeError):  # An idle worker has been killed, and its exit status says so.
            request = [full_command[_SOURCE_INDEX:], {**os.environ, **_RUNTIME, **(env_vars or {})}]
            print(json.dumps(request), file=worker.stdin, flush=True)
        for line in worker.stdout:
            if line.strip() == _DONE:
                self._idle.put(worker)
                return 0
            print(line, end="")
        return worker.wait() or 1


@contextmanager
def steps_in_workers() -> Iterator[None]:
    """Make KFP's `SubprocessRunner` use a pool of workers inside the block. All runs inside the block share it."""
    from kfp.local import subprocess_task_handler as handler

    original = handler.run_local_subprocess
    if isinstance(getattr(original, "__self__", None), StepWorkers):
        yield
        return
    with ExitStack() as processes:
        handler.run_local_subprocess = StepWorkers(processes).run
        try:
            yield
        finally:
            handler.run_local_subprocess = original


@contextmanager
def _worker() -> Iterator[subprocess.Popen[str]]:
    worker = subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | _RUNTIME,
    )
    try:
        yield worker
    finally:
        with suppress(OSError, ValueError):
            worker.communicate()  # It exits at the end of its input, or when an interrupted step has cleaned up.


def _serve() -> None:
    from kfp.dsl.executor_main import executor_main

    # A step's own child processes must not read the requests.
    with os.fdopen(os.dup(0)) as requests, Path(os.devnull).open() as nothing, suppress(KeyboardInterrupt):
        os.dup2(nothing.fileno(), 0)
        for request in requests:
            (source, *arguments), variables = json.loads(request)
            os.environ.clear()
            os.environ |= variables
            tempfile.tempdir = None  # Each run has its own TMPDIR.
            with tempfile.TemporaryDirectory() as folder:
                (module := Path(folder, "ephemeral_component.py")).write_text(source, encoding="utf-8")
                sys.argv[1:] = ["--component_module_path", str(module), *arguments]
                executor_main()
            gc.collect()
            gc.freeze()  # What is left is mostly modules, which no later collection need visit, nor the one at exit.
            print(f"\n{_DONE}", flush=True)


if __name__ == "__main__":
    # Full collections are left to the end of each step, since they would slow the imports by a tenth.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    _serve()
