"""Runs the explainer in a child process and restarts it, so that its crash affects nothing else."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from oncoflow.serving.listen import TOKEN_VARIABLE

_SECONDS_BEFORE_RESTART = 2
_GRACE_SECONDS = 30
# The predictor gets three quarters of a contended core. A higher value would starve the explainer under load.
_NICENESS = 5


@contextmanager
def supervised_explainer(model: str, store: str, listener: socket.socket, token: str) -> Iterator[None]:
    """Run an explainer on a socket that this process holds, so that nothing can take its port between restarts."""
    stopping = threading.Event()
    command = [sys.executable, "-P", "-m", "oncoflow.serving.explainer", model, store, str(listener.fileno())]

    def keep_alive() -> None:
        while not stopping.is_set():
            # The child has its own process group, so Ctrl-C does not interrupt it. It exits when its stdin closes.
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | {TOKEN_VARIABLE: token},
                process_group=0,
            ) as child:
                os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
                while child.poll() is None and not stopping.wait(0.2):
                    pass
                child.terminate()
                try:
                    child.wait(_GRACE_SECONDS)
                except subprocess.TimeoutExpired:
                    child.kill()
            stopping.wait(_SECONDS_BEFORE_RESTART)

    supervisor = threading.Thread(target=keep_alive)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
        listener.close()
