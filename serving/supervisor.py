"""Keeps an explainer alive in a child process, so that its crash takes nothing else with it."""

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
# Predictions get three quarters of a core that both want. Any nicer, and a busy machine would starve the explainer.
_NICENESS = 5


@contextmanager
def supervised_explainer(model: str, store: str, listener: socket.socket, token: str) -> Iterator[None]:
    """Run an explainer on a socket that we hold, so that nothing can take its port between restarts."""
    stopping = threading.Event()
    command = [sys.executable, "-P", "-m", "oncoflow.serving.explainer", model, store, str(listener.fileno())]

    def keep_alive() -> None:
        while not stopping.is_set():
            # In its own process group, so that Ctrl-C lets it finish. It ends when its input closes.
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

    keeper = threading.Thread(target=keep_alive)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
        listener.close()
